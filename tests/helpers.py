"""Test audio generators, and helpers that run the CLI in a subprocess."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import soxr
import torch

from livecls import paths
from livecls.audio.decode import read_clip

REPOSITORY_ROOT = Path(__file__).parents[1]
CLI_COMMAND = [sys.executable, "-m", "livecls"]
RATE_HZ = 16_000
COMMAND_LABELS = "yes no up down left right on off stop go".split()

TORCH_DEVICES = [
    pytest.param(
        name, marks=pytest.mark.skipif(not getattr(torch, name).is_available(), reason=f"no {name}")
    )
    for name in ("cpu", "cuda", "mps")
]


@cache
def load_demo_audio():
    return read_clip(paths.DEMO_DIRECTORY / "demo.opus", rate_hz=RATE_HZ)


def load_demo_phrase(text):
    """Return the demo's samples for the caption `text`, preferring a caption with no note."""
    captions = json.loads((paths.DEMO_DIRECTORY / "captions.json").read_text())
    match = next(
        caption
        for caption in sorted(captions, key=lambda entry: entry["note"])
        if caption["text"] == text
    )
    return load_demo_audio()[round(match["start_s"] * RATE_HZ) : round(match["end_s"] * RATE_HZ)]


def generate_noise_floor(duration_s):
    return np.random.default_rng(0).normal(0, 3e-4, round(duration_s * RATE_HZ)).astype(np.float32)


def compose_speech(*phrases, pause_s=1.0):
    """Concatenate demo phrases or arrays, with 1 s of noise first and `pause_s` after each."""
    segments = [generate_noise_floor(1)]
    for phrase in phrases:
        clip = load_demo_phrase(phrase) if isinstance(phrase, str) else phrase
        segments += [clip, generate_noise_floor(pause_s)]
    return np.concatenate(segments)


def convert_to_int16(samples):
    return (samples * 32767).astype(np.int16)


def write_audio_file(path, samples, *, rate_hz=RATE_HZ, layout="mono", codec="pcm_s16le"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if rate_hz != RATE_HZ:
        samples = soxr.resample(samples, RATE_HZ, rate_hz)
    planes = np.tile(samples.astype(np.float32), (av.AudioLayout(layout).nb_channels, 1))
    with av.open(f"file:{path}", "w") as file:
        track = file.add_stream(codec, rate=rate_hz, layout=layout)
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate = rate_hz
        file.mux([*track.encode(frame), *track.encode(None)])
    return path


def extract_labels(events):
    return [event["label"] if isinstance(event, dict) else event.label for event in events]


def detect_events(model, samples, **options):
    stream = model.stream(**options)
    return stream.feed(samples).events + stream.finish().events


def run_cli(*arguments, stdin=b"", **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=240, **options)


def parse_json_lines(result, line_type=None):
    assert result.returncode == 0, result.stderr.decode()
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    return [line for line in lines if line_type in (None, line["type"])]


def get_error_line(result):
    """Assert exit code 1 and empty stdout, and return the single line on stderr."""
    assert (result.returncode, result.stdout) == (1, b"")
    (line,) = result.stderr.decode().splitlines()
    return line


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "livecls", *map(str, arguments)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.split("|")[-1].strip() for line in report.splitlines()}


@contextmanager
def start_cli(*arguments, wrapper_command=(), **options):
    """Yield a CLI subprocess, prefixed by `wrapper_command`. It is killed on exit or after 60 s."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*map(str, wrapper_command), *CLI_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, **pipes | options) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def wait_for_json_line(process, **expected_fields):
    return next(
        line for line in map(json.loads, process.stdout) if expected_fields.items() <= line.items()
    )


def stop_process(process, signal_number=signal.SIGTERM):
    """Send `signal_number`, assert exit code 0, and return the text on stderr."""
    process.send_signal(signal_number)
    exit_code, stderr = process.wait(30), process.stderr.read().decode()
    assert exit_code == 0, stderr
    return stderr
