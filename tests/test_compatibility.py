"""Version 1 files load and reproduce their recorded outputs. See fixtures/README.md."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from enrollment_samples import write_enrollment_directories
from helpers import (
    RATE_HZ,
    REPOSITORY_ROOT,
    TORCH_DEVICES,
    compose_speech,
    extract_labels,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from servers import requires_openssl

from livecls.audio.decode import read_clip
from livecls.inference.onnx_engine import OnnxEngine
from livecls.inference.torch_engine import TorchEngine
from livecls.model_format.archive import ModelFile

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
PROBABILITY_TOLERANCE = 0.02
TIME_TOLERANCE_S = 0.081  # One hop.
MODEL_NAMES = ["taught", "trained"]
LOG_NAMES = ["closed", "killed"]


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path, monkeypatch):
    """Run each test in a copy of the fixtures, because opening a log may modify it."""
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "fixtures"))
    monkeypatch.setenv("TZ", "UTC")


def read_expected_lines(name, line_type=None):
    text = (FIXTURE_DIRECTORY / "expected" / f"{name}.jsonl").read_text("utf-8")
    lines = [
        line for line in map(json.loads, text.splitlines()) if line_type in (None, line["type"])
    ]
    assert lines
    return lines


def select_expected_fields(actual, expected):
    """Return `actual` without the fields that `expected` lacks, as later versions may add some."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_fields(actual[key], value) for key, value in expected.items()}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_fields, actual, expected))
    return actual


def assert_lines_equal(actual, expected):
    assert select_expected_fields(actual, expected) == expected


def assert_probabilities_close(actual_lines, expected_lines):
    for actual, expected in zip(actual_lines, expected_lines, strict=True):
        probabilities = [
            {entry["label"]: entry["p"] for entry in line["top"]} for line in (actual, expected)
        ]
        assert probabilities[0] == pytest.approx(probabilities[1], abs=PROBABILITY_TOLERANCE), (
            expected
        )


def read_history(name, table):
    return parse_json_lines(run_cli("history", f"{name}.db", "--json", "--table", table))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_has_the_same_card(name):
    cards = parse_json_lines(run_cli("models", f"{name}.livecls", "--json"))
    assert_lines_equal(cards, read_expected_lines(f"{name}-card"))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_has_the_same_predictions_and_events(name):
    flags = "--model", f"{name}.livecls", "--threshold", 0.6, "--predictions"
    result = run_cli("--input", "audio.flac", *flags)
    predictions = read_expected_lines(f"{name}-stream", "prediction")
    assert_probabilities_close(parse_json_lines(result, "prediction"), predictions)
    events = parse_json_lines(result, "event")
    expected_events = read_expected_lines(f"{name}-stream", "event")
    assert extract_labels(events) == extract_labels(expected_events)
    for event, expected in zip(events, expected_events, strict=True):
        assert event["confidence"] == pytest.approx(
            expected["confidence"], abs=PROBABILITY_TOLERANCE
        )
        for key in ("start_s", "end_s", "at_s"):
            assert event[key] == pytest.approx(expected[key], abs=TIME_TOLERANCE_S)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_has_the_same_clip_probabilities(name):
    result = run_cli("classify", "audio.flac", "--model", f"{name}.livecls", "--json")
    assert_probabilities_close(parse_json_lines(result), read_expected_lines(f"{name}-clip"))


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_the_trained_weights_load_into_the_current_network(device):
    file = ModelFile.read(FIXTURE_DIRECTORY / "trained.livecls")
    audio = read_clip(FIXTURE_DIRECTORY / "audio.flac", rate_hz=RATE_HZ)[
        : 100 * file.card.hop_samples
    ]
    expected = OnnxEngine(file).create_stepper()(audio)[file.card.primary_head.name]
    actual = TorchEngine(file, device).create_stepper()(audio)[file.card.primary_head.name]
    np.testing.assert_allclose(actual, expected, atol=PROBABILITY_TOLERANCE)


def test_enrolling_a_new_label_preserves_the_existing_labels(tmp_path):
    sample_directory = write_enrollment_directories(tmp_path / "samples", {"halt": "stop"})
    (card,) = parse_json_lines(
        run_cli("teach", "taught.livecls", "--from", sample_directory, "--json")
    )
    (expected,) = read_expected_lines("taught-card")
    for label, expected_counts in expected["taught"].items():
        assert card["taught"][label]["takes"] == expected_counts["takes"]
        assert card["taught"][label]["mistakes"] == expected_counts["mistakes"]
    events = parse_json_lines(
        run_cli("--input", "audio.flac", "--model", "taught.livecls"), "event"
    )
    assert extract_labels(events) == ["fetch", "halt", "fenêtre"]


@pytest.mark.parametrize("name", LOG_NAMES)
def test_a_log_has_the_same_rows(name):
    tables = ("events", "gaps", "levels", "days")
    rows = [row for table in tables for row in read_history(name, table)]
    assert_lines_equal(rows, read_expected_lines(f"{name}-history"))


def test_a_write_ahead_log_is_read_without_its_shared_memory_file():
    Path("killed.db-shm").unlink()
    assert_lines_equal(
        read_history("killed", "events"), read_expected_lines("killed-history", "event")
    )


@pytest.mark.parametrize("name", LOG_NAMES)
def test_a_log_keeps_its_events_when_a_run_appends(name, tmp_path):
    audio_path = write_audio_file(tmp_path / "new.wav", compose_speech("stop"))
    (new_event,) = parse_json_lines(run_cli("--input", audio_path, "--log", f"{name}.db"), "event")
    events = read_history(name, "events")
    old_events = [event for event in events if event["time"] != new_event["time"]]
    assert len(events) == len(old_events) + 1
    assert_lines_equal(old_events, read_expected_lines(f"{name}-history", "event"))


@requires_openssl
def test_every_setting_has_the_same_value():
    create_ca_command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout ca.key -out ca.pem"
    )
    subprocess.run(create_ca_command.split(), check=True, capture_output=True)  # For `mqtt_ca`.
    settings = parse_json_lines(run_cli("config", "--config", "settings.toml", "--json"))
    from_file = {line["name"]: line["value"] for line in settings if line["from"] != "default"}
    expected = {line["name"]: line["value"] for line in read_expected_lines("settings")}
    assert from_file == expected
    assert (
        expected.keys() == tomllib.loads((FIXTURE_DIRECTORY / "settings.toml").read_text()).keys()
    )
