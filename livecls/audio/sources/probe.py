"""Listing the connected microphones in a subprocess.

PortAudio reads the device list only when it starts, and a restart ends every open stream and leaks
memory. A new process has a current list at neither cost.
"""

import json
import math
import subprocess
import sys
import threading
import time

from livecls.audio.sources.devices import Device
from livecls.errors import DeviceError, SoundServerTimeoutError
from livecls.workers import WorkerGroup

_TIMEOUT_S = 10.0
# Sources that wait at the same time share a result, which limits the rate of subprocesses.
_MIN_INTERVAL_S = 1.0
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from livecls.audio.sources import devices; devices.print_microphones()"
)
_lock = threading.Lock()  # Two probes at once would each find the other's ALSA devices busy.
_cached_output, _expiry_s = b"", -math.inf


def probe_microphones() -> list[Device] | None:
    """Return the input devices of a new process, or None if no interpreter can be started.

    Raise DeviceError if it has none, or if the sound server does not respond.
    """
    global _cached_output, _expiry_s
    if getattr(sys, "frozen", False) or not sys.executable:  # It is not a Python interpreter.
        return None
    with _lock:
        if time.monotonic() >= _expiry_s:
            try:
                _cached_output = _run_subprocess()
            except OSError:
                return None
            _expiry_s = time.monotonic() + _MIN_INTERVAL_S
        output = _cached_output
    try:
        result = json.loads(output.splitlines()[-1])  # A driver may print before it.
    except (IndexError, ValueError):
        return None
    if "error" in result:
        raise DeviceError(result["error"])
    return [Device(**fields) for fields in result["devices"]]


def _run_subprocess() -> bytes:
    """Return the subprocess's output. It is killed at the timeout, and when this process exits."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not end it before the workers are cancelled.
    )
    outputs: list[bytes] = []
    workers = WorkerGroup("probe", on_cancel=process.kill)
    workers.start(lambda: outputs.append(process.communicate()[0]))
    if not workers.join(_TIMEOUT_S) or workers.is_cancelled:
        workers.cancel()
        raise SoundServerTimeoutError(_TIMEOUT_S)
    return outputs[0]
