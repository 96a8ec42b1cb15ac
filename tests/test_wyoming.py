"""`livecls serve`, through the wyoming package's client, on a loopback port."""

import asyncio
import json
import socket

import numpy as np
import pytest
import soxr
from helpers import (
    RATE_HZ,
    compose_speech,
    convert_to_int16,
    get_error_line,
    run_cli,
    start_cli,
    stop_process,
)
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.wake import Detect

from livecls.detection.thresholds import Thresholds
from livecls.errors import SettingsError
from livecls.servers import wyoming


@pytest.fixture
async def port(model):
    async with await wyoming.WakeWordServer([model], Thresholds(), print).start(
        "127.0.0.1", 0
    ) as server:
        yield server.sockets[0].getsockname()[1]


async def request_detections(port, samples, *, names=None, rate_hz=RATE_HZ, polarities=(1,)):
    """Send one stream as Home Assistant does, and return the replies before a final `info`."""
    pcm = convert_to_int16(np.outer(soxr.resample(samples, RATE_HZ, rate_hz), polarities)).ravel()
    channel_count = len(polarities)
    chunk_size = 1024 * channel_count
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Detect(names).event())
        await client.write_event(AudioStart(rate_hz, 2, channel_count).event())
        for index, chunk in enumerate(np.split(pcm, range(chunk_size, len(pcm), chunk_size))):
            event = AudioChunk(rate_hz, 2, channel_count, chunk.tobytes(), 7000 + index).event()
            await client.write_event(event)
        await client.write_event(AudioStop().event())
        await client.write_event(Describe().event())
        replies = []
        while (reply := await client.read_event()).type != "info":
            replies.append(reply)
        return replies


def list_names(replies):
    return [reply.data.get("name", reply.type) for reply in replies]


async def test_channels_of_opposite_polarity_do_not_cancel(port):
    replies = await request_detections(port, compose_speech("yes"), polarities=(1, -1))
    assert list_names(replies) == ["yes"]


async def test_concurrent_clients_have_separate_state_filters_and_formats(port):
    audio = compose_speech("yes", "stop")
    results = await asyncio.gather(
        request_detections(port, audio),
        request_detections(port, audio, names=["stop"]),
        request_detections(port, compose_speech("stop", "yes"), rate_hz=48_000, polarities=(1, 1)),
        request_detections(port, compose_speech()),
    )
    expected = [["yes", "stop"], ["stop"], ["stop", "yes"], ["not-detected"]]
    assert list(map(list_names, results)) == expected
    assert 7015 < results[0][0].data["timestamp"] < 7045  # That of the chunk, 1 to 3 s in.


async def read_reply(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request if isinstance(request, bytes) else f"{json.dumps(request)}\n".encode())
    reply = await reader.read()
    writer.close()
    return reply.decode()


@pytest.mark.parametrize(
    ("request_event", "message"),
    [
        ({"type": "audio-chunk", "payload_length": 10**9}, "Send smaller chunks"),
        ({"type": "audio-chunk", "data": {"rate": 16000, "width": 3, "channels": 1}}, "width"),
        ({"type": "audio-chunk", "data": {"rate": 1, "width": 2, "channels": 1}}, "out of range"),
        ({"type": "detect", "data": {"names": ["stob"]}}, "Did you mean"),
        ({"data": {}}, "Invalid Wyoming event"),
    ],
)
async def test_an_invalid_event_gets_an_error_and_the_server_continues(
    port, request_event, message
):
    assert message in await read_reply(port, request_event)
    assert list_names(await request_detections(port, compose_speech("yes"))) == ["yes"]


async def test_a_client_above_the_limit_is_refused_until_another_leaves(port, monkeypatch):
    monkeypatch.setattr(wyoming, "MAX_CLIENT_COUNT", 1)
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        await client.read_event()
        assert "The limit is 1 clients" in await read_reply(port, b"")
        await client.write_event(Detect(["unknown"]).event())
        assert (await client.read_event()).type == "error"
        assert await client.read_event() is None
    assert list_names(await request_detections(port, compose_speech("yes"))) == ["yes"]


@pytest.mark.parametrize("url", ["10400", "http://localhost:1", "tcp://:1", "tcp://localhost:port"])
def test_an_invalid_address_is_rejected(url):
    with pytest.raises(SettingsError, match="must look like"):
        wyoming.parse_address(url)


async def test_the_command_describes_typed_keywords_and_stops_with_a_client_connected():
    with start_cli("serve", "--wyoming", "tcp://127.0.0.1:0", "--keyword", "Hey Jarvis") as process:
        port = int(process.stdout.readline().rpartition(b":")[2])
        async with AsyncTcpClient("127.0.0.1", port) as client:
            await client.write_event(Describe().event())
            (program,) = Info.from_event(await client.read_event()).wake
            assert [(m.name, m.installed) for m in program.models] == [("Hey Jarvis", True)]
            assert stop_process(process) == ""


def test_a_port_in_use_gets_one_error_line():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        assert "Choose another --wyoming" in get_error_line(run_cli("serve", "--wyoming", url))
