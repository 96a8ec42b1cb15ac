"""Building containers, and decoding them from a file, a pipe or a loopback server."""

import os
import struct
import threading
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from helpers import RATE_HZ

import livecls
from livecls.audio.decode import Decoder
from livecls.errors import DamagedAudioError

TRANSPORTS = ["file", "pipe", "http", "chunked"]


def generate_tone(duration_s, frequency_hz=440):
    times_s = np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    return (0.3 * np.sin(2 * np.pi * frequency_hz * times_s)).astype(np.float32)


def encode_wav(samples, *, dtype="<i2", data_size=None, trailer=b"", rate_hz=RATE_HZ):
    """Return a WAV file of `samples`, (frames,) or (frames, channels). A ">" `dtype` gives RIFX."""
    byte_order, is_float, sample_size = dtype[0], dtype[1] == "f", int(dtype[2])
    channel_count = samples.shape[1] if samples.ndim == 2 else 1
    data = (samples * (1 if is_float else 2 ** (8 * sample_size - 1))).astype(dtype).tobytes()
    frame_size = channel_count * sample_size
    fields = 3 if is_float else 1, channel_count, rate_hz, rate_hz * frame_size, frame_size
    body = b"WAVEfmt " + struct.pack(f"{byte_order}IHHIIHH", 16, *fields, 8 * sample_size)
    body += b"data" + struct.pack(f"{byte_order}I", len(data) if data_size is None else data_size)
    body += data + trailer
    magic = b"RIFF" if byte_order == "<" else b"RIFX"
    return magic + struct.pack(f"{byte_order}I", len(body)) + body


def write_tracks(path, tracks, *, codec="pcm_s16le", default_index=0, video_s=0, options=None):
    """Write a container. Each of `tracks` is a list of (start_s, samples)."""
    with av.open(str(path), "w", options=options) as container:
        streams = [container.add_stream(codec, rate=RATE_HZ, layout="mono") for _ in tracks]
        streams[default_index].disposition = av.stream.Disposition.default
        packets = []
        if video_s:
            video = container.add_stream("mpeg4", rate=5, width=32, height=32)
            for index in range(5 * video_s):
                frame = av.VideoFrame(32, 32, "yuv420p")
                frame.pts = index
                packets += video.encode(frame)
            packets += video.encode(None)
        for stream, parts in zip(streams, tracks, strict=True):
            for start_s, samples in parts:
                for offset in range(0, len(samples), 1024):
                    plane = samples[None, offset : offset + 1024]
                    frame = av.AudioFrame.from_ndarray(plane, "fltp", "mono")
                    frame.sample_rate, frame.time_base = RATE_HZ, Fraction(1, RATE_HZ)
                    frame.pts = round(start_s * RATE_HZ) + offset
                    packets += stream.encode(frame)
            packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


@contextmanager
def serve_directory(directory, *, framing="length", tls_context=None):
    """Yield the URL of a server whose `framing` is "length", "chunked" or "close"."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if not (path := directory / self.path[1:]).is_file():
                self.send_error(404)
                return
            content = path.read_bytes()
            self.send_response(200)
            self.send_header("Connection", "close")
            if framing == "length":
                self.send_header("Content-Length", len(content))
            elif framing == "chunked":
                self.send_header("Transfer-Encoding", "chunked")
                content = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def open_transport(path, transport):
    """Yield a `Decoder` source that delivers the file at `path`."""
    if transport == "file":
        yield path
    elif transport == "pipe":
        read_descriptor, write_descriptor = os.pipe()

        def write_content():
            with suppress(OSError), os.fdopen(write_descriptor, "wb") as pipe:
                pipe.write(path.read_bytes())

        threading.Thread(target=write_content, daemon=True).start()
        yield read_descriptor
    else:
        framing = "chunked" if transport == "chunked" else "length"
        with serve_directory(path.parent, framing=framing) as url:
            yield f"{url}/{path.name}"


def collect_events(model, path):
    with livecls.listen(model, input=path) as listener:
        return list(listener)


def decode_file(path, transport="file"):
    """Return the samples, and the DamagedAudioError that followed them or None."""
    blocks, damage = [np.zeros(0, np.float32)], None
    with open_transport(path, transport) as source, closing(Decoder(source)) as decoder:
        try:
            for samples in decoder.read_samples():
                blocks.append(samples)
        except DamagedAudioError as error:
            damage = error
    return np.concatenate(blocks), damage
