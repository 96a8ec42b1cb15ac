"""Measure a command's resource usage, in a new process with single-threaded math libraries."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec

from livecls.bench.baselines import get_last_line
from livecls.errors import LiveclsError

_LAUNCHER_PATH = Path(__file__).with_name("launcher.py")
_WORKLOAD_PATH = Path(__file__).with_name("workload.py")
_ENV_OVERRIDES = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TERM": "xterm-256color",
    "COLORTERM": "truecolor",
    "NO_COLOR": "",  # An empty value unsets the variable.
}


class ProcessUsage(msgspec.Struct):
    """The resource usage of one process, as launcher.py prints it."""

    wall_s: float
    first_output_s: float  # Wall time from launch to the first byte on standard output.
    cpu_s: float
    peak_mib: float
    output_tail: str


class Measurement(msgspec.Struct, omit_defaults=True):
    """One benchmark result. The field names are those of `livecls bench --json`."""

    name: str
    peak_mib: float
    core_share: float | None = None  # Real-time factor: CPU seconds per second of audio.
    wall_s: float | None = None


def build_workload_command(python: str, *arguments: object) -> list[str]:
    """Return the command that runs workload.py with `arguments` under the interpreter `python`."""
    return [python, "-P", str(_WORKLOAD_PATH), *map(str, arguments)]


def measure_process(
    command: list[str], duration_s: float = 0, terminal_size: tuple[int, int] = (0, 0)
) -> ProcessUsage:
    """Run `command` until it exits, or for `duration_s` if that is positive.

    A nonzero `terminal_size`, (columns, rows), attaches the process to a pseudo-terminal.
    """
    launcher = [sys.executable, "-IS", *map(str, (_LAUNCHER_PATH, duration_s, *terminal_size))]
    env = {name: value for name, value in (os.environ | _ENV_OVERRIDES).items() if value}
    result = subprocess.run([*launcher, *command], capture_output=True, env=env)
    if result.returncode:
        raise LiveclsError(
            f"A benchmarked command exited with status {result.returncode} "
            f"({get_last_line(result.stderr)}). Fix that and retry."
        )
    return msgspec.json.decode(result.stdout, type=ProcessUsage)
