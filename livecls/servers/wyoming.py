"""A wake word service for the Wyoming protocol, which Home Assistant's voice pipelines use."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal, cast
from urllib.parse import urlsplit

import msgspec
import numpy as np
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import Attribution, Describe, Info, WakeModel, WakeProgram
from wyoming.ping import Ping, Pong
from wyoming.wake import Detect, Detection, NotDetected

import livecls
from livecls.audio.samples import SampleConverter, Samples
from livecls.detection.events import DEFAULT_TOP_K
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import EventChanges, EventTracker
from livecls.errors import AudioError, LiveclsError, SettingsError
from livecls.labels import resolve_labels
from livecls.model_format.card import collect_event_labels
from livecls.runtime.corrector import find_applied_example
from livecls.runtime.model import Model
from livecls.runtime.model_runner import ModelRunner
from livecls.runtime.stream import StreamGroup

DEFAULT_PORT = 10400
MAX_CLIENT_COUNT, MAX_EVENT_BYTES = 128, 1 << 20
_CLOSE_TIMEOUT_S = 1.0


class _AudioFormat(msgspec.Struct):
    rate: int
    width: Literal[2, 4]
    channels: Annotated[int, msgspec.Meta(ge=1, le=32)]


def parse_address(url: str) -> tuple[str, int]:
    """Return the host and port of tcp://HOST[:PORT]."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname and not parts.path.strip("/"):
            return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    raise SettingsError(f"--wyoming must look like tcp://127.0.0.1:{DEFAULT_PORT}, got {url!r}.")


class WakeWordServer:
    """Runs `models` on each client's audio, with separate state. `warn` receives client errors."""

    def __init__(
        self, models: Sequence[Model], thresholds: Thresholds, warn: Callable[[str], object]
    ) -> None:
        self.models, self.thresholds, self._warn = models, thresholds, warn
        labels = collect_event_labels(model.card for model in models)
        self.labels = list(filter(thresholds.is_label_allowed, labels))
        self.info, self._client_count = _create_info(self.labels), 0

    async def start(self, host: str, port: int) -> asyncio.Server:
        """Bind and return the listening server. Raise `SettingsError` if that fails."""
        try:
            return await asyncio.start_server(self._serve_client, host, port)
        except (OSError, UnicodeError) as error:
            raise SettingsError(
                f"Cannot listen on port {port} of {host} ({error}). Choose another --wyoming."
            ) from error

    async def _serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        # A client that loses power would otherwise count toward the limit forever.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        handler = _ClientHandler(self, cast(asyncio.StreamReader, _LimitedReader(reader)), writer)
        self._client_count += 1
        try:
            if self._client_count > MAX_CLIENT_COUNT:
                raise SettingsError(f"The limit is {MAX_CLIENT_COUNT} clients. Disconnect one.")
            await handler.run_until_disconnected()
        except LiveclsError as error:
            self._warn(f"Disconnected {writer.get_extra_info('peername')[0]}: {error}")
            with suppress(OSError):
                await asyncio.wait_for(handler.send(Error(str(error))), _CLOSE_TIMEOUT_S)
        except (OSError, asyncio.CancelledError):
            pass  # The client has disconnected, or the server is stopping.
        finally:
            self._client_count -= 1
            writer.close()


