"""Clip file names, which record ownership: TIME_ID_CONTENTCRC_NAMECRC.wav.

NAMECRC covers the directory name, the rest of the file name and the size, so one `stat` call
detects a renamed or moved clip. CONTENTCRC detects an edit that keeps the size.
"""

import os
import re
import zlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from livecls.labels import casefold_label

CLIP_NAME = re.compile(
    r"(?P<time>[\d-]+_[\d-]+)_(?P<id>\d+)_(?P<content_crc>[0-9a-f]{8})_[0-9a-f]{8}\.wav", re.ASCII
)


def build_clip_path(directory: Path, event_time: datetime, event_id: int, content: bytes) -> Path:
    """Return the path in `directory` for a clip whose WAV bytes are `content`."""
    stem = f"{event_time:%Y-%m-%d_%H-%M-%S}_{event_id}_{zlib.crc32(content):08x}"
    return directory / _append_name_crc(directory.name, stem, len(content))


def has_clip_name(path: Path) -> bool:
    """Whether livecls wrote a clip of this size at `path`. Its content may have been edited."""
    with suppress(OSError, ValueError):
        stem = path.name.rpartition("_")[0]
        return path.name == _append_name_crc(path.parent.name, stem, path.lstat().st_size)
    return False


def is_unmodified_clip(path: Path) -> bool:
    """Whether both checksums in the name of `path` match. This reads the whole file."""
    if (match := CLIP_NAME.fullmatch(path.name)) and has_clip_name(path):
        with suppress(OSError):
            return zlib.crc32(path.read_bytes()) == int(match["content_crc"], 16)
    return False


def _append_name_crc(directory_name: str, stem: str, size: int) -> str:
    checksum = zlib.crc32(os.fsencode(f"{casefold_label(directory_name)}/{stem}/{size}"))
    return f"{stem}_{checksum:08x}.wav"
