"""Reading an audio file's tags, and the WAV chunks that FFmpeg does not expose."""

import os
import struct
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import av

_MAX_CHUNK_COUNT, _MAX_CHUNK_BYTES = 256, 2**20
_RF64_SIZE_PLACEHOLDER = 0xFFFFFFFF
# A local playlist can reference a URL, so FFmpeg's network protocols are disabled.
_OPEN_OPTIONS = {"protocol_whitelist": "file", "max_probe_packets": "1"}


def read_tags(path: Path) -> dict[str, str]:
    """Return the container's and the audio tracks' tags by lowercase name, or {} on an error."""
    with (
        suppress(av.FFmpegError),
        warnings.catch_warnings(action="ignore", category=av.UnusedOptionWarning),
        av.open(f"file:{path}", container_options=_OPEN_OPTIONS) as container,
    ):
        tag_sets = [*(stream.metadata for stream in container.streams.audio), container.metadata]
        return {name.lower(): value for tags in tag_sets for name, value in tags.items()}
    return {}


def read_wav_chunks(path: Path, chunk_ids: Collection[bytes]) -> dict[bytes, bytes]:
    """Return the content of each of `chunk_ids` that a RIFF or RF64 file has, by chunk id."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        magic, rf64_size = file.read(12), 0
        if magic[:4] not in (b"RIFF", b"RF64", b"BW64") or magic[8:] != b"WAVE":
            return chunks
        file_size = os.fstat(file.fileno()).st_size
        for _ in range(_MAX_CHUNK_COUNT):
            if len(header := file.read(8)) < 8:
                break
            (chunk_id, size), offset = struct.unpack("<4sI", header), file.tell()
            if chunk_id in chunk_ids:
                chunks[chunk_id] = file.read(min(size, _MAX_CHUNK_BYTES))
            elif chunk_id == b"ds64":
                rf64_size = int.from_bytes(file.read(16)[8:], "little")
            elif chunk_id == b"data" and size == _RF64_SIZE_PLACEHOLDER:
                size = rf64_size or size
            file.seek(min(offset + size + size % 2, file_size))
    return chunks
