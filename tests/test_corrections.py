"""Applied corrections suppress or relabel later events, and can be reverted."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest
from helpers import (
    compose_speech,
    detect_events,
    extract_labels,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from review_logs import add_event

import livecls
from livecls import paths
from livecls.cli.main import dispatch_command
from livecls.corrections.apply import apply_corrections, revert_corrections
from livecls.detection.events import EventKind
from livecls.detection.localizer import Offset, Onset
from livecls.detection.thresholds import Thresholds
from livecls.event_store.corrections import EventKey, write_correction
from livecls.event_store.reader import LogReader
from livecls.runtime.corrector import DetectionCorrector
from livecls.runtime.example_store import get_examples_path, read_examples


def listen_for_labels(model, path, **options):
    with livecls.listen(model, input=path, **options) as listener:
        return extract_labels(listener)


def mark_yes(log_path, verdict="wrong", true_label=None):
    key = add_event(log_path, 1, "yes", samples=compose_speech("yes"))
    write_correction(log_path, key, verdict, true_label)
    return key


def test_the_same_command_stops_repeating_a_corrected_sound(tmp_path):
    log_path, audio = tmp_path / "home.db", compose_speech("he went on reading")
    command = (
        "--task",
        "sounds",
        "--only",
        "speech",
        "--input",
        tmp_path / "in.wav",
        "--log",
        log_path,
    )
    write_audio_file(tmp_path / "in.wav", audio)
    assert parse_json_lines(run_cli(*command, "--save-clips", tmp_path / "clips"), "event")
    with closing(LogReader(log_path)) as reader:
        for row in reader.fetch_rows("SELECT at, run, id FROM events"):
            write_correction(log_path, EventKey(*row), "wrong")
    assert dispatch_command(["review", str(log_path), "--apply"]) == 0
    write_audio_file(tmp_path / "in.wav", audio * 0.5)
    assert parse_json_lines(result := run_cli(*command)) == []
    assert b"corrections apply to speech" in result.stderr
    assert dispatch_command(["review", str(log_path), "--revert"]) == 0
    assert "speech" in listen_for_labels("bcnn-sounds", tmp_path / "in.wav")


def test_a_keyword_is_suppressed_relabeled_and_restored(model, yes_stop_path, tmp_path):
    key = mark_yes(log_path := tmp_path / "home.db")
    assert listen_for_labels(model, yes_stop_path) == ["yes", "stop"]
    assert apply_corrections(log_path) == "Applied 1 of 1 verdicts."
    assert listen_for_labels(model, yes_stop_path) == ["stop"]
    assert extract_labels(detect_events(model, compose_speech("yes"))) == ["yes"]  # As in `eval`.
    write_correction(log_path, key, "wrong", "left")
    apply_corrections(log_path)
    assert listen_for_labels(model, yes_stop_path) == ["left", "stop"]
    assert listen_for_labels(model, yes_stop_path, only=["yes", "stop"]) == ["stop"]
    write_correction(log_path, key, None)
    apply_corrections(log_path)
    assert listen_for_labels(model, yes_stop_path) == ["yes", "stop"]
    assert list(get_examples_path().parent.iterdir()) == []


def test_other_audio_keeps_its_label(model, yes_stop_path, tmp_path):
    key = add_event(log_path := tmp_path / "home.db", 1, "yes", samples=compose_speech("stop"))
    write_correction(log_path, key, "wrong")
    assert apply_corrections(log_path) == "Applied 1 of 1 verdicts."
    assert listen_for_labels(model, yes_stop_path) == ["yes", "stop"]


def test_a_taught_model_is_corrected(yes_stop_path, tmp_path):
    samples = [compose_speech(load_demo_phrase("yes") * gain) for gain in (1, 0.7, 0.5)]
    model = livecls.teach("robot", {"yes": samples}, task="keywords")
    assert listen_for_labels(model, yes_stop_path) == ["yes"]
    mark_yes(log_path := tmp_path / "home.db")
    apply_corrections(log_path)
    assert listen_for_labels(model, yes_stop_path) == []


def test_examples_outlive_the_clips_and_the_encoder(model, yes_stop_path, tmp_path, monkeypatch):
    mark_yes(log_path := tmp_path / "home.db")
    write_correction(log_path, add_event(log_path, 2, "no"), "wrong")
    assert "Skipped 1 with no clip" in apply_corrections(log_path)
    shutil.rmtree(tmp_path / "clips")
    monkeypatch.setattr(paths, "ENCODERS_DIRECTORY", tmp_path / "missing")
    assert apply_corrections(log_path).startswith("Applied 1 of 2")
    assert listen_for_labels(model, yes_stop_path) == ["stop"]
    add_event(other_log_path := tmp_path / "other.db", 5, "no")
    revert_corrections(other_log_path)
    assert len(read_examples()) == 1


def test_a_damaged_store_is_reported_and_cleared(model, yes_stop_path, caplog):
    get_examples_path().parent.mkdir(parents=True)
    get_examples_path().write_bytes(b"damaged")
    assert listen_for_labels(model, yes_stop_path) == ["yes", "stop"]
    assert "--clear-corrections" in caplog.text
    assert dispatch_command(["models", "--clear-corrections"]) == 0
    assert read_examples() == []


@pytest.mark.parametrize(
    ("kind", "detections", "expected"),
    [
        (EventKind.INTERVAL, "+no -no", ""),
        (EventKind.INTERVAL, "+yes -yes", "+go -go"),
        (EventKind.INTERVAL, "+go +yes -go -yes", "+go -go"),
        (EventKind.STATE, "+up +no +up +yes +go", "+up -up +up +go"),
    ],
)
def test_corrected_onsets_and_offsets_stay_paired(model, kind, detections, expected):
    examples = {"yes": SimpleNamespace(true_label="go"), "no": SimpleNamespace(true_label=None)}
    corrector = DetectionCorrector(model.card, Thresholds(), lambda _, x, __: examples.get(x))
    outputs = []
    for text in detections.split():
        onset, offset = Onset(kind, text[1:], 1, 0, 1, 1, None), Offset("detection", text[1:], 1, 1)
        outputs += corrector.correct_detection(onset if text[0] == "+" else offset, lambda _: None)
    assert " ".join("+-"[isinstance(item, Offset)] + item.label for item in outputs) == expected
