"""Minimum accuracy on real recordings, which are not in the repository.

pytest collects this file only when it is named:

    LIVECLS_SAMPLE=DIRECTORY python3 scripts/test.py tests/check_recordings.py

docs/architecture.md gives the layout of DIRECTORY.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COMMAND_LABELS,
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
)

import livecls
from livecls.audio.decode import read_clip

SAMPLE_DIRECTORY = Path(os.environ["LIVECLS_SAMPLE"])


def read_clips(pattern):
    paths = sorted(SAMPLE_DIRECTORY.glob(pattern))
    assert paths, f"no file in {SAMPLE_DIRECTORY} matches {pattern}"
    return [read_clip(path, rate_hz=RATE_HZ) for path in paths]


def test_keyword_clips_are_classified(model):
    is_correct = [
        model.classify(clip, rate_hz=RATE_HZ).top[0].label == word
        for word in [*COMMAND_LABELS, "_unknown_"]
        for clip in read_clips(f"keywords/{word}/*.flac")
    ]
    assert len(is_correct) >= 200 and np.mean(is_correct) >= 0.92


def test_keywords_in_a_stream_are_detected(model):
    detections = {
        word: extract_labels(
            detect_events(model, compose_speech(*read_clips(f"keywords/{word}/*.flac")))
        )
        for word in COMMAND_LABELS
    }
    correct_count = sum(events.count(word) for word, events in detections.items())
    assert 0.85 * 200 <= correct_count <= 200
    assert sum(map(len, detections.values())) - correct_count <= 5


def test_read_speech_produces_no_event(model):
    assert detect_events(model, np.concatenate(read_clips("speech/**/*.flac"))) == []


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("vqccm-sounds", 0.65), ("bcnn-sounds", 0.65), ("asnet-sounds", 0.7)]
)
def test_sounds_padded_with_silence_are_classified(name, min_accuracy):
    model, is_correct = livecls.load(name, compute="cpu"), []
    for path in sorted(SAMPLE_DIRECTORY.glob("sounds/*/*.flac")):
        audio = np.concatenate(
            (generate_noise_floor(4), read_clip(path, rate_hz=RATE_HZ), generate_noise_floor(4))
        )
        is_correct.append(model.classify(audio, rate_hz=RATE_HZ).top[0].label == path.parent.name)
    assert len(is_correct) == 80 and np.mean(is_correct) >= min_accuracy


def test_files_from_other_encoders_are_decoded(model):
    all_paths = SAMPLE_DIRECTORY.glob("formats/**/*.*")
    paths = [path for path in all_paths if path.suffix not in (".md", ".csv")]
    assert len(paths) > 20
    for path in paths:
        assert sum(model.classify(path).probabilities) == pytest.approx(1, abs=1e-4), path
