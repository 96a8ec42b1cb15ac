"""Probing for a returning microphone, and restarting PortAudio while other streams are open."""

import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from fakes import install_fake_portaudio, wait_until

from livecls.audio.sources import microphone_opener, probe, reconnecting, streams
from livecls.audio.sources.devices import Device, find_microphone
from livecls.audio.sources.factory import SourceOptions, open_microphone
from livecls.audio.sources.microphone_opener import MicrophoneOpener
from livecls.errors import DeviceError


@pytest.fixture
def host(monkeypatch):
    """A fake PortAudio that reads `connected` only when it restarts, unlike the probe."""
    host = SimpleNamespace(connected=["Desk", "Door"], busy=[], streams=[], restart_count=0)
    portaudio = host.portaudio = install_fake_portaudio(monkeypatch)
    fields = {"hostapi": 0, "max_input_channels": 1, "default_samplerate": 16_000}

    class InputStream:
        closed = True

        def __init__(self, device, callback=None, finished_callback=lambda: None, **_):
            self.name = portaudio.query_devices()[device]["name"]
            if self.name in host.busy or self.name not in host.connected:
                raise portaudio.PortAudioError("Device unavailable")
            self.callback, self.finish, self.closed = callback, finished_callback, False
            host.streams.append(self)

        def start(self): ...

        def close(self):
            assert not self.closed
            self.closed = True
            self.finish()

    def terminate():
        assert all(stream.closed for stream in host.streams)
        host.restart_count += 1

    def initialize():
        infos = [{"index": i, "name": name, **fields} for i, name in enumerate(host.connected)]
        portaudio.query_devices = lambda: infos

    def probe_microphones():
        host.probe_count += 1
        return [Device(i, name, "ALSA", 1, 16_000, False) for i, name in enumerate(host.connected)]

    portaudio.InputStream, host.probe_count = InputStream, 0
    portaudio._terminate, portaudio._initialize = terminate, initialize
    monkeypatch.setattr(microphone_opener, "probe_microphones", probe_microphones)
    for name in "_MIN_REOPEN_INTERVAL_S", "_MIN_BACKOFF_S", "_MAX_BACKOFF_S":
        monkeypatch.setattr(reconnecting, name, 0.01)
    initialize()
    return host


def get_open_streams(host):
    return {stream.name: stream for stream in host.streams if not stream.closed}


def test_microphone_is_found_by_name_after_its_index_changes(monkeypatch):
    install_fake_portaudio(monkeypatch, "Webcam (hw:0,0)", "USB Audio (hw:1,0)")
    device = find_microphone("1")
    install_fake_portaudio(monkeypatch, "Webcam (hw:0,0)", "Headset (hw:1,0)")
    with pytest.raises(DeviceError, match="was disconnected"):
        find_microphone(device)
    install_fake_portaudio(monkeypatch, "Webcam (hw:0,0)", "Headset (hw:1,0)", "USB Audio (hw:2,0)")
    assert find_microphone(device).index == 2


def test_returning_microphone_restarts_portaudio_once_and_reopens_every_source(host):
    with ExitStack() as stack:
        desk, door = (
            stack.enter_context(closing(open_microphone(name, SourceOptions())))
            for name in ("desk", "door")
        )
        host.connected = ["Desk"]
        get_open_streams(host)["Door"].finish()
        assert "was disconnected" in door.read().error_message
        wait_until(lambda: host.probe_count >= 5)
        assert (host.restart_count, list(get_open_streams(host))) == (0, ["Desk"])
        host.connected = ["Door", "Webcam", "Desk"]
        wait_until(lambda: "Door" in get_open_streams(host))
        probe_count = host.probe_count
        assert "device rescan" in desk.read().error_message
        wait_until(lambda: len(get_open_streams(host)) == 2)
        for source, level in (desk, 0.25), (door, 0.5):
            get_open_streams(host)[source.name].callback(np.full((8, 1), level, np.float32))
            block = source.read()
            assert block.samples.tolist() == [level] * 8 and block.skipped_s > 0
        assert (host.restart_count, host.probe_count) == (1, probe_count)
    assert not get_open_streams(host)


