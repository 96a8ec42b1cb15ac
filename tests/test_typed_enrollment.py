"""Typed phrases in a taught model: saving, refinement, correction, merging and export."""

import dataclasses
import shutil
import subprocess
import sys

import pytest
from enrollment_samples import create_speed_variants, write_enrollment_directories
from helpers import (
    REPOSITORY_ROOT,
    compose_speech,
    detect_events,
    extract_labels,
    get_error_line,
    parse_json_lines,
    run_cli,
    write_audio_file,
)
from msgspec.structs import replace

import livecls
from livecls.enrollment.storage import ModelStore
from livecls.enrollment.typed_phrases import merge_phrases
from livecls.errors import ModelError, SettingsError
from livecls.model_format.card import TypedPhrase
from livecls.phrases.pronunciation import parse_phrases

PHRASE, ABSENT_PHRASE = "he went on reading", "open the garage"


def detect_labels(model, *phrases):
    return extract_labels(detect_events(model, compose_speech(*phrases)))


def test_saved_text_detects_like_a_typed_keyword():
    result = run_cli("teach", "robot", "--text", PHRASE, "--text", ABSENT_PHRASE, "--json")
    (card,) = parse_json_lines(result)
    assert card["labels"][2:] == list(card["typed"]) == [PHRASE, ABSENT_PHRASE]
    audio = compose_speech("yes", PHRASE, "window")
    (event,) = detect_events(livecls.load("robot"), audio)
    (expected,) = detect_events(livecls.load(keywords=[PHRASE, ABSENT_PHRASE]), audio)
    assert (event.model, event.label, event.at_s) == ("robot", PHRASE, expected.at_s)
    assert event.confidence == pytest.approx(expected.confidence, abs=0.02)
    assert ABSENT_PHRASE in run_cli("models", "robot").stdout.decode().partition("takes")[2]


@pytest.mark.parametrize("directory", ["takes", "takes/Open_the-garage"])
def test_recordings_add_a_pronunciation_that_the_text_misses(tmp_path, directory):
    write_enrollment_directories(tmp_path, {directory: "window"})
    assert detect_labels(livecls.teach("robot", text=ABSENT_PHRASE), "window") == []
    model = livecls.teach("robot", tmp_path / "takes", text=ABSENT_PHRASE)
    assert model.card.event_labels == [ABSENT_PHRASE]
    assert detect_labels(model, "window", "yes") == [ABSENT_PHRASE]


def test_text_and_recordings_of_one_utterance_give_one_event():
    examples = {
        PHRASE.upper(): create_speed_variants(PHRASE),
        "pane": create_speed_variants("window"),
    }
    model = livecls.teach("robot", examples, text=[PHRASE])
    assert detect_labels(model, PHRASE, "window", PHRASE) == [PHRASE, "pane", PHRASE]
    model = livecls.teach("robot", remove=[PHRASE])
    assert (model.card.event_labels, model.file.card.typed) == (["pane"], {})


def test_a_hard_negative_raises_a_typed_threshold_once():
    text, audio = "he went on leading", compose_speech(PHRASE)
    assert detect_labels(livecls.teach("robot", text=text), PHRASE) == [text]
    livecls.teach("robot", wrong=[audio])
    model = livecls.teach("robot", wrong=[audio], text=text)
    assert model.file.card.typed[text].corrections == 1
    assert detect_labels(model, PHRASE) == []


def test_concurrent_writers_keep_both_phrases():
    livecls.teach("robot", text="lights on")
    store = ModelStore("robot")
    builder = store.create_builder("keywords")
    livecls.teach("robot", text="lights off", remove="lights on")
    builder.add_typed_phrases(parse_phrases([PHRASE]))
    assert store.save_model(builder).card.event_labels == ["lights off", PHRASE]


def test_the_higher_of_two_corrected_thresholds_is_kept():
    base, local, saved = (
        {"a": TypedPhrase([("AH",)], thresholds, 0.5, 1.0)}
        for thresholds in ((0.5, 0.5), (0.6, 0.5), (0.55, 0.7))
    )
    assert merge_phrases(base, local, saved)["a"].thresholds == (0.6, 0.7)
    assert merge_phrases(base, base, saved) == saved


def test_text_is_rejected_for_other_tasks_and_older_encoders(tmp_path):
    with pytest.raises(SettingsError, match="need task 'keywords'"):
        livecls.teach("robot", text=PHRASE, task="sounds")
    path = shutil.copy(REPOSITORY_ROOT / "tests/fixtures/taught.livecls", tmp_path)
    assert "Teach a new model" in get_error_line(run_cli("teach", path, "--text", PHRASE))
    assert "Cannot pronounce" in get_error_line(run_cli("teach", "robot", "--text", "日本"))


def test_a_stored_phrase_with_an_unknown_phoneme_is_rejected():
    file = livecls.teach("robot", text=PHRASE).file
    typed = {PHRASE: replace(file.card.typed[PHRASE], pronunciations=[("Q",)])}
    with pytest.raises(ModelError, match="phoneme 'Q'"):
        livecls.Model(dataclasses.replace(file, card=replace(file.card, typed=typed)))


@pytest.mark.parametrize(
    ("text", "recorded", "arguments", "expected"),
    [
        (None, None, ["--keyword", PHRASE], [PHRASE]),
        (PHRASE, None, ["--model", "robot"], [PHRASE]),
        ((), "window", ["--model", "robot"], ["window"]),
        (PHRASE, "window", ["--model", "robot"], [PHRASE, "window"]),
    ],
)
def test_an_export_detects_without_livecls(tmp_path, text, recorded, arguments, expected):
    if text is not None:
        livecls.teach("robot", recorded and {recorded: create_speed_variants(recorded)}, text=text)
    assert run_cli("export", *arguments, "--out", tmp_path / "out").returncode == 0
    audio_path = write_audio_file(tmp_path / "a.wav", compose_speech("yes", PHRASE, "window"))
    script = "import runpy, sys; sys.modules['livecls'] = None; runpy.run_path('example.py')"

    def run_example(*paths):
        command = [sys.executable, "-c", script, *paths]
        return subprocess.check_output(command, cwd=tmp_path / "out", text=True).splitlines()

    assert run_example()[-1] == "The test vector matches."
    assert [line.split("  ")[-2] for line in run_example(audio_path)] == expected
