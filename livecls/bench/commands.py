"""End-to-end benchmarks of the CLI and the TUI, and of the minimal workloads that bound them."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from livecls.audio.samples import RATE_HZ
from livecls.audio.wav import encode_pcm_wav
from livecls.bench.measurement import Measurement, build_workload_command, measure_process
from livecls.labels import encode_label_directory
from livecls.progress import track_progress

_CLIP_COUNT = 5000
_PLAYLIST_HOURS = 10
# The short runs estimate startup CPU time, which is subtracted from that of the last, long run.
_LIVE_DURATIONS_S = (3, 3, 3, 63)
_TERMINAL_SIZES = ((80, 24), (200, 60))


class CommandBenchmarks:
    """Runs `livecls` with `model` on the CPU, on input files that it writes to `work_directory`.

    `speech` is mono int16 at `RATE_HZ`, and is repeated to fill each file.
    """

    def __init__(self, speech: NDArray[np.int16], model: str, work_directory: Path) -> None:
        self._speech, self._model, self._work_directory = speech, model, work_directory
        (settings_path := work_directory / "settings.toml").touch()
        self._flags = ["--model", model, "--compute", "cpu", "--config", str(settings_path)]
        self._minute_path = self._write_wav("minute.wav", np.resize(speech, 60 * RATE_HZ))

    def measure_startup(self, baseline_python: str | None) -> Iterator[Measurement]:
        """Time `--help`, the first prediction, and openwakeword's load under `baseline_python`."""
        yield _measure_wall_time("bare Python", [sys.executable, "-c", "pass"], run_count=9)
        yield _measure_wall_time("--help", [sys.executable, "-m", "livecls", "--help"], run_count=9)
        command = self._build_command("--predictions", "--input", self._minute_path)
        fastest = min(
            (measure_process(command) for _ in range(5)), key=lambda usage: usage.first_output_s
        )
        yield Measurement("first prediction", fastest.peak_mib, wall_s=fastest.first_output_s)
        if baseline_python:
            command = build_workload_command(baseline_python, "openwakeword")
            yield _measure_wall_time("loading openwakeword", command)

    def measure_file_input(self) -> Iterator[Measurement]:
        """Time `--input` on 1 minute, 1 hour and `_PLAYLIST_HOURS` hours of audio."""
        hour_path = self._write_wav("hour.wav", np.resize(self._speech, 3600 * RATE_HZ))
        (playlist_path := self._work_directory / "hours.ffconcat").write_text(
            "ffconcat version 1.0\n" + f"file {hour_path.name}\n" * _PLAYLIST_HOURS
        )
        for name, path, run_count in (
            ("a minute's file", self._minute_path, 3),
            ("an hour's file", hour_path, 3),
            ("ten hours' file", playlist_path, 1),
        ):
            command = self._build_command("--input", path)
            yield _measure_wall_time(name, command, run_count=run_count)

    def measure_clip_commands(self) -> Iterator[Measurement]:
        """Time decoding, `classify` and (with the train extra) `eval` on one-second clips."""
        from livecls.runtime.model import load

        labels = load(self._model, compute="cpu").card.event_labels
        offsets = np.linspace(0, max(0, len(self._speech) - RATE_HZ), _CLIP_COUNT).astype(int)
        for index, offset in enumerate(offsets):
            label_directory = encode_label_directory(labels[index % len(labels)])
            clip_path = self._write_wav(
                f"clips/{label_directory}/{index}.wav", self._speech[offset : offset + RATE_HZ]
            )
        clip_directory = self._work_directory / "clips"
        yield _measure_wall_time("classify a clip", self._build_command("classify", clip_path))
        command = build_workload_command(sys.executable, "decode", clip_directory)
        yield _measure_wall_time("decoding the clips", command)
        command = self._build_command("classify", clip_directory)
        yield _measure_wall_time("classify the clips", command)
        if find_spec("torch") and find_spec("scipy"):
            for index, flags in enumerate((["--clips-only"], [])):
                cache_flag = "--cache", self._work_directory / str(index)
                command = self._build_command("eval", clip_directory, *flags, *cache_flag)
                yield _measure_wall_time(" ".join(("eval", *flags)), command, run_count=1)

    def measure_ui(self, *, microphone: bool) -> Iterator[Measurement]:
        """Measure the TUI's CPU load at each terminal size, on the `microphone` or on a file."""
        command = self._build_command(*([] if microphone else ["--input", self._minute_path]))
        for columns, rows in _TERMINAL_SIZES:
            yield _measure_cpu_load(f"UI at {columns}x{rows}", command, (columns, rows))

    def measure_capture(self) -> Iterator[Measurement]:
        """Measure the CPU load of microphone capture alone, and of capture with inference."""
        yield _measure_cpu_load("only capturing", build_workload_command(sys.executable, "capture"))
        yield _measure_cpu_load("a microphone", self._build_command())

    def _build_command(self, *arguments: object) -> list[str]:
        return [sys.executable, "-m", "livecls", *map(str, arguments), *self._flags]

    def _write_wav(self, relative_path: str, pcm: NDArray[np.int16]) -> Path:
        (path := self._work_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_pcm_wav(pcm, RATE_HZ))
        return path


def _measure_wall_time(name: str, command: list[str], *, run_count: int = 3) -> Measurement:
    """Return the wall time and peak memory of the fastest of `run_count` runs."""
    fastest = min(
        (measure_process(command) for _ in track_progress(range(run_count), name)),
        key=lambda usage: usage.wall_s,
    )
    return Measurement(name, fastest.peak_mib, wall_s=fastest.wall_s)


def _measure_cpu_load(
    name: str, command: list[str], terminal_size: tuple[int, int] = (0, 0)
) -> Measurement:
    """Return the steady-state CPU load of a real-time `command`, as a fraction of one core."""
    *short_runs, long_run = (
        measure_process(command, duration_s, terminal_size)
        for duration_s in track_progress(_LIVE_DURATIONS_S, name)
    )
    steady_cpu_s = long_run.cpu_s - median(usage.cpu_s for usage in short_runs)
    steady_duration_s = _LIVE_DURATIONS_S[-1] - _LIVE_DURATIONS_S[0]
    return Measurement(name, long_run.peak_mib, steady_cpu_s / steady_duration_s)
