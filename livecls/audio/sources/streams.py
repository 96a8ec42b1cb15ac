"""Opening and closing PortAudio streams, and the restart that refreshes the device list."""

import gc
import threading
from contextlib import suppress
from typing import Any

from livecls.audio.sources.devices import load_portaudio, lock_portaudio
from livecls.workers import WorkerGroup

_CLOSE_TIMEOUT_S, _RESCAN_CLOSE_TIMEOUT_S = 0.4, 2.0
_STREAM_CLASS_NAMES = (
    "InputStream OutputStream Stream RawInputStream RawOutputStream RawStream".split()
)
_close_workers = WorkerGroup("close")
_capture_streams: set["CaptureStream"] = set()
# Makes leaving `_capture_streams` and joining `_close_workers` atomic, so a rescan misses neither.
_registry_lock = threading.Lock()


class CaptureStream:
    """A started `sounddevice.InputStream` that a rescan may close, which sets `is_interrupted`."""

    def __init__(self, **options: Any) -> None:
        """Open and start a stream with `options`, or raise PortAudioError."""
        self.is_interrupted = False
        with lock_portaudio() as portaudio:
            self.stream = portaudio.InputStream(**options)
            with _registry_lock:
                _capture_streams.add(self)
            try:
                self.stream.start()
            except portaudio.PortAudioError:
                self.close()
                raise

    def close(self) -> None:
        """Close the stream unless a rescan has done so, waiting at most `_CLOSE_TIMEOUT_S`."""
        self._start_closing()
        _close_workers.join(_CLOSE_TIMEOUT_S)

    def _start_closing(self) -> None:
        with _registry_lock:
            if self in _capture_streams:
                _capture_streams.remove(self)
                _close_workers.start(_close_quietly, self.stream)


def close_stream(stream: Any) -> None:
    """Close `stream` with a timeout, because closing a stalled device blocks indefinitely."""
    _close_workers.start(_close_quietly, stream)
    _close_workers.join(_CLOSE_TIMEOUT_S)


def is_capturing() -> bool:
    """Whether any `CaptureStream` is open."""
    return bool(_capture_streams)


def rescan_devices() -> bool:
    """Interrupt every `CaptureStream`, and restart PortAudio. Return whether it was restarted.

    It is not while a stalled stream is closing, which would block the restart, or while any other
    stream is open, which the restart would terminate.
    """
    if not _close_workers.join(_RESCAN_CLOSE_TIMEOUT_S):
        return False
    with lock_portaudio() as portaudio:
        with _registry_lock:
            captures = list(_capture_streams)
        if _has_other_streams(portaudio, [capture.stream for capture in captures]):
            return False
        for capture in captures:
            capture.is_interrupted = True
            capture._start_closing()
        if not _close_workers.join(_RESCAN_CLOSE_TIMEOUT_S):
            return False
        # sounddevice has no public way to refresh the device list.
        for restart_step in portaudio._terminate, portaudio._initialize:
            with suppress(portaudio.PortAudioError):
                restart_step()
    return True


def _has_other_streams(portaudio: Any, known_streams: list[Any]) -> bool:
    """Whether a stream is open that is not in `known_streams`, such as the calling program's.

    Neither sounddevice nor PortAudio lists open streams, so only the garbage collector finds them.
    """
    gc.collect()  # A stream that failed to open is in a reference cycle, and is not `closed`.
    classes = tuple(getattr(portaudio, name) for name in _STREAM_CLASS_NAMES)
    return any(
        issubclass(type(item), classes) and not item.closed and item not in known_streams
        for item in gc.get_objects()
    )


def _close_quietly(stream: Any) -> None:
    with suppress(load_portaudio().PortAudioError):
        stream.close()
