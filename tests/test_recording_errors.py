"""`livecls eval` on a directory of recordings: listed errors and suggested thresholds."""

import subprocess
import sys

import pytest
from helpers import compose_speech, load_demo_phrase, parse_json_lines, write_audio_file
from msgspec.structs import replace

from livecls.datasets.user_dataset import UserDataset
from livecls.evaluation.recordings import evaluate_recordings
from livecls.runtime.model import Model

WITHOUT_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys("torch scipy sklearn librosa matplotlib safetensors onnx".split()))
runpy.run_module("livecls", run_name="__main__")
"""


@pytest.fixture
def directory(tmp_path):
    write_audio_file(tmp_path / "data" / "Yes" / "cropped.wav", load_demo_phrase("yes"))
    write_audio_file(tmp_path / "data" / "Yes" / "wrong word.wav", compose_speech("window"))
    write_audio_file(tmp_path / "data" / "_speech_" / "tv.wav", compose_speech("window", "stop"))
    return tmp_path / "data"


def test_errors_are_listed_with_times_in_the_base_install(directory):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "eval", directory, "--json"]
    (line,) = parse_json_lines(subprocess.run(command, capture_output=True))
    errors = {error["kind"]: error for error in line["recordings"]["errors"]}
    assert len(errors) == len(line["recordings"]["errors"]) == 2
    assert errors["miss"]["label"] == "yes" and errors["miss"]["file"].endswith("wrong word.wav")
    false_positive = errors["false positive"]
    assert false_positive["label"] == "stop" and false_positive["file"].endswith("tv.wav")
    assert 2.8 < false_positive["at_s"] < 4.5
    assert line["recordings"]["labels"]["yes"]["recordings"] == 2


def test_a_threshold_that_causes_misses_gets_a_lower_suggestion(model, directory, tmp_path):
    strict_model = Model(model.file, compute="cpu")
    strict_model.card = replace(model.card, thresholds=[1.0] * 9)
    clips = UserDataset(directory, cache_directory=tmp_path).list_held_out_clips(b"")
    report = evaluate_recordings(strict_model, clips).labels["yes"]
    assert (report.current.misses, report.suggested.misses) == (2, 1)
    assert report.suggested.threshold < 1
