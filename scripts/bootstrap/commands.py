"""Subprocess calls for the setup scripts."""

import re
import subprocess
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def run_command(*command: object, cwd: Path = REPOSITORY_ROOT, env: "dict[str, str] | None" = None):
    """Return the `CompletedProcess`, with text output. A missing program has status 127."""
    arguments = [str(argument) for argument in command]
    try:
        return subprocess.run(  # noqa: UP022 (Python 3.6 has no capture_output)
            arguments,
            cwd=str(cwd),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        return subprocess.CompletedProcess(arguments, 127, "", str(error))


def get_last_error(result: subprocess.CompletedProcess) -> str:
    """Return the last line of standard error, where pip, uv and apt print the root cause."""
    return re.sub(r"(?i)^\s*(cause|error|e): ", "", result.stderr.strip().rpartition("\n")[2])
