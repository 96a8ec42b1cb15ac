"""Install livecls into .venv if necessary, and run it with this script's arguments."""

import os
import signal
import sys

signal.signal(signal.SIGINT, signal.SIG_DFL)  # Exit without a traceback on Ctrl-C during setup.

import subprocess  # noqa: E402

from bootstrap.commands import run_command  # noqa: E402
from bootstrap.environment import VENV_PYTHON, prepare_environment  # noqa: E402

prepare_environment()
cli_command, arguments = [str(VENV_PYTHON), "-m", "livecls"], sys.argv[1:]
# Without a microphone, fall back to --demo. On a terminal the UI offers that option itself.
if not arguments and not sys.stdout.isatty() and run_command(*cli_command, "devices").returncode:
    print("There is no microphone, so this is the demo.", file=sys.stderr)
    arguments = ["--demo"]
if os.name == "nt":
    # The child process also receives Ctrl-C, so ignore it here and wait for the child to exit.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call([*cli_command, *arguments]))
os.execv(VENV_PYTHON, [*cli_command, *arguments])
