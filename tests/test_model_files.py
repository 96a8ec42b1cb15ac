"""Model lookup, validation of model files, and export."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import COMMAND_LABELS, get_error_line, parse_json_lines, run_cli
from msgspec.structs import replace

import livecls
from livecls import paths
from livecls.audio.decode import read_clip
from livecls.errors import ModelError
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import find_model, get_bundled_models

MODEL_PATH = get_bundled_models()["vqccm-keywords"]


@pytest.mark.parametrize("name", ["vqccm", "VQCCM", "vqccm-keywords", str(MODEL_PATH), MODEL_PATH])
def test_load_accepts_family_name_or_path(name):
    assert livecls.load(name, task="keywords", compute="cpu").name == "vqccm-keywords"


def test_user_model_loads_by_name_and_cannot_shadow_bundled_model():
    directory = paths.get_user_models_directory()
    directory.mkdir(parents=True)
    shutil.copy(MODEL_PATH, directory / "Robot [1].livecls")
    (directory / "vqccm-keywords.livecls").write_text("not a model")
    assert livecls.load("Robot [1]").labels == livecls.load("vqccm-keywords").labels
    assert "Robot [1]" in run_cli("models").stdout.decode()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--model", "vqcm"], "Did you mean 'vqccm'"),
        (
            ["--model", "coscov", "--task", "scenes"],
            "Choose from: asnet-scenes, asnet-sounds, bcnn-keywords",
        ),
        (["--model", "missing.livecls"], "No such file"),
    ],
)
def test_unknown_model_prints_one_line_error(arguments, expected_message):
    assert expected_message in get_error_line(run_cli(*arguments, "--demo"))


def test_invalid_and_newer_model_files_are_rejected(tmp_path):
    file, path = ModelFile.read(MODEL_PATH), tmp_path / "model.livecls"
    for content in (b"", b"hello", MODEL_PATH.read_bytes()[:100_000]):
        path.write_bytes(content)
        with pytest.raises(ModelError, match="not a livecls model"):
            livecls.load(path)
    for changes, expected_message in (
        ({"card": replace(file.card, format_version=3)}, "Upgrade livecls"),
        ({"card": replace(file.card, labels=["a", "b"])}, "does not match its graph"),
        ({"card": replace(file.card, rate_hz=0)}, "card .* is invalid"),
        ({"graph": b"invalid"}, "cannot load"),
    ):
        dataclasses.replace(file, **changes).write(path)
        with pytest.raises(ModelError, match=expected_message):
            livecls.load(path, compute="cpu")


def test_default_model_is_best_for_task_or_vqccm_without_task():
    names = [find_model(None, task).stem for task in (None, "keywords", "sounds", "scenes")]
    assert names == ["vqccm-keywords", "vqccm-keywords", "bcnn-sounds", "asnet-scenes"]


def test_bundled_cards_are_complete():
    cards = parse_json_lines(run_cli("models", "--json"))
    assert [card["name"] for card in cards] == list(get_bundled_models())
    for card in cards:
        if card["task"] == "keywords":
            assert card["labels"] == ["_silence_", "_unknown_", *COMMAND_LABELS]
            assert card["licence"] == "CC BY 4.0" and "NC" not in "".join(card["credits"])
        assert card["thresholds"] == sorted(card["thresholds"], reverse=True)
        assert card["results"]["cmc"][-1] == 1
        assert card["licence"] and card["credits"] and card["recipe"]
    assert "What each sensitivity costs" in run_cli("models", "vqccm").stdout.decode()


@pytest.mark.parametrize("name", ["vqccm", "bcnn-sounds"])
def test_exported_example_runs_without_livecls_and_checks_test_vector(tmp_path, name):
    assert run_cli("export", "--model", name, "--out", tmp_path).returncode == 0
    script = "import runpy, sys; sys.modules['livecls'] = None; runpy.run_path('example.py')"

    def run_example():
        return subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    result = run_example()
    assert result.stdout.endswith(b"The test vector matches.\n"), result.stderr
    assert (b"yes" if name == "vqccm" else b"speech") in result.stdout
    card = json.loads((tmp_path / "card.json").read_text())
    test_vector = json.loads((tmp_path / "test.json").read_text())
    assert card["input"]["shape"] == ["hops", 1280] and card["state"][0]["initial"] == 0
    audio = read_clip(tmp_path / "test.wav", rate_hz=card["rate_hz"])
    actual = livecls.load(name, compute="cpu").stream().feed(audio).probabilities
    np.testing.assert_allclose(actual, test_vector["probabilities"], atol=test_vector["tolerance"])
    test_vector["probabilities"][-1][0] += 0.1
    (tmp_path / "test.json").write_text(json.dumps(test_vector))
    assert b"differs from the test vector by 0.1" in run_example().stderr
    assert "exists" in get_error_line(run_cli("export", "--model", name, "--out", tmp_path))
