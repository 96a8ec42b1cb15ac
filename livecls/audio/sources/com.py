"""COM initialization for the threads that call PortAudio on Windows.

PortAudio initializes COM only on the thread that calls Pa_Initialize, as a single-threaded
apartment. On any other thread WASAPI fails with CO_E_NOTINITIALIZED. Devices are listed, opened
and closed on short-lived threads, so each joins the multithreaded apartment first. PortAudio
accepts that, and its COM objects are then valid on all of them.
"""

import ctypes
import sys
import threading
from functools import cache

_COINIT_MULTITHREADED = 0
_thread_state = threading.local()


def initialize_com() -> None:
    """Join the multithreaded apartment, once per thread. Does nothing on other platforms."""
    if sys.platform == "win32" and not getattr(_thread_state, "is_initialized", False):
        _retain_apartment()
        # RPC_E_CHANGED_MODE is harmless here: it means that the thread already has an apartment.
        ctypes.windll.ole32.CoInitializeEx(None, _COINIT_MULTITHREADED)
        _thread_state.is_initialized = True


@cache
def _retain_apartment() -> None:
    """Keep the apartment, and so PortAudio's objects, alive after all of its threads have ended."""
    if sys.platform == "win32":
        ctypes.windll.ole32.CoIncrementMTAUsage(ctypes.byref(ctypes.c_void_p()))
