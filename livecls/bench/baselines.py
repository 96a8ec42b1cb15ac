"""Install the baseline keyword spotters into a separate virtual environment."""

import subprocess
import sys
from pathlib import Path

from livecls import paths
from livecls.errors import LiveclsError

BASELINE_VERSIONS = {"pymicro-wakeword": "2.5.0", "openwakeword": "0.4.0"}


def prepare_baseline_environment() -> Path:
    """Return the environment's interpreter. The first call creates it in the user's cache."""
    venv_directory = paths.get_user_cache_directory() / "peers"
    python, stamp_path = venv_directory / "bin" / "python", venv_directory / "installed.txt"
    requirements = [f"{name}=={version}" for name, version in BASELINE_VERSIONS.items()]
    if python.exists() and stamp_path.exists() and stamp_path.read_text().split() == requirements:
        return python
    print(f"Installing {' and '.join(requirements)} into {venv_directory}", file=sys.stderr)
    try:
        subprocess.run(
            [sys.executable, "-m", "venv", venv_directory], check=True, capture_output=True
        )
        subprocess.run(
            [python, "-m", "pip", "install", *requirements], check=True, capture_output=True
        )
    except subprocess.CalledProcessError as error:
        raise LiveclsError(
            f"Cannot install {' and '.join(requirements)} ({get_last_line(error.stderr)}). "
            "Set --peers to a Python interpreter that has them, or use --no-peers."
        ) from error
    stamp_path.write_text("\n".join(requirements))
    return python


def get_last_line(output: bytes) -> str:
    """Return the last non-blank line of a subprocess's `output`."""
    return output.decode(errors="replace").strip().rpartition("\n")[2]
