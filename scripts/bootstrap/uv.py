"""Locate or install uv, and through it the interpreter that .python-version names."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bootstrap.commands import REPOSITORY_ROOT, get_last_error, run_command

PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
UV_DIRECTORY = REPOSITORY_ROOT / ".uv"
MIN_UV_VERSION = (0, 14)
# uv does not read pip's configuration, so these options are passed as environment variables.
PIP_OPTION_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "cert": "SSL_CERT_FILE",
    "proxy": "HTTPS_PROXY",
}


class Uv:
    """Runs uv. If none meets `MIN_UV_VERSION`, the constructor installs it in `UV_DIRECTORY`."""

    def __init__(self) -> None:
        search_path = build_search_path()
        with tempfile.TemporaryDirectory() as directory:
            self.executable = find_uv()
            pip = find_pip(search_path)
            if not self.executable:
                pip = pip or obtain_pip(Path(directory))
                self.executable = install_uv(pip)
            self.variables = {"UV_SYSTEM_CERTS": "1", **(read_pip_options(pip) if pip else {})}
        self.variables.update(os.environ, PATH=search_path)

    def run_command(self, *arguments: object, **variables: str) -> subprocess.CompletedProcess:
        return run_command(self.executable, *arguments, env={**self.variables, **variables})

    def obtain_python(self) -> str:
        """Return the path of a `PYTHON_VERSION` interpreter, downloading one if there is none."""
        # +gil excludes free-threaded builds, which need different wheels.
        find_arguments = ("python", "find", "--system", "--no-project", f"{PYTHON_VERSION}+gil")
        result = self.run_command(*find_arguments)
        if result.returncode:
            result = self.run_command("python", "install", "--no-bin", PYTHON_VERSION)
            result = result if result.returncode else self.run_command(*find_arguments)
        if result.returncode:
            sys.exit(
                f"livecls needs Python {PYTHON_VERSION}, which uv could not find or download "
                f"({get_last_error(result)}). Install it with `pyenv install {PYTHON_VERSION}`, "
                "with your package manager or from python.org, then run this again."
            )
        return result.stdout.strip()


def build_search_path() -> str:
    """Return PATH with pyenv's shims replaced by its `PYTHON_VERSION` installations.

    A shim fails unless its version is selected, and uv stops at an interpreter that fails.
    """
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    directories = [Path(name) for name in os.get_exec_path() if Path(name) != pyenv_root / "shims"]
    directories += sorted(pyenv_root.glob(f"versions/{PYTHON_VERSION}*/bin"), reverse=True)
    directories.append(Path(sys.executable).resolve().parent)
    return os.pathsep.join(map(str, directories))


def find_uv() -> "str | None":
    """Return the path of a uv >= `MIN_UV_VERSION` in `UV_DIRECTORY` or on PATH, or None."""
    for search_path in (str(UV_DIRECTORY / "bin"), str(UV_DIRECTORY / "Scripts"), None):
        executable = shutil.which("uv", path=search_path)
        match = executable and re.match(
            r"uv (\d+)\.(\d+)", run_command(executable, "--version").stdout
        )
        if match and tuple(map(int, match.groups())) >= MIN_UV_VERSION:
            return executable
    return None


def find_pip(search_path: str) -> "list[str] | None":
    """Return a pip command. The running interpreter's is last, as it may predate uv's wheels."""
    for python in (shutil.which(f"python{PYTHON_VERSION}", path=search_path), sys.executable):
        if python and run_command(python, "-m", "pip", "--version").returncode == 0:
            return [python, "-m", "pip"]
    return None


def obtain_pip(directory: Path) -> "list[str]":
    """Return the command of a temporary pip in `directory`, for an interpreter that has none."""
    if run_command(sys.executable, "-m", "venv", directory / "venv").returncode == 0:
        return [str(get_venv_python(directory / "venv")), "-m", "pip"]
    # Debian and Ubuntu omit ensurepip. Extracting their package needs no root and installs nothing.
    run_command("apt-get", "download", "python3-pip-whl", cwd=directory)
    for package in directory.glob("*.deb"):
        run_command("dpkg-deb", "--extract", package, directory / "package")
    for wheel in directory.glob("package/**/pip-*.whl"):
        return [sys.executable, str(wheel / "pip")]
    sys.exit(
        f"Setup requires uv or pip, and {sys.executable} has neither. "
        "Install uv, or your system's python3-pip package, then run this again."
    )


def install_uv(pip: "list[str]") -> str:
    """Install uv into `UV_DIRECTORY` with the command `pip`, and return the executable's path."""
    # The wheel contains a native executable, so its Requires-Python does not apply.
    options = ["--upgrade", "--only-binary=:all:", "--ignore-requires-python"]
    variables = {**os.environ, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    result = run_command(*pip, "install", *options, "--target", UV_DIRECTORY, "uv", env=variables)
    executable = find_uv()
    if not executable:
        sys.exit(
            f"pip could not install uv ({get_last_error(result)}). Check the network, or install "
            f"Python {PYTHON_VERSION} and the latest uv yourself, then run this again."
        )
    return executable


def read_pip_options(pip: "list[str]") -> "dict[str, str]":
    """Return the variables of `PIP_OPTION_VARIABLES` whose options are set for `pip install`."""
    config_output = run_command(*pip, "config", "list").stdout
    options = dict(re.findall(r"(?m)^(\S+?)=(.+)$", config_output))
    return {
        variable: ast.literal_eval(options[f"{section}.{option}"])
        for section in ("global", "install", ":env:")  # In increasing precedence.
        for option, variable in PIP_OPTION_VARIABLES.items()
        if f"{section}.{option}" in options
    }


def get_venv_python(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
