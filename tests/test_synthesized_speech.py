"""All ten commands, and sentences that contain them, in several of eSpeak NG's voices."""

import shutil
import subprocess

import numpy as np
import pytest
from helpers import COMMAND_LABELS, RATE_HZ, compose_speech, detect_events, extract_labels

from livecls.audio.decode import read_clip

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="no espeak-ng")

VOICES = ("en-us", "en-gb", "en-us+f2", "en-us+f3", "en-us+m3")
SENTENCES = (
    "He went on reading until the light was gone, and left the book right beside the lamp. "
    "They could not stop the cart from rolling down the hill. "
    "There is no reason to go over the figures again."
)


def synthesize_speech(text, voice, directory):
    path = directory / "speech.wav"
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    return 0.3 * read_clip(path, rate_hz=RATE_HZ)


@pytest.fixture(scope="module")
def clips_by_command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("speech")
    return {
        command: [synthesize_speech(command, voice, directory) for voice in VOICES]
        for command in COMMAND_LABELS
    }


# Formant synthesis is unlike the training speech, so these lower bounds detect only a broken model.
# check_recordings.py has the lower bounds for real speech.
def test_clip_accuracy_meets_minimum(model, clips_by_command):
    is_correct = [
        model.classify(clip, rate_hz=RATE_HZ).top[0].label == command
        for command, clips in clips_by_command.items()
        for clip in clips
    ]
    assert np.mean(is_correct) >= 0.7


def test_streamed_commands_are_detected_with_correct_labels(model, clips_by_command):
    is_correct = [
        label == command
        for command, clips in clips_by_command.items()
        for label in extract_labels(detect_events(model, compose_speech(*clips)))
    ]
    assert 20 <= is_correct.count(True) <= 50 and is_correct.count(False) <= 2


@pytest.mark.parametrize("voice", VOICES)
def test_commands_inside_sentences_produce_no_event(model, voice, tmp_path):
    assert detect_events(model, compose_speech(synthesize_speech(SENTENCES, voice, tmp_path))) == []
