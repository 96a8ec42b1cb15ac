import asyncio
import sys
import threading
import time

import numpy as np
import pytest
from fakes import ScriptedMicrophone, install_fake_portaudio, wait_until
from helpers import compose_speech, extract_labels, generate_noise_floor, write_audio_file

import livecls
from livecls.audio.sources.devices import find_microphone
from livecls.audio.sources.protocols import Block
from livecls.detection.thresholds import Thresholds
from livecls.errors import DeviceError
from livecls.runtime import event_queue
from livecls.runtime.input_monitor import InputMonitor


def create_listener(model, source, **options):
    return livecls.Listener(source, [model], Thresholds(), **options)


def test_iteration_yields_events(yes_stop_path):
    with livecls.listen("vqccm", input=yes_stop_path) as listener:
        assert [(event.id, event.label) for event in listener] == [(1, "yes"), (2, "stop")]


async def test_async_iteration_yields_events(yes_stop_path):
    async with livecls.listen("vqccm", input=yes_stop_path) as listener:
        assert extract_labels([event async for event in listener]) == ["yes", "stop"]


def test_on_event_receives_events(yes_stop_path):
    events = []
    with livecls.listen("vqccm", input=yes_stop_path, on_event=events.append) as listener:
        listener.wait()
    assert extract_labels(events) == ["yes", "stop"]


def test_callback_exception_propagates_to_wait(model, yes_stop_path):
    with pytest.raises(ZeroDivisionError):
        livecls.listen(model, input=yes_stop_path, on_event=lambda _: 1 / 0).wait()


async def test_async_timeout_loses_no_event(model):
    microphone = ScriptedMicrophone()
    async with create_listener(model, microphone) as listener:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(aiter(listener)), 0.05)
        microphone.put(compose_speech("yes"), None)
        assert extract_labels([event async for event in listener]) == ["yes"]


def test_keywords_are_deduplicated_across_models(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech("off", "yes stop", "off"))
    with livecls.listen(["vqccm", "coscov"], input=path) as listener:
        assert extract_labels(listener) == ["off", "yes", "stop", "off"]


def test_full_queue_blocks_file_source(model, tmp_path, monkeypatch):
    monkeypatch.setattr(event_queue, "MAX_QUEUED_EVENTS", 2)
    path = write_audio_file(tmp_path / "a.wav", compose_speech(*["off", "stop"] * 4))
    with livecls.listen(model, input=path, max_age_s=0) as listener:
        time.sleep(0.3)
        assert extract_labels(listener) == ["off", "stop"] * 4


def test_full_queue_drops_oldest_live_event_and_reports_status(model, monkeypatch):
    monkeypatch.setattr(event_queue, "MAX_QUEUED_EVENTS", 2)
    statuses, microphone = [], ScriptedMicrophone(compose_speech("yes", "stop", "off"), None)
    with create_listener(model, microphone, on_status=statuses.append) as listener:
        wait_until(lambda: microphone.closed)
        assert extract_labels(listener) == ["stop", "off"]
    assert [status.state for status in statuses] == ["dropped"]


def test_events_older_than_max_age_are_discarded(model):
    microphone = ScriptedMicrophone(compose_speech("yes"), generate_noise_floor(0.1))
    with create_listener(model, microphone, max_age_s=1) as listener:
        wait_until(microphone.is_drained)
        time.sleep(1.1)
        microphone.put(compose_speech("stop"), None)
        assert extract_labels(listener) == ["stop"]


def test_dropped_audio_is_reported_and_advances_timestamps(model):
    block_after_gap = Block(compose_speech("yes"), skipped_s=5)
    statuses, microphone = [], ScriptedMicrophone(generate_noise_floor(1), block_after_gap, None)
    with create_listener(model, microphone, on_status=statuses.append) as listener:
        (event,) = listener
    assert event.start_s == pytest.approx(7, abs=0.12)
    assert statuses[0].state == "dropped" and "5.0 s" in statuses[0].message


def test_fatal_source_error_is_raised_after_queued_events(model):
    events = []
    with (
        pytest.raises(DeviceError),
        create_listener(
            model, ScriptedMicrophone(compose_speech("yes"), DeviceError())
        ) as listener,
    ):
        for event in listener:
            events.append(event)
    assert extract_labels(events) == ["yes"]


def test_close_from_another_thread_ends_iteration_and_closes_source(model):
    listener = create_listener(model, microphone := ScriptedMicrophone())
    threading.Timer(0.1, listener.close).start()
    assert list(listener) == []
    wait_until(lambda: microphone.closed)


def test_muting_and_stalling_are_each_reported_once():
    monitor = InputMonitor(ScriptedMicrophone(), now_s=0)
    noise_block = Block(generate_noise_floor(1))
    zero_block = Block(np.zeros_like(noise_block.samples))
    empty_block = Block(np.empty(0, np.float32))
    blocks = [
        *[zero_block] * 5,
        noise_block,
        *[zero_block] * 5,
        noise_block,
        *[empty_block] * 5,
        noise_block,
    ]
    statuses = [
        status
        for now_s, block in enumerate(blocks)
        for status in monitor.check_block(block, now_s=now_s)
    ]
    assert [status.state for status in statuses] == ["muted", "listening", "stalled", "listening"]
    assert "Unmute" in statuses[0].message
    # A clock jump means that the process was suspended, not that the source stalled.
    assert monitor.check_block(empty_block, now_s=100) == []


def test_microphones_are_found_by_index_or_name(monkeypatch):
    install_fake_portaudio(monkeypatch, "USB Audio", "USB Audio 2", "Webcam 1080", "default")
    indices = [find_microphone(query).index for query in ("", "1", "usb audio", "CAM")]
    assert indices == [3, 1, 0, 2]
    for query, expected_message in (
        ("usb", "Give its index"),
        ("8", "livecls devices"),
        ("cam", "Close other"),
    ):
        with pytest.raises(DeviceError, match=expected_message):
            livecls.listen(input=query)


def test_missing_microphone_raises_device_error(monkeypatch):
    install_fake_portaudio(monkeypatch)
    with pytest.raises(DeviceError, match="No microphone was found"):
        livecls.listen()


def test_system_exit_in_callback_propagates_to_wait(model, yes_stop_path):
    listener = livecls.listen(model, input=yes_stop_path, on_event=lambda _: sys.exit(3))
    with pytest.raises(SystemExit, match="3"):
        listener.wait()


def test_listen_rejects_invalid_arguments(model, yes_stop_path):
    async def on_event(_): ...

    for options, expected_message in (
        ({"input": yes_stop_path, "on_event": on_event}, "async for"),
        ({"input": yes_stop_path, "rate_hz": 48_000}, "its own rate"),
        ({"input": [0.0, 0.1]}, "stream"),
    ):
        with pytest.raises(livecls.LiveclsError, match=expected_message):
            livecls.listen(model, **options)
    with pytest.raises(livecls.LiveclsError, match="not a model"):
        livecls.listen(str(yes_stop_path))
    assert {"listen", "load", "teach"} < set(dir(livecls))
