"""Install livecls into .venv if necessary, and run pytest with this script's arguments."""

import subprocess
import sys

from bootstrap.commands import REPOSITORY_ROOT
from bootstrap.environment import VENV_PYTHON, prepare_environment

VIRTUAL_MICROPHONE_PACKAGES = ("pulseaudio", "pulseaudio-utils", "libasound2-plugins")
PROGRAM_PACKAGES = ("chromium", "espeak-ng", "mosquitto", "openssl")

prepare_environment("test", (*PROGRAM_PACKAGES, *VIRTUAL_MICROPHONE_PACKAGES))
# Many tests block on a device or a server, so two workers run test files in parallel.
pytest_command = [str(VENV_PYTHON), "-m", "pytest", "-n2", "--dist=loadfile", *sys.argv[1:]]
sys.exit(subprocess.call(pytest_command, cwd=str(REPOSITORY_ROOT)))
