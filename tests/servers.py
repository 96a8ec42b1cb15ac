"""Real servers on loopback, which a test can stop and start again."""

import itertools
import queue
import re
import shutil
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from getpass import getuser

import pytest
from fakes import wait_until
from helpers import RATE_HZ, convert_to_int16, generate_noise_floor
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from livecls.audio.wav import encode_pcm_wav

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
requires_broker = pytest.mark.skipif(not MOSQUITTO, reason="no mosquitto")
requires_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl")
STREAMING_WAV_HEADER = (
    encode_pcm_wav(convert_to_int16(generate_noise_floor(0)), RATE_HZ)[:40] + b"\xff\xff\xff\xff"
)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def create_certificate(directory):
    """Write a self-signed certificate for loopback. Return its path and its key's path."""
    paths = directory / "certificate.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext"
    subject_alt_names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
    command = [*request.split(), subject_alt_names, "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


class Mosquitto:
    """A broker with an anonymous listener on `port`, and a client that records all `messages`.

    `config_lines` may configure an additional listener.
    """

    def __init__(self, directory, *config_lines):
        self.port, self.messages, self._config_path = (
            find_free_port(),
            [],
            directory / "mosquitto.conf",
        )
        self.url = f"mqtt://127.0.0.1:{self.port}"
        global_settings = f"user {getuser()}", "persistence false", "per_listener_settings true"
        anonymous_listener = f"listener {self.port} 127.0.0.1", "allow_anonymous true"
        self._config_path.write_text(
            "\n".join((*global_settings, *config_lines, *anonymous_listener, ""))
        )

    def __enter__(self):
        self._process = subprocess.Popen(
            [MOSQUITTO, "-c", self._config_path], stderr=subprocess.DEVNULL
        )
        self.client, subscribed = Client(CallbackAPIVersion.VERSION2), threading.Event()
        self.client.on_message = lambda _, __, message: self.messages.append(
            (message.topic, message.payload.decode())
        )
        self.client.on_subscribe = lambda *_: subscribed.set()
        wait_until(self._try_connect)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        assert subscribed.wait(30)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self.client.disconnect()

    def get_payloads(self, topic):
        return [payload for message_topic, payload in self.messages if message_topic == topic]

    def _try_connect(self):
        with suppress(OSError):
            return not self.client.connect("127.0.0.1", self.port)


class AudioStreamServer:
    """Streams the sample arrays given to `put` over HTTP or RTSP. None closes the connection."""

    def __init__(self, scheme="http", tls_context=None):
        self._scheme, self._tls_context, self._port = scheme, tls_context, find_free_port()
        self.url, self.requests = f"{scheme}://127.0.0.1:{self._port}/live", []
        self._blocks = queue.Queue()

    def __enter__(self):
        self._socket = socket.create_server(("127.0.0.1", self._port))
        threading.Thread(target=self._accept_connections, args=[self._socket], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self.put(None)

    def put(self, *blocks):
        for block in blocks:
            self._blocks.put(block)

    def _accept_connections(self, server_socket):
        with suppress(OSError):
            while connection := server_socket.accept()[0]:
                with suppress(OSError), connection:
                    self._stream_audio(
                        self._tls_context.wrap_socket(connection, True)
                        if self._tls_context
                        else connection
                    )

    def _stream_audio(self, connection):
        with connection:
            if self._scheme == "rtsp":
                while not self._handle_rtsp_request(connection):
                    pass
            else:
                self.requests.append(connection.recv(65536).decode())
                connection.sendall(
                    b"HTTP/1.0 200 OK\r\nContent-Type: audio/wav\r\n\r\n" + STREAMING_WAV_HEADER
                )
            sequence_numbers = itertools.count()
            while (samples := self._blocks.get()) is not None:
                pcm = convert_to_int16(samples)
                connection.sendall(
                    b"".join(_encode_rtp_packets(pcm, sequence_numbers))
                    if self._scheme == "rtsp"
                    else pcm
                )

    def _handle_rtsp_request(self, connection):
        """Respond to one request. Return whether it was PLAY."""
        request, body, headers = connection.recv(65536).decode(), "", ""
        if not request:
            raise OSError
        if request.startswith("DESCRIBE"):
            body = f"v=0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/{RATE_HZ}/1\r\na=control:a\r\n"
            headers = f"Content-Type: application/sdp\r\nContent-Length: {len(body)}\r\n"
        elif request.startswith("SETUP"):
            headers = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        cseq = re.search(r"CSeq: (\d+)", request)[1]
        connection.sendall(f"RTSP/1.0 200 OK\r\nCSeq: {cseq}\r\n{headers}\r\n{body}".encode())
        return request.startswith("PLAY")


def _encode_rtp_packets(pcm, sequence_numbers):
    for offset in range(0, len(pcm), 320):
        sequence_number = next(sequence_numbers)
        packet = struct.pack(">BBHII", 0x80, 96, sequence_number % 65536, sequence_number * 320, 1)
        packet += pcm[offset : offset + 320].astype(">i2").tobytes()
        yield struct.pack(">cBH", b"$", 0, len(packet)) + packet
