"""Create the checkout's .venv, and install livecls into it."""

import subprocess
import sys

from bootstrap.commands import REPOSITORY_ROOT, run_command
from bootstrap.system_packages import install_system_packages
from bootstrap.uv import PYTHON_VERSION, Uv, get_venv_python

VENV_DIRECTORY = REPOSITORY_ROOT / ".venv"
VENV_PYTHON = get_venv_python(VENV_DIRECTORY)


def prepare_environment(extra: str = "", debian_packages: "tuple[str, ...]" = ()) -> None:
    """Install livecls with `extra` into .venv, and any missing system packages.

    If .venv is up to date, this requires neither the network nor uv.
    """
    install_system_packages(debian_packages)
    stamp_path = VENV_DIRECTORY / f"installed-{extra or 'base'}"
    # An editable install refers to the checkout by its absolute path.
    stamp = bytes(REPOSITORY_ROOT) + b"\n" + (REPOSITORY_ROOT / "pyproject.toml").read_bytes()
    is_compatible = run_command(VENV_PYTHON, "--version").stdout.startswith(
        f"Python {PYTHON_VERSION}."
    )
    if is_compatible and stamp_path.exists() and stamp_path.read_bytes() == stamp:
        return
    uv = Uv()
    if not is_compatible:
        interpreter = uv.obtain_python()
        if VENV_DIRECTORY.exists():
            print(
                f"Replacing {VENV_DIRECTORY}, which is not Python {PYTHON_VERSION}.",
                file=sys.stderr,
            )
        exit_on_failure(uv.run_command("venv", "--clear", "--python", interpreter, VENV_DIRECTORY))
    print(
        f"Installing livecls into {VENV_DIRECTORY}. This may take a few minutes, once.",
        file=sys.stderr,
    )
    project = f".[{extra}]" if extra else "."
    # Where PYTHONDONTWRITEBYTECODE is set, every start would otherwise compile every import.
    options = ("--quiet", "--compile-bytecode", "--python", VENV_PYTHON)
    # Without its own pip, an activated .venv would run the pip of another interpreter.
    exit_on_failure(uv.run_command("pip", "install", *options, "--editable", project, "pip"))
    stamp_path.write_bytes(stamp)


def exit_on_failure(result: subprocess.CompletedProcess) -> None:
    """Exit with uv's standard error if `result` has a nonzero status."""
    if result.returncode:
        sys.exit(f"{result.stderr}uv exited with status {result.returncode}. Fix that and retry.")
