"""An incrementally refreshed index of the clips that livecls owns under one directory."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from livecls.outputs.clip_names import CLIP_NAME, has_clip_name, is_unmodified_clip

_MTIME_RESOLUTION_NS = 2 * 10**9  # FAT's, the coarsest in use.
# An edit in place does not change the directory's mtime, so only a full scan finds it.
_FULL_SCAN_INTERVAL_S = 600.0


class IndexedClip(NamedTuple):
    """A clip's metadata. The field order sorts oldest first. `size` is in bytes."""

    mtime_ns: int
    event_time: str
    event_id: int
    path: str
    size: int


@dataclass
class _Listing:
    mtime_ns: int | None = None  # None if a later change could leave the directory's mtime equal.
    clips: dict[str, IndexedClip | None] = field(default_factory=dict)  # None: not owned.


class ClipIndex:
    """Caches the listing of each label directory under `root`, keyed by its mtime."""

    def __init__(self, root: Path) -> None:
        self._root, self._full_scan_time_s = root, 0.0
        self._listings: dict[Path, _Listing] = {}

    def list_clips(self) -> list[IndexedClip]:
        """Return all owned clips, rescanning only changed directories and inspecting new files."""
        if time.monotonic() >= self._full_scan_time_s:
            self._listings, self._full_scan_time_s = {}, time.monotonic() + _FULL_SCAN_INTERVAL_S
        previous_listings, self._listings = self._listings, {}
        for directory in self._root.iterdir():
            with suppress(OSError):  # Not a directory, unreadable, or deleted just now.
                listing = previous_listings.get(directory) or _Listing()
                _refresh_listing(directory, listing)
                self._listings[directory] = listing
        return [
            clip for listing in self._listings.values() for clip in listing.clips.values() if clip
        ]

    def disown_clip(self, path: Path) -> None:
        """Exclude the modified clip at `path` from the size total and from eviction."""
        self._listings[path.parent].clips[path.name] = None


def mark_verified(path: Path) -> None:
    """Round the mtime down, so that a scan can skip reading a clip that nothing has written since.

    This affects only the size total. A clip's content is always verified before it is deleted.
    """
    with suppress(OSError):
        metadata = path.stat()
        mtime_ns = metadata.st_mtime_ns - metadata.st_mtime_ns % _MTIME_RESOLUTION_NS
        os.utime(path, ns=(metadata.st_atime_ns, mtime_ns))


def _refresh_listing(directory: Path, listing: _Listing) -> None:
    now_ns, mtime_ns = time.time_ns(), directory.stat().st_mtime_ns
    if mtime_ns == listing.mtime_ns:
        return
    names = set(os.listdir(directory))  # noqa: PTH208 (a Path for each entry is much slower)
    for name in listing.clips.keys() - names:
        del listing.clips[name]
    for name in names - listing.clips.keys():
        listing.clips[name] = _inspect_clip(directory / name)
    listing.mtime_ns = mtime_ns if now_ns - mtime_ns > _MTIME_RESOLUTION_NS else None


def _inspect_clip(path: Path) -> IndexedClip | None:
    if not (match := CLIP_NAME.fullmatch(path.name)) or not has_clip_name(path):
        return None
    with suppress(OSError):
        if path.stat().st_mtime_ns % _MTIME_RESOLUTION_NS:
            if not is_unmodified_clip(path):
                return None
            mark_verified(path)
        metadata = path.stat()
        return IndexedClip(
            metadata.st_mtime_ns, match["time"], int(match["id"]), str(path), metadata.st_size
        )
    return None
