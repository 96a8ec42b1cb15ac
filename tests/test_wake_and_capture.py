"""`--wake` and `--capture-after`, with commands as the keywords."""

import json
import os
import wave
from pathlib import Path

import numpy as np
import pytest
import soxr
from fakes import RecordingObserver, ScriptedMicrophone, wait_until
from helpers import (
    RATE_HZ,
    compose_speech,
    extract_labels,
    generate_noise_floor,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    write_audio_file,
)

import livecls
from livecls import paths
from livecls.audio.sources.protocols import Block
from livecls.detection.thresholds import Thresholds
from livecls.errors import SettingsError
from livecls.runtime.session import Session

CAPTIONS = json.loads((paths.DEMO_DIRECTORY / "captions.json").read_text())
SENTENCE = load_demo_phrase(max((caption["text"] for caption in CAPTIONS), key=len))
SENTENCE_START_S = 1.5 + len(load_demo_phrase("yes")) / RATE_HZ
SENTENCE_END_S = SENTENCE_START_S + len(SENTENCE) / RATE_HZ


def compose_request():
    return np.concatenate((compose_speech("yes", SENTENCE, pause_s=0.5), generate_noise_floor(2)))


def test_other_keywords_count_only_shortly_after_the_wake_word(model, tmp_path):
    audio = compose_speech("stop", "yes", "stop", generate_noise_floor(3), "stop")
    path = write_audio_file(tmp_path / "a.wav", audio)
    with livecls.listen(model, input=path, wake="Yes", only="stop") as listener:
        assert extract_labels(listener) == ["yes", "stop"]
    with livecls.listen(model, input=path, wake="yes", wake_timeout_s=10) as listener:
        assert extract_labels(listener) == ["yes", "stop", "stop"]


def run_captures(model, *items, rate_hz=RATE_HZ):
    observer, source = RecordingObserver(), ScriptedMicrophone(*items, None)
    source.rate_hz = rate_hz
    Session(source, [model], observer, thresholds=Thresholds(capture_after=["yes"])).start()
    wait_until(lambda: observer.has_ended)
    assert observer.error is None
    return [capture for update in observer.updates for capture in update.captures]


def test_a_capture_spans_the_sentence_for_any_block_size(model):
    audio = compose_request()
    (capture,) = run_captures(model, audio)
    assert 1 < capture.start_s < SENTENCE_START_S
    assert abs(capture.end_s - SENTENCE_END_S) < 0.5 and capture.at_s < SENTENCE_END_S + 1.3
    expected = audio[round(capture.start_s * RATE_HZ) : round(capture.end_s * RATE_HZ)]
    np.testing.assert_array_equal(capture.audio, expected)
    (chunked,) = run_captures(model, *np.array_split(audio, 301))
    assert chunked.at_s == capture.at_s
    np.testing.assert_array_equal(chunked.audio, expected)
    blocks = np.array_split(soxr.resample(audio, RATE_HZ, 44_100), 1000)
    (resampled,) = run_captures(model, *blocks, rate_hz=44_100)
    assert resampled.at_s == pytest.approx(capture.at_s, abs=0.1)


def test_nothing_is_captured_unless_speech_follows_soon(model):
    assert run_captures(model, compose_speech("yes", SENTENCE, pause_s=5)) == []


@pytest.mark.parametrize("has_gap", [False, True])
def test_a_gap_or_the_end_of_the_input_completes_a_capture(model, has_gap):
    audio = compose_request()[: round((SENTENCE_START_S + 0.8) * RATE_HZ)]
    (capture,) = run_captures(model, audio, *[Block(SENTENCE, skipped_s=1)] * has_gap)
    assert capture.end_s == pytest.approx(len(audio) / RATE_HZ, abs=0.3)


def test_python_receives_the_capture_after_its_event_at_16_khz(model, tmp_path):
    path, items = write_audio_file(tmp_path / "a.wav", compose_request(), rate_hz=44_100), []
    options = {"capture_after": "yes", "on_event": items.append, "on_capture": items.append}
    with livecls.listen(model, input=path, **options) as listener:
        listener.wait()
    event, capture = items
    assert capture.event is event
    assert len(capture.audio) == pytest.approx((capture.end_s - capture.start_s) * RATE_HZ, abs=2)
    with pytest.raises(SettingsError, match="on_capture"):
        livecls.listen(model, input=path, capture_after="yes")


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_commands_get_a_temporary_file_and_clips_keep_a_copy(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_request())
    command = 'yes=cp "$LIVECLS_AUDIO" copy.wav; printf %s "$LIVECLS_AUDIO" >> path.txt'
    flags = "--capture-after", "yes", "--on", command, "--save-clips", "clips"
    event, capture = parse_json_lines(run_cli("--input", path, *flags, cwd=tmp_path))
    assert (event["type"], capture["type"], capture["id"]) == ("event", "capture", event["id"])
    with wave.open(str(tmp_path / "copy.wav")) as file:
        duration_s = file.getnframes() / file.getframerate()
    assert duration_s == pytest.approx(capture["end_s"] - capture["start_s"], abs=1e-3)
    assert not Path((tmp_path / "path.txt").read_text()).parent.exists()
    (clip_path,) = (tmp_path / "clips" / "_captures_").glob("*.wav")
    assert clip_path.read_bytes() == (tmp_path / "copy.wav").read_bytes()
