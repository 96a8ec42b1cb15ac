"""PortAudio's Windows host APIs, simulated on any platform."""

import threading
from types import SimpleNamespace

import pytest
from fakes import install_fake_portaudio, wait_until

from livecls.audio.sources import com
from livecls.audio.sources.devices import find_microphone
from livecls.audio.sources.factory import SourceOptions, open_microphone
from livecls.errors import DeviceError


def install_devices(monkeypatch, host_api, *names):
    length_limit = 31 if host_api == "MME" else None
    portaudio = install_fake_portaudio(monkeypatch, *(name[:length_limit] for name in names))
    portaudio.query_hostapis = lambda: [{"name": host_api}]
    return portaudio


@pytest.mark.parametrize("host_api", ["MME", "Windows WASAPI"])
@pytest.mark.parametrize(
    "template",
    [
        "Microphone ({}USB PnP Sound Device)",
        "Microphone ({}Yeti Classic Mic)",  # Truncated only when it has a number.
        "Desktop Condenser Microphone ({}USB Audio)",  # Truncated inside the number.
    ],
)
@pytest.mark.parametrize(("old_prefix", "new_prefix"), [("", "2- "), ("2- ", ""), ("9- ", "10- ")])
def test_a_replugged_microphone_is_found(monkeypatch, host_api, template, old_prefix, new_prefix):
    other_name = "Microphone (Realtek High Definition Audio)"
    install_devices(monkeypatch, host_api, template.format(old_prefix), other_name)
    device = find_microphone("0")
    install_devices(monkeypatch, host_api, other_name)
    with pytest.raises(DeviceError, match="was disconnected"):
        find_microphone(device)
    install_devices(monkeypatch, host_api, other_name, template.format(new_prefix))
    assert find_microphone(device).index == 1
    assert find_microphone(device.name).index == 1  # As saved in the `input` setting.


@pytest.mark.parametrize(
    ("host_api", "name"),
    [("MME", "USB Audio"), ("Windows WASAPI", "M" * 31)],
    ids=["MME", "WASAPI"],
)
def test_untruncated_name_is_not_matched_as_a_prefix(monkeypatch, host_api, name):
    install_devices(monkeypatch, host_api, name)
    device = find_microphone("0")
    install_devices(monkeypatch, host_api, f"{name} Pro")
    with pytest.raises(DeviceError, match="was disconnected"):
        find_microphone(device)


def test_every_thread_initializes_com_before_it_calls_portaudio(monkeypatch):
    thread_state, calls, streams = threading.local(), [], []

    def initialize_thread(_reserved, mode):
        thread_state.mode = mode

    def record_call(name):
        calls.append((name, getattr(thread_state, "mode", None)))

    class InputStream:
        closed = False

        def __init__(self, finished_callback, **_):
            record_call("open")
            self.disconnect = finished_callback
            streams.append(self)

        def start(self):
            record_call("start")

        def close(self):
            self.closed = True
            record_call("close")

    ole32 = SimpleNamespace(CoInitializeEx=initialize_thread, CoIncrementMTAUsage=lambda _: 0)
    monkeypatch.setattr(com, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(com.ctypes, "windll", SimpleNamespace(ole32=ole32), raising=False)
    portaudio = install_devices(monkeypatch, "Windows WASAPI", "Microphone (USB Audio)")
    portaudio.InputStream, portaudio._initialize = InputStream, lambda: record_call("initialize")
    source = open_microphone("usb", SourceOptions())
    streams[0].disconnect()
    wait_until(lambda: source.read() and len(calls) == 6)
    source.close()
    wait_until(lambda: len(calls) == 7)
    expected_names = ["open", "start", "close", "initialize", "open", "start", "close"]
    assert calls == [(name, 0) for name in expected_names]  # 0 is COINIT_MULTITHREADED.
