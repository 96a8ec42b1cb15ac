"""Formatting of text, numbers and error lines for display."""

import math
import sys

from livecls.urls import redact_credentials


def escape_unprintable(text: str) -> str:
    """Escape line breaks and terminal control codes, which file names and labels may contain."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_probability(probability: float) -> str:
    """Return a percentage, floored and capped at 99% so that it never overstates confidence."""
    return f"{min(99, math.floor(probability * 100 + 1e-4))}%"


def format_duration(seconds: float) -> str:
    """Format `seconds` to one decimal, in seconds, minutes, hours or days."""
    for unit, unit_s, max_count in ("s", 1, 100), ("min", 60, 100), ("h", 3600, 48):
        if seconds < unit_s * max_count:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds / 86400:.1f} days"


def format_error_line(error: object) -> str:
    """Return `error` as one printable line with the program prefix and credentials redacted."""
    return f"livecls: {escape_unprintable(redact_credentials(str(error)))}"


def print_error(error: object) -> None:
    """Print `error` as one line on standard error."""
    print(format_error_line(error), file=sys.stderr)


def format_shell_command(*arguments: object) -> str:
    """Join `arguments` into a command line that is quoted for this platform's shell."""
    import shlex
    import subprocess

    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(map(str, arguments))


def format_install_hint(extra: str) -> str:
    """Return an instruction to install `extra` into the current environment, with pip or uv."""
    from importlib.util import find_spec

    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # An environment that uv created has no pip.
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return f"Run: {format_shell_command(*installer, f'livecls[{extra}]')}"