class _LimitedReader:
    """Rejects an oversized event from its declared length, before buffering it."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self.readline = reader, reader.readline

    async def readexactly(self, byte_count: int) -> bytes:
        if byte_count > MAX_EVENT_BYTES:
            raise AudioError(
                f"An event has {byte_count:,} bytes, and the limit is {MAX_EVENT_BYTES:,}. "
                "Send smaller chunks."
            )
        return await self._reader.readexactly(byte_count)


class _ClientHandler:
    """The state of one connection. Each `audio-start` begins a new stream."""

    def __init__(
        self, server: WakeWordServer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._server, self._reader, self._writer = server, reader, writer
        self._request, self._thresholds = Detect(), server.thresholds
        self._streams: StreamGroup | None = None
        self._converter = SampleConverter()
        self._has_detection, self._timestamp = False, cast(int | None, None)

    async def run_until_disconnected(self) -> None:
        try:
            while event := await async_read_event(self._reader):
                await self._handle_event(event)
                await asyncio.sleep(0)  # Reading buffered events would never yield to others.
        except (AttributeError, KeyError, msgspec.ValidationError) as error:
            raise AudioError(f"Invalid Wyoming event ({error}). Check the client.") from error

    async def send(self, message: Eventable) -> None:
        await async_write_event(message.event(), self._writer)

    async def _handle_event(self, event: Event) -> None:
        if AudioChunk.is_type(event.type):
            await self._handle_chunk(event)
        elif AudioStart.is_type(event.type):
            self._streams, self._has_detection = None, False
        elif AudioStop.is_type(event.type):
            if self._streams:
                await self._send_detections(self._streams.finish()[1])
            if not self._has_detection:
                await self.send(NotDetected(self._request.context))
            self._streams, self._has_detection = None, False
        elif Detect.is_type(event.type):
            self._select_labels(Detect.from_event(event))
        elif Describe.is_type(event.type):
            await self.send(self._server.info)
        elif Ping.is_type(event.type):
            await self.send(Pong(Ping.from_event(event).text))

    def _select_labels(self, request: Detect) -> None:
        names = msgspec.convert(request.names or [], list[str])
        labels = resolve_labels(names, self._server.labels) or self._server.labels
        self._request, self._thresholds = request, replace(self._server.thresholds, only=labels)
        if self._streams:
            self._streams.set_thresholds(self._thresholds)

    async def _handle_chunk(self, event: Event) -> None:
        audio_format = msgspec.convert(event.data, _AudioFormat)
        if self._streams is None:
            self._streams = self._create_streams(audio_format.rate)
            self._converter = SampleConverter()
        if audio_format.rate != self._streams.rate_hz:
            raise AudioError(
                f"The rate changed from {self._streams.rate_hz} to {audio_format.rate} Hz. "
                "Send audio-start first."
            )
        self._timestamp = event.data.get("timestamp")
        samples = self._converter(_decode_pcm(event.payload or b"", audio_format))
        await self._send_detections(self._streams.feed(samples)[1])

    def _create_streams(self, rate_hz: int) -> StreamGroup:
        runners = [
            ModelRunner(
                model.card,
                model.engine.create_stepper(),
                thresholds=self._thresholds,
                top_k=DEFAULT_TOP_K,
                find_example=find_applied_example,
            )
            for model in self._server.models
        ]
        streams = StreamGroup(runners, EventTracker(), rate_hz=rate_hz)
        streams.set_thresholds(self._thresholds)
        return streams

    async def _send_detections(self, changes: EventChanges) -> None:
        for event in changes.events:
            self._has_detection = True
            timestamp = round(event.at_s * 1000) if self._timestamp is None else self._timestamp
            await self.send(Detection(event.label, timestamp, context=self._request.context))


def _decode_pcm(payload: bytes, audio_format: _AudioFormat) -> Samples:
    """Return (frames, channels), scaled here because the protocol fixes the range of int32."""
    if len(payload) % (frame_bytes := audio_format.width * audio_format.channels):
        raise AudioError(
            f"A chunk has {len(payload)} bytes. Send whole frames of {frame_bytes} bytes."
        )
    frames = np.frombuffer(payload, f"<i{audio_format.width}").reshape(-1, audio_format.channels)
    samples: Samples = frames.astype(np.float32) / 2 ** (8 * audio_format.width - 1)
    return samples


def _create_info(labels: Sequence[str]) -> Info:
    attribution, version = Attribution("livecls", ""), livecls.__version__
    models = [
        WakeModel(label, attribution, True, label, version, ["en"], label) for label in labels
    ]
    return Info(wake=[WakeProgram("livecls", attribution, True, livecls.__doc__, version, models)])
