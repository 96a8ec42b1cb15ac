"""Tracking the files that a log's path has referred to, across renames and deletions."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from livecls.files import resolve_path
from livecls.problem_reporting import WarningHandler

_MAX_ROTATED_FILES = 4
_MAX_PATH_BYTES = 1024


class RotationTracker:
    """Holds a descriptor for each file, which prevents inode reuse and follows a rename.

    Closing a descriptor releases the process's POSIX locks on that file, so `track_file` and
    `close` must not be called during a transaction.
    """

    def __init__(self) -> None:
        self._descriptors: list[int] = []  # The current file is last.

    def track_file(self, path: Path) -> bool:
        """Make `path` the current file. Return whether it is a different file than before."""
        if self._descriptors and os.path.samestat(path.stat(), os.fstat(self._descriptors[-1])):
            return False
        self._descriptors.append(os.open(path, os.O_RDONLY))
        if len(self._descriptors) > _MAX_ROTATED_FILES + 1:
            os.close(self._descriptors.pop(0))
        return True

    def release_deleted_files(self) -> None:
        """Close the descriptors of deleted files, which would keep their disk space allocated."""
        for descriptor in self._descriptors[:]:
            with suppress(OSError):  # ESTALE on NFS, which means that the file was deleted.
                if os.fstat(descriptor).st_nlink:
                    continue
            self._descriptors.remove(descriptor)
            os.close(descriptor)

    def iterate_rotated_paths(self) -> Iterator[Path]:
        """Yield the current paths of previously tracked files, newest first."""
        for descriptor in reversed(self._descriptors[:-1]):
            with suppress(OSError):
                yield _get_descriptor_path(descriptor)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def preserve_orphaned_journals(path: Path, warn: WarningHandler) -> None:
    """Rename any journal whose database is no longer at `path`.

    SQLite deletes a journal when it creates a database, though a moved log may still need it.
    """
    if path.exists():
        return
    for suffix in ("-journal", "-wal"):
        journal_path = Path(f"{resolve_path(path)}{suffix}")
        if journal_path.is_file() and journal_path.stat().st_size:
            backup_path = journal_path.rename(f"{journal_path}.{time.time_ns()}")
            warn(
                f"{journal_path} belongs to a log that was moved or deleted, and is now "
                f"{backup_path}. To recover it, rename it to that log's path plus {suffix}."
            )


def _get_descriptor_path(descriptor: int) -> Path:
    """Return the file's current path. Windows needs no branch: it cannot rename an open file."""
    if sys.platform == "darwin":
        import fcntl

        buffer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MAX_PATH_BYTES))
        return Path(os.fsdecode(buffer.partition(b"\0")[0]))
    else:
        return Path(f"/proc/self/fd/{descriptor}").readlink()
