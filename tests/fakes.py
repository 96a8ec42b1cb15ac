"""Fake audio hardware, and a polling helper."""

import queue
import sys
import time
from types import SimpleNamespace

import numpy as np
from helpers import RATE_HZ

from livecls.audio.sources import devices, microphone_opener
from livecls.audio.sources.protocols import Block

STREAM_CLASS_NAMES = [
    f"{prefix}{direction}Stream" for prefix in ("", "Raw") for direction in ("", "Input", "Output")
]


class ScriptedMicrophone:
    """A live source that replays queued items: sample arrays, blocks, exceptions or None (end)."""

    name, rate_hz, channels, live = "[bold]Desk[/] mic", RATE_HZ, 1, True

    def __init__(self, *items):
        self.closed, self._items = False, queue.Queue()
        self.put(*items)

    def put(self, *items):
        for item in items:
            self._items.put(item)

    def is_drained(self):
        return self._items.empty()

    def read(self, idle_s=0.0):
        try:
            item = self._items.get(timeout=0.02)
        except queue.Empty:
            return Block(np.zeros(0, np.float32))
        if isinstance(item, Exception):
            raise item
        return Block(item) if isinstance(item, np.ndarray) else item

    def close(self):
        self.closed = True


class RecordingObserver:
    """A session observer that keeps every update and status."""

    def __init__(self):
        self.updates, self.statuses, self.has_ended, self.error = [], [], False, None
        self.on_update, self.on_status = self.updates.append, self.statuses.append

    @property
    def events(self):
        return [event for update in self.updates for event in update.events]

    def on_end(self, error):
        self.error, self.has_ended = error, True


def install_fake_portaudio(monkeypatch, *names):
    """Install a fake `sounddevice` that lists the devices `names` and fails to open any stream."""

    class PortAudioError(Exception):
        pass

    class UnavailableStream:
        closed = True

        def __init__(self, **_):
            raise PortAudioError("Device unavailable")

    common_fields = {"hostapi": 0, "max_input_channels": 2, "default_samplerate": 48000.0}
    portaudio = SimpleNamespace(
        PortAudioError=PortAudioError,
        _terminate=lambda: None,
        _initialize=lambda: None,
        **dict.fromkeys(STREAM_CLASS_NAMES, UnavailableStream),
        default=SimpleNamespace(device=(len(names) - 1, -1)),
        query_hostapis=lambda: [{"name": "ALSA"}],
        query_devices=lambda: [
            {"index": index, "name": name, **common_fields} for index, name in enumerate(names)
        ],
    )
    monkeypatch.setitem(sys.modules, "sounddevice", portaudio)
    monkeypatch.setattr(microphone_opener, "probe_microphones", devices.list_microphones)
    return portaudio


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
