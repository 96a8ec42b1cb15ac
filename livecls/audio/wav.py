"""WAV header parsing, extraction of the sample data, and 16-bit PCM encoding.

FFmpeg's demuxer either trusts a stale data size or, with `ignore_length`, decodes trailing tags as
audio. It does not report truncation, and it rejects RIFX or decodes it as little-endian.
"""

import io
import re
import struct
import wave
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livecls.audio.byte_stream import ByteStream

_MAX_HEADER_BYTES = 2**24
_MAX_TRAILING_CHUNK_BYTES = 2**26
_CHUNK_ID = re.compile(rb"[A-Za-z_][\w ]{3}")
_TRAILING_TAGS = (b"ID3\x02", b"ID3\x03", b"ID3\x04", b"TAG", b"APETAGEX")
# Some writers count the header in the data size.
_SIZE_TOLERANCE_BYTES = 256
_EXTENSIBLE_TAG = 0xFFFE
# By format tag and bytes per sample.
_RIFX_DEMUXERS = {(1, 1): "u8", (1, 2): "s16be", (1, 3): "s24be", (1, 4): "s32be"}
_RIFX_DEMUXERS |= {(3, 4): "f32be", (3, 8): "f64be", (6, 1): "alaw", (7, 1): "mulaw"}


class WavHeader(NamedTuple):
    """The fields of a RIFF, RIFX or RF64 header. `data_offset` and `data_size` are in bytes."""

    byte_order: str  # A `struct` prefix.
    format_chunk: bytes
    data_offset: int
    data_size: int

    @property
    def byte_rate(self) -> int:
        return int(struct.unpack_from(f"{self.byte_order}I", self.format_chunk, 8)[0])

    def get_demuxer(self) -> tuple[str | None, dict[str, str]]:
        """Return the demuxer's name (None for compressed RIFX) and its options."""
        if self.byte_order == "<":
            return "wav", {"ignore_length": "1"}
        tag, channel_count, rate_hz, _, frame_size = struct.unpack_from(">HHIIH", self.format_chunk)
        if tag == _EXTENSIBLE_TAG:  # Writers differ in the byte order of the subformat.
            tag = max(self.format_chunk[24:28], default=0)
        options = {"sample_rate": str(rate_hz), "ch_layout": f"{channel_count}C"}
        return _RIFX_DEMUXERS.get((tag, frame_size // max(channel_count, 1))), options


def is_placeholder_size(size: int) -> bool:
    """Whether `size` is what a writer that cannot seek declares: 0, or about 2 or 4 GiB."""
    return size == 0 or 0x7E000000 <= size <= 0x8000FFFF or 0xFFFF0000 <= size <= 0xFFFFFFFF


def peek_wav_header(stream: ByteStream) -> WavHeader | None:
    """Return None unless `stream` starts a WAV file with `fmt ` before `data`."""
    magic = stream.peek(12)
    if magic[:4] not in (b"RIFF", b"RIFX", b"RF64", b"BW64") or magic[8:] != b"WAVE":
        return None
    byte_order, offset = ">" if magic.startswith(b"RIFX") else "<", 12
    format_chunk, rf64_size = b"", None
    while offset < _MAX_HEADER_BYTES and len(chunk_header := stream.peek(8, offset)) == 8:
        chunk_id, size = struct.unpack(f"{byte_order}4sI", chunk_header)
        offset += 8
        if chunk_id == b"data":
            size = size if rf64_size is None else rf64_size
            has_format = len(format_chunk) >= 14
            return WavHeader(byte_order, format_chunk, offset, size) if has_format else None
        if chunk_id == b"fmt ":
            format_chunk = stream.peek(min(size, 28), offset)
        elif chunk_id == b"ds64":
            rf64_size = int.from_bytes(stream.peek(8, offset + 8), "little")
        offset += size + size % 2
    return None


def read_wav(stream: ByteStream, header: WavHeader) -> Iterator[bytes]:
    """Yield the demuxer's input: all the samples, and no trailing metadata.

    Raise EOFError if `stream` ends before the declared data size.
    """
    header_bytes = stream.read_exactly(header.data_offset)
    if header.byte_order == "<":
        yield header_bytes
    missing_size = header.data_size
    for chunk in stream.read_chunks(header.data_size):
        missing_size -= len(chunk)
        yield chunk
    if missing_size > _SIZE_TOLERANCE_BYTES and not is_placeholder_size(header.data_size):
        stream.raise_error()
        raise EOFError(f"{missing_size} of its {header.data_size} data bytes are missing")
    # The pad byte after an odd size is often omitted.
    for pad_size in range(header.data_size % 2 + 1):
        if _peek_trailer(stream, header, pad_size):
            stream.read_exactly(pad_size)
            yield from _read_trailing_data(stream, header)
            return
    yield from stream  # The header understates the data size.


def _peek_trailer(stream: ByteStream, header: WavHeader, offset: int) -> bool:
    """Return whether what starts at `offset` is anything other than more samples."""
    prefix = stream.peek(12, offset)
    return (
        len(prefix) < 8
        or prefix[8:] == b"WAVE"
        or prefix.startswith(_TRAILING_TAGS)
        or _parse_chunk_size(prefix, header) is not None
    )


def _parse_chunk_size(prefix: bytes, header: WavHeader) -> int | None:
    if len(prefix) < 8 or not _CHUNK_ID.match(prefix):
        return None
    size: int = struct.unpack_from(f"{header.byte_order}I", prefix, 4)[0]
    return size if size <= _MAX_TRAILING_CHUNK_BYTES or prefix.startswith(b"data") else None


def _read_trailing_data(stream: ByteStream, header: WavHeader) -> Iterator[bytes]:
    """Yield further data chunks and skip the others, up to any concatenated WAV file."""
    while (prefix := stream.peek(12))[8:] != b"WAVE":
        if (size := _parse_chunk_size(prefix, header)) is None:
            return
        stream.read_exactly(8)
        if prefix.startswith(b"data"):
            yield from stream.read_chunks(size)
        else:
            deque(stream.read_chunks(size), maxlen=0)
        if size % 2 and stream.peek(1) == b"\0":
            stream.read_exactly(1)


def encode_pcm_wav(pcm: NDArray[np.int16], rate_hz: int) -> bytes:
    """Return a mono 16-bit WAV file of `pcm`, shape (samples,)."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate_hz, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return content.getvalue()