def test_device_with_a_valid_entry_is_reopened_without_interrupting_another(host):
    with closing(MicrophoneOpener("desk", channel=0).open_source()) as desk:
        MicrophoneOpener("door", channel=0).reopen_source().close()
        assert host.restart_count == 0 and not desk.is_interrupted


def test_restarts_for_a_busy_device_back_off_until_it_is_replugged(host):
    opener, host.busy, restart_counts = MicrophoneOpener("door", channel=0), ["Door"], []
    for connected in [["Door"]] * 9 + [["Desk"], ["Door"]]:
        host.connected = connected
        with pytest.raises(DeviceError):
            opener.reopen_source()
        restart_counts.append(host.restart_count)
    assert restart_counts == [1] * 7 + [2, 2, 2, 3]


def test_stream_of_the_calling_program_defers_the_restart(host):
    opener, own_stream = MicrophoneOpener("webcam", channel=0), host.portaudio.InputStream(1)
    with closing(MicrophoneOpener("desk", channel=0).open_source()) as desk:
        host.connected.append("Webcam")
        with pytest.raises(DeviceError, match="No microphone matches"):
            opener.reopen_source()
        assert host.restart_count == 0 and not (own_stream.closed or desk.is_interrupted)
        own_stream.close()
        opener.reopen_source().close()
        assert host.restart_count == 1 and desk.is_interrupted


def test_stalled_close_defers_the_restart(host, monkeypatch):
    monkeypatch.setattr(streams, "_RESCAN_CLOSE_TIMEOUT_S", 0.01)
    streams.close_stream(SimpleNamespace(close=lambda: wait_until(lambda: host.busy)))
    assert not streams.rescan_devices()
    host.busy = ["Desk"]  # Ends the stall.
    wait_until(streams.rescan_devices)
    assert host.restart_count == 1


def test_without_an_interpreter_portaudio_restarts_only_while_nothing_is_captured(
    host, monkeypatch
):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(microphone_opener, "probe_microphones", probe.probe_microphones)
    opener = MicrophoneOpener("webcam", channel=0)
    with closing(MicrophoneOpener("desk", channel=0).open_source()), pytest.raises(DeviceError):
        host.connected.append("Webcam")
        opener.reopen_source()
    opener.reopen_source().close()
    assert host.restart_count == 1


@pytest.fixture
def write_sounddevice(tmp_path, monkeypatch):
    """Return a function that sets the source of the `sounddevice` that the probe imports."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(probe, "_expiry_s", 0.0)
    return (tmp_path / "sounddevice.py").write_text


def test_probe_lists_the_devices_of_a_new_process_and_shares_its_result(
    write_sounddevice, monkeypatch
):
    monkeypatch.setattr(probe, "_MIN_INTERVAL_S", 600)
    info = {"index": 3, "name": "Tür", "hostapi": 0, "max_input_channels": 2}
    write_sounddevice(
        "import sys; assert 'numpy' not in sys.modules; print('driver version 1')\n"
        "class default: device = 3, 0\n"
        "query_hostapis = lambda: [{'name': 'ALSA'}]\n"
        f"query_devices = lambda: [dict({info!a}, default_samplerate=48e3)]"
    )
    expected = [Device(3, "Tür", "ALSA", 2, 48_000, True)]
    assert probe.probe_microphones() == expected
    write_sounddevice("raise RuntimeError('no server')")
    assert probe.probe_microphones() == expected
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 601)
    with pytest.raises(DeviceError, match=r"PortAudio cannot start \(no server\)"):
        probe.probe_microphones()


def test_stalled_probe_is_killed_at_its_timeout(write_sounddevice, monkeypatch):
    processes, start_process = [], probe.subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(start_process(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(probe.subprocess, "Popen", record_process)
    monkeypatch.setattr(probe, "_TIMEOUT_S", 0.2)
    write_sounddevice("import time; time.sleep(60)")
    with pytest.raises(DeviceError, match="did not respond"):
        probe.probe_microphones()
    assert processes[0].wait(30) != 0
