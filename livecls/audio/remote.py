"""FFmpeg's options for a URL, and the body of an HTTP response."""

import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from av.container import InputContainer

from livecls.audio.byte_stream import CHUNK_BYTES, ByteStream

SCHEMES = ("http", "https", "rtsp", "rtsps")
CONNECT_TIMEOUT_S, READ_TIMEOUT_S = 10.0, 4.0
TIMEOUTS_S = CONNECT_TIMEOUT_S, READ_TIMEOUT_S
# Interpreter exit waits for network threads: an FFmpeg callback after it would crash.
EXIT_TIMEOUT_S = CONNECT_TIMEOUT_S + 1
# Some cameras declare the largest size that they can represent for an endless stream.
MAX_FINITE_BYTES = 2 * 10**9
_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,crypto",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "audio",
    "tls_verify": "1",
}


@contextmanager
def create_network_options() -> Iterator[dict[str, str]]:
    """Yield options that trust the certificates that Python's `ssl` module trusts.

    FFmpeg takes one bundle file, so a certificate directory is copied into a temporary one.
    """
    defaults = ssl.get_default_verify_paths()
    if defaults.cafile and defaults.openssl_capath_env not in os.environ:
        yield _OPTIONS | {"ca_file": defaults.cafile}
        return
    paths = [Path(defaults.cafile)] if defaults.cafile else []
    if defaults.capath:
        paths += Path(defaults.capath).glob("????????.[0-9]*")  # OpenSSL's hashed names.
    certificates = []
    for path in paths:
        with suppress(OSError):
            certificates.append(path.read_bytes())
    if not certificates:
        yield _OPTIONS
        return
    with TemporaryDirectory(prefix="livecls-") as directory:
        (bundle_path := Path(directory, "bundle.pem")).write_bytes(b"\n".join(certificates))
        yield _OPTIONS | {"ca_file": str(bundle_path)}


@contextmanager
def open_http_body(url: str) -> Iterator[ByteStream]:
    """Yield the response's bytes, which FFmpeg's `data` demuxer passes through unchanged."""
    with create_network_options() as options:
        options = options | {"probesize": "32", "raw_packet_size": str(CHUNK_BYTES)}
        container = av.open(url, "r", "data", container_options=options, timeout=TIMEOUTS_S)
    with container:
        size = max(container.size or 0, 0) or None
        yield ByteStream(_read_packets(container, size), size)


def _read_packets(container: InputContainer, size: int | None) -> Iterator[bytes]:
    try:
        yield from map(bytes, container.demux())
    except av.FFmpegError as error:
        # Without a length, closing the connection ends the body. FFmpeg reports that as EIO.
        if size or error.errno != errno.EIO:
            raise
