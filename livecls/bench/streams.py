"""Benchmark the streaming Python APIs of livecls and the baselines on 80 ms chunks."""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from livecls.audio.samples import RATE_HZ
from livecls.bench.baselines import BASELINE_VERSIONS
from livecls.bench.measurement import Measurement, build_workload_command, measure_process
from livecls.progress import track_progress

_STREAM_DURATION_S = 60
_ROUND_COUNT = 5


def measure_streams(
    speech: NDArray[np.int16],
    models: Sequence[str],
    baseline_python: str | None,
    work_directory: Path,
) -> list[Measurement]:
    """Return the median real-time factor and the peak memory of each model and baseline.

    `speech` is mono int16 at `RATE_HZ`. The baselines are skipped if `baseline_python` is None.
    """
    pcm_path = work_directory / "speech.pcm"
    np.resize(speech, _STREAM_DURATION_S * RATE_HZ).tofile(pcm_path)
    commands = {
        name: build_workload_command(sys.executable, "livecls", pcm_path, name) for name in models
    }
    commands[f"{models[0]}, each prediction"] = [*commands[models[0]], "predictions"]
    if baseline_python is not None:
        for name in BASELINE_VERSIONS:
            commands[name] = build_workload_command(baseline_python, name, pcm_path)
    # Interleave the commands, so that transient system load does not bias any one of them.
    rounds = [
        list(map(measure_process, commands.values()))
        for _ in track_progress(range(_ROUND_COUNT), "Streams")
    ]
    return [
        Measurement(
            name,
            max(usage.peak_mib for usage in usages),
            median(float(usage.output_tail.split()[-1]) for usage in usages) / _STREAM_DURATION_S,
        )
        for name, usages in zip(commands, zip(*rounds, strict=True), strict=True)
    ]
