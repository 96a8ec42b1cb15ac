"""Splitting a file, pipe or URL into the parts that one FFmpeg demuxer can read to the end.

Most inputs are one segment. Chained Ogg and concatenated WAV have one for each link.
"""

import re
import struct
from collections.abc import Generator, Iterator
from functools import partial
from io import FileIO
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from livecls.audio.byte_stream import CHUNK_BYTES, ByteStream
from livecls.audio.wav import WavHeader, is_placeholder_size, peek_wav_header, read_wav
from livecls.errors import AudioError

MAX_SPOOL_BYTES = 2**32
_MAX_SPOOL_MEMORY_BYTES = 2**26
_MAX_MP4_LOOKAHEAD_BYTES = 2**20
_OGG_HEADER_BYTES = 27
_OGG_FIRST_PAGE = b"OggS\x00\x02"
_PLAYLIST_PREFIX = re.compile(rb"(\xef\xbb\xbf)?\s*(#EXTM3U|<\?xml|<MPD|v=0)")
# A local playlist can reference a URL, so FFmpeg's network protocols are disabled for files.
_FILE_OPTIONS = {"protocol_whitelist": "file"}
_STREAM_OPTIONS = {"protocol_whitelist": "none"}
_PIPE_OPTIONS = {"probesize": "32", "analyzeduration": "1", "max_size": "2048"}
_URL_OPTIONS = {"analyzeduration": "500000", "max_size": "4096"}


class Segment(NamedTuple):
    """The arguments of one `av.open` call, and what is known before it."""

    file: str | ByteStream | IO[bytes]
    options: dict[str, str]
    demuxer: str | None = None
    is_finite: bool = False
    duration_s: float = 0.0


def open_segments(
    source: Path | int | str, raw_rate_hz: int | None
) -> Generator[Segment, None, None]:
    """Yield the segments of a path, file descriptor or URL. Consume each before the next."""
    if isinstance(source, str):
        yield from _open_url(source, raw_rate_hz)
        return
    with FileIO(source) as file:
        stream = ByteStream(iter(partial(file.read, CHUNK_BYTES), b""))
        if not (isinstance(source, Path) and source.is_file()):
            yield from _split_stream(stream, _PIPE_OPTIONS, raw_rate_hz)
            return
        stream.size = source.stat().st_size
        if raw_rate_hz or peek_wav_header(stream) or stream.peek(4) in (b"OggS", b"RIFX"):
            # Large packets make a long WAV file quick to read, but the first one slow to probe.
            packet_size = min(max(stream.size // 200, 4096), CHUNK_BYTES)
            yield from _split_stream(stream, {"max_size": str(packet_size)}, raw_rate_hz)
        else:
            yield Segment(f"file:{source}", _FILE_OPTIONS, is_finite=True)


def _open_url(url: str, raw_rate_hz: int | None) -> Iterator[Segment]:
    from livecls.audio.remote import MAX_FINITE_BYTES, create_network_options, open_http_body

    size = 0
    if url.startswith("http"):
        with open_http_body(url) as stream:
            size = stream.size or 0
            if size >= MAX_FINITE_BYTES:
                stream.size = None
            needs_range_requests = size > MAX_SPOOL_BYTES and _requires_seeking(stream)
            if not (needs_range_requests or _PLAYLIST_PREFIX.match(stream.peek(12))):
                yield from _split_stream(stream, _URL_OPTIONS, raw_rate_hz)
                return
    with create_network_options() as options:
        yield Segment(url, options | _URL_OPTIONS, is_finite=size > MAX_SPOOL_BYTES)


def _split_stream(
    stream: ByteStream, options: dict[str, str], raw_rate_hz: int | None
) -> Iterator[Segment]:
    segment = Segment(stream, _STREAM_OPTIONS | options, is_finite=stream.size is not None)
    if raw_rate_hz:
        yield segment._replace(
            options=segment.options | {"sample_rate": str(raw_rate_hz)},
            demuxer="s16le",
            duration_s=(stream.size or 0) / (2 * raw_rate_hz),
        )
    elif peek_wav_header(stream):
        while header := peek_wav_header(stream):
            yield _create_wav_segment(stream, header, segment)
    elif stream.peek(4) == b"RIFX":
        raise AudioError("its RIFX header is invalid. Convert it first: sox FILE out.wav")
    elif stream.peek(4) == b"OggS":
        while stream.peek(1):
            yield segment._replace(file=ByteStream(_read_ogg_link(stream)))
    elif _requires_seeking(stream):
        with SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
            _copy_stream(stream, spool)
            yield Segment(spool, _STREAM_OPTIONS, is_finite=True)
    else:
        stream.raise_error()
        yield segment
    stream.raise_error()


def _create_wav_segment(stream: ByteStream, header: WavHeader, segment: Segment) -> Segment:
    demuxer, options = header.get_demuxer()
    if demuxer is None:
        raise AudioError("it is compressed RIFX. Convert it first: sox FILE out.wav")
    declared_size = 0 if is_placeholder_size(header.data_size) else header.data_size
    return Segment(
        ByteStream(read_wav(stream, header)),
        segment.options | options,
        demuxer,
        segment.is_finite or 0 < declared_size < 10**9,  # More may be a camera's placeholder.
        (stream.size or declared_size) / max(header.byte_rate, 1),
    )


def _read_ogg_link(stream: ByteStream) -> Iterator[bytes]:
    """Yield pages up to the next link, at which FFmpeg cannot change codec, rate or channels."""
    has_data_page = False
    while header := stream.peek(_OGG_HEADER_BYTES):
        if not header.startswith(b"OggS"):  # Resynchronize at the next possible page.
            yield stream.read_exactly(1 + len(header[1:].partition(b"O")[0]))
            continue
        is_first_page = header.startswith(_OGG_FIRST_PAGE)
        if is_first_page and has_data_page:
            return
        has_data_page = not is_first_page
        lacing_values = stream.peek(header[-1], _OGG_HEADER_BYTES)
        page_size = _OGG_HEADER_BYTES + len(lacing_values) + sum(lacing_values)
        if len(page := stream.read_exactly(page_size)) < page_size:
            stream.raise_error()
            raise EOFError("its last page is incomplete")
        yield page


def _requires_seeking(stream: ByteStream) -> bool:
    """Return whether the index may follow the audio, as in most MP4 files and in CAF."""
    if stream.peek(4) == b"caff":
        return stream.size is not None or stream.peek(4, 28) not in (b"lpcm", b"ulaw", b"alaw")
    offset = 0
    while offset < _MAX_MP4_LOOKAHEAD_BYTES and len(box_header := stream.peek(8, offset)) == 8:
        size, box_type = struct.unpack(">I4s", box_header)
        if box_type not in (b"ftyp", b"free", b"skip", b"wide", b"uuid") or size < 8:
            return bool(box_type == b"mdat")
        offset += size
    return offset > 0


def _copy_stream(stream: ByteStream, spool: IO[bytes]) -> None:
    for chunk in stream:
        if spool.tell() + len(chunk) > MAX_SPOOL_BYTES:
            raise AudioError(
                f"its index is at the end, and it exceeds {MAX_SPOOL_BYTES // 2**30} GiB. "
                "Save it as a file, and pass the path"
            )
        spool.write(chunk)
    stream.raise_error()
    spool.seek(0)
