"""End-to-end tests of `livecls train` and `livecls eval` on a user-supplied dataset."""

import base64
import re
import shutil
from xml.etree import ElementTree

import pytest
from helpers import (
    compose_speech,
    extract_labels,
    get_error_line,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from tones import generate_tone, write_tone_dataset

import livecls
from livecls.audio.hashing import split_content_hashes
from livecls.cli.main import dispatch_command
from livecls.datasets.user_dataset import UserDataset
from livecls.training.cross_validation import merge_training_rounds

# Contains HTML, CJK, Matplotlib mathtext and Rich markup, all of which must render literally.
MARKUP_LABEL = "<b>高 $x^$ & [red]"
FREQUENCIES_HZ = {"low": 400, MARKUP_LABEL: 2500}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = write_tone_dataset(tmp_path_factory.mktemp("user") / "my sounds", FREQUENCIES_HZ)
    (directory / "low" / "broken.mp3").write_text("not audio")
    return directory


def run_training(data_directory, *flags, recipe="[training]\nsteps = 160\nbatch_size = 4\n"):
    (data_directory.parent / "small.toml").write_text(recipe)
    flags = "--recipe", "small.toml", "--cache", "cache", "--overwrite", *flags
    process = run_cli("train", data_directory, *flags, cwd=data_directory.parent)
    assert process.returncode == 0, process.stderr.decode()
    return process


@pytest.fixture(scope="module")
def training_process(data_directory):
    return run_training(data_directory)


@pytest.fixture(scope="module")
def model_path(data_directory, training_process):
    return data_directory.parent / "my sounds.livecls"


def test_model_trained_on_class_directories_detects_events(
    data_directory, training_process, model_path, tmp_path
):
    assert training_process.stdout.decode().endswith(f"livecls --model '{model_path}'\n")
    assert "broken.mp3" in training_process.stderr.decode()
    audio = compose_speech(generate_tone(2500, 1), generate_tone(400, 1), pause_s=3)
    input_path = write_audio_file(tmp_path / "input.wav", audio)
    # The threshold is low because the model is trained for only 160 steps.
    process = run_cli("--model", model_path, "--input", input_path, "--threshold", 0.5)
    assert extract_labels(parse_json_lines(process, "event")) == [MARKUP_LABEL, "low"]
    assert str(data_directory.parent).encode() not in model_path.read_bytes()


def test_eval_excludes_training_clips_after_dataset_is_moved(data_directory, model_path, tmp_path):
    moved_directory = shutil.copytree(data_directory, tmp_path / "moved")
    write_audio_file(moved_directory / "low" / "new.wav", generate_tone(2500, 1))
    (results,) = parse_json_lines(run_cli("eval", moved_directory, "--model", model_path, "--json"))
    held_out_count = livecls.load(model_path).card.results.classes["low"].total
    assert held_out_count < 3
    assert results["confusion"]["low"] == {"low": held_out_count, MARKUP_LABEL: 1}
    expected_proportion = {"count": held_out_count, "total": held_out_count + 1}
    assert results["classes"]["low"] == expected_proportion
    assert results["precision"][MARKUP_LABEL] == expected_proportion


def test_html_report_is_self_contained_and_escapes_labels(data_directory, model_path, tmp_path):
    flags = "--model", model_path, "--html", tmp_path / "report.html"
    process = run_cli("eval", data_directory, *flags)
    assert process.returncode == 0, process.stderr.decode()
    assert MARKUP_LABEL in process.stdout.decode()
    html = (tmp_path / "report.html").read_text("utf-8")
    plots = dict(re.findall(r'<img alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', html))
    assert {"CMC curve", "Calibration", "Misses against false positives"} < plots.keys()
    assert {"Learned cosine filters", "Codebook use"} < plots.keys()
    confusion_svg = ElementTree.fromstring(base64.b64decode(plots["Confusion matrix"]))
    assert MARKUP_LABEL in confusion_svg.itertext()
    assert not re.search(r"<b>|<script|https?:", html) and "&lt;b&gt;高" in html
    assert "--overwrite" in get_error_line(run_cli("eval", data_directory, *flags))


def test_paper_preset_trains_classifies_and_plots_feature_reuse(data_directory, tmp_path):
    recipe = '[training]\nsteps = 60\nbatch_size = 8\noptimiser = "adamw"\nlearning_rate = 0.003'
    output_path, report_path = tmp_path / "bcnn.livecls", tmp_path / "report.html"
    flags = "--model", "bcnn", "--preset", "paper", "--set", "width=0.5", "--out", output_path
    run_training(data_directory, *flags, recipe=recipe)
    model = livecls.load(output_path)
    assert (model.card.rate_hz, model.card.window_s) == (8000, 1)
    assert model.classify(generate_tone(400, 1), rate_hz=16_000).top[0].label == "low"
    process = run_cli("eval", data_directory, "--model", output_path, "--html", report_path)
    assert process.returncode == 0
    assert "Feature reuse" in report_path.read_text("utf-8")


def test_cross_validation_tests_each_clip_once(data_directory, tmp_path):
    output_path = tmp_path / "asnet.livecls"
    recipe = "[network]\nwindows_per_class = 20\nwindow_hops = 4"
    run_training(data_directory, "--model", "asnet", "--out", output_path, recipe=recipe)
    flags = "--model", output_path, "--cross-validate", "--folds", "3", "--json"
    (results,) = parse_json_lines(run_cli("eval", data_directory, *flags))
    assert list(results["folds"]) == ["1", "2", "3"]
    assert results["confusion"] == {"low": {"low": 8}, MARKUP_LABEL: {MARKUP_LABEL: 8}}


def test_cross_validation_merges_training_rounds_and_drops_absent_classes():
    recipe = livecls.load("bcnn-sounds", compute="cpu").card.recipe
    last_round, merged = recipe["training"], merge_training_rounds(recipe, ["dog", "rain"])
    assert merged["steps"] > 5 * last_round["steps"]
    assert merged["learning_rate"] > last_round["learning_rate"]
    assert "car_horn" in last_round["class_weights"].keys() - merged["class_weights"]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--labels", "lo"], "Did you mean 'low'"),
        (["--set", "codebok=8"], "Did you mean 'codebook'"),
        (["--set", "bands=41"], "even number"),
        (["--set", "layers=[{channels=8, kernel_size=4, stride=4}]"], "must multiply to 8"),
        (["--class-weight", "loww=2"], "Did you mean 'low'"),
        (["--minutes", "0"], "minutes"),
        (["--model", "asnet", "--steps", "5"], "one pass"),
        (["--group", "(wav)"], "--group '(wav)' does not match"),
        (["--group", "(wav|mp3)"], "three or more speakers"),
    ],
)
def test_invalid_flags_are_rejected_before_training(
    data_directory, flags, expected_message, tmp_path, capsys
):
    arguments = ["train", str(data_directory), "--out", str(tmp_path / "model.livecls"), *flags]
    assert dispatch_command(arguments) == 1
    assert expected_message in capsys.readouterr().err.splitlines()[-1]


def test_report_split_excludes_training_clips_of_base_model(tmp_path):
    def create_splits(clip_count, **options):
        directory = write_tone_dataset(
            tmp_path / "clips", {"low": 400}, clips_per_label=clip_count, duration_s=0.1
        )
        return UserDataset(directory, cache_directory=tmp_path / "cache").create_splits(
            "sounds", **options
        )

    def get_report_hashes(splits):
        return {clip.content_hash for clip in splits.report.get_clips("sounds")}

    base_splits = create_splits(40)
    training_hashes = base_splits.training_hashes
    repeated_splits = create_splits(40, training_hashes=training_hashes)
    assert get_report_hashes(repeated_splits) == get_report_hashes(base_splits)
    assert get_report_hashes(create_splits(70)) & split_content_hashes(training_hashes)
    report_hashes = get_report_hashes(create_splits(70, training_hashes=training_hashes))
    assert report_hashes and not report_hashes & split_content_hashes(training_hashes)
