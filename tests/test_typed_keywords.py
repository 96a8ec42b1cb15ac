"""Typed keywords through Python, the command line and the settings, on a sentence of the demo."""

import logging
from itertools import pairwise

import numpy as np
import pytest
from helpers import (
    COMMAND_LABELS,
    compose_speech,
    detect_events,
    extract_labels,
    get_error_line,
    list_imported_modules,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    write_audio_file,
)

import livecls
from livecls.errors import ModelError
from livecls.runtime.model import load_models

PHRASE = "he went on reading"


@pytest.fixture(scope="module")
def typed_model():
    return livecls.load(compute="cpu", keywords=[PHRASE, "Open the garage"])


def test_a_phrase_is_detected_once_with_its_span_and_replaces_the_commands(typed_model):
    (event,) = detect_events(typed_model, compose_speech(PHRASE, "yes", "window"))
    end_s = 1 + len(load_demo_phrase(PHRASE)) / 16_000
    assert (event.label, event.model) == (PHRASE, "typed-keywords")
    assert abs(event.start_s - 1) < 0.4 and abs(event.end_s - end_s) < 0.3
    assert event.prediction.top[0].label == PHRASE and event.prediction.cmc[-1] == pytest.approx(1)


def test_a_chosen_model_keeps_its_commands(model):
    (merged,) = load_models([model], task=None, compute="cpu", keywords=[PHRASE, "Yes"])
    assert merged.card.event_labels == [*COMMAND_LABELS, PHRASE]
    events = detect_events(merged, compose_speech("yes", PHRASE, "stop"))
    assert extract_labels(events) == ["yes", PHRASE, "stop"]


def test_a_model_of_another_task_gets_a_companion_or_an_error():
    models = load_models(["asnet"], task=None, compute="cpu", keywords=[PHRASE])
    assert [model.name for model in models] == ["asnet-scenes", "typed-keywords"]
    with pytest.raises(ModelError, match="need a live keyword model"):
        livecls.load("asnet", keywords=[PHRASE])


def test_results_are_independent_of_chunk_size(typed_model):
    audio, stream = compose_speech(PHRASE), typed_model.stream()
    expected = typed_model.stream().feed(audio)
    boundaries = [0, *np.sort(np.random.default_rng(0).integers(len(audio), size=60)), len(audio)]
    results = [stream.feed(audio[start:end]) for start, end in pairwise(boundaries)]
    assert [e.at_s for result in results for e in result.events] == [expected.events[0].at_s]
    probabilities = np.concatenate([result.probabilities for result in results])
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=0.05)


def test_a_clip_is_classified(typed_model):
    assert typed_model.classify(load_demo_phrase(PHRASE), rate_hz=16_000).top[0].label == PHRASE


def test_only_an_unreliable_phrase_gets_a_warning_with_its_rate(model, caplog):
    with caplog.at_level(logging.WARNING, "livecls"):
        model.add_keywords(["hey jarvis"])
        assert not caplog.messages
        model.add_keywords(["hey jarvis", "the"])
    (message,) = caplog.messages
    assert "'the'" in message and "false positives per hour" in message


def test_settings_flags_and_a_typed_wake_word_reach_the_json_lines(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech("yes", PHRASE, "stop"))
    (tmp_path / "a.toml").write_text('keyword = "[b]Reading!=W EH N T AA N R IY D IH NG"')
    lines = parse_json_lines(run_cli("--input", path, "--config", tmp_path / "a.toml"))
    assert extract_labels(lines) == ["[b]Reading!"]
    lines = parse_json_lines(run_cli("--input", path, "--wake", PHRASE))
    assert extract_labels(lines) == [PHRASE, "stop"]


def test_pronounce_lists_variants_and_rejects_other_scripts():
    (line,) = parse_json_lines(run_cli("pronounce", "lights on", "--json"))
    assert line["phonemes"] == ["L AY T S AA N", "L AY T S AO N"]
    assert "Cannot pronounce" in get_error_line(run_cli("pronounce", "你好"))


def test_typed_keywords_import_no_training_library():
    modules = list_imported_modules("pronounce", "zorblax")
    assert modules.isdisjoint({"torch", "scipy", "inflect"})
