"""Measure `livecls annotate` on the bundled demo, looped to each duration as 48 kHz mono WAV.

python scripts/bench_annotate.py [LONGEST_HOURS]
"""

import contextlib
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

from livecls import paths
from livecls.annotation.batch import CACHE_DIRECTORY_NAME
from livecls.annotation.score_cache import SEGMENT_S
from livecls.audio.decode import read_clip
from livecls.audio.samples import convert_to_pcm
from livecls.bench.measurement import measure_process

RATE_HZ, SHORT_FILE_COUNT, SHORT_FILE_S = 48_000, 200, 5
LIVECLS_COMMAND = [sys.executable, "-m", "livecls"]


def write_recording(name: str, pcm: np.ndarray, duration_s: float) -> None:
    Path(name).parent.mkdir(exist_ok=True)
    with wave.open(name, "wb") as file:
        file.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
        sample_count = round(duration_s * RATE_HZ)
        for start in range(0, sample_count, len(pcm)):
            file.writeframesraw(pcm[: sample_count - start].tobytes())


def print_usage(title: str, arguments: str) -> None:
    usage = measure_process([*LIVECLS_COMMAND, *arguments.split()])
    figures = f"{usage.cpu_s:6.1f} s CPU {usage.wall_s:6.1f} s wall {usage.peak_mib:4.0f} MiB"
    print(f"{figures}  {title}", flush=True)


def kill_after_checkpoints(arguments: str, checkpoint_count: int) -> None:
    with subprocess.Popen([*LIVECLS_COMMAND, *arguments.split()]) as process:
        pattern = f"*/{CACHE_DIRECTORY_NAME}/**/*.npy"
        while process.poll() is None and len(list(Path().glob(pattern))) < checkpoint_count:
            time.sleep(0.05)
        process.kill()


def main(longest_hours: float) -> None:
    pcm = convert_to_pcm(read_clip(paths.DEMO_DIRECTORY / "demo.opus", rate_hz=RATE_HZ))
    write_recording("hour.wav", pcm, 3600)
    print_usage("One hour, as JSON lines", "--task sounds --input hour.wav --json")
    print_usage("One hour", "annotate hour.wav --out serial --jobs 1")
    print_usage("One hour, in another format", "annotate hour.wav --out serial --format csv")
    print_usage("One hour, in two processes", "annotate hour.wav --out parallel --jobs 2")
    arguments = "annotate hour.wav --out resumed --jobs 1"
    kill_after_checkpoints(arguments, 3600 // SEGMENT_S - 1)
    print_usage("One hour, resumed after SIGKILL in its last segment", arguments)
    labels = {Path(name, "hour.txt").read_bytes() for name in ("serial", "parallel", "resumed")}
    print("The three label files are", "identical." if len(labels) == 1 else "DIFFERENT.")
    Path("hour.wav").unlink()
    for index in range(SHORT_FILE_COUNT):
        name = f"short/20260101_{index // 60:02}{index % 60:02}00.wav"
        write_recording(name, pcm, SHORT_FILE_S)
    arguments = "annotate short --out labels --log log.db --jobs 1"
    print_usage(f"{SHORT_FILE_COUNT} files of {SHORT_FILE_S} s, with a log", arguments)
    print_usage("The same, again", arguments)
    write_recording("long.wav", pcm, longest_hours * 3600)
    print_usage(f"{longest_hours:g} hours", "annotate long.wav --out labels --jobs 1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main(float(sys.argv[1]) if len(sys.argv) > 1 else 4)
