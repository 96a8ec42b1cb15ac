"""Atomic file replacement, inter-process path locks and owner-only permissions."""

import errno
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

LOCK_TIMEOUT_S = 30.0
_LOCK_POLL_INTERVAL_S = 0.005


def resolve_path(path: Path) -> Path:
    """Resolve `path`. Unlike `Path.resolve` on Python 3.12, a symlink loop does not raise."""
    return Path(os.path.realpath(path))


@contextmanager
def lock_path(path: Path, *, timeout_s: float = LOCK_TIMEOUT_S) -> Iterator[None]:
    """Hold a reentrant, exclusive lock on the name `path`, or raise `TimeoutError`.

    The lock is on a sibling file, so it stays valid when `path` is renamed or replaced. The kernel
    releases it if the process is killed.
    """
    import filelock  # Imported lazily: only file outputs need it.

    path = resolve_path(path)
    lock_file = path.with_name(f".{path.name}.lock")
    lock = filelock.FileLock(lock_file, is_singleton=True)
    try:
        lock.acquire(timeout_s, _LOCK_POLL_INTERVAL_S)
    except filelock.Timeout:
        raise TimeoutError(errno.ETIMEDOUT, "locked by another process", str(path)) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Safe while the lock is held: filelock retries if it has locked an unlinked inode.
            with suppress(OSError):
                lock_file.unlink()
        lock.release()


@contextmanager
def replace_atomically(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Atomically replace `path`, or its symlink target. Concurrent writers are serialized."""
    path = resolve_path(path)
    temporary_path = path.with_name(f".{path.name}.partial")
    with (
        lock_path(path, timeout_s=math.inf),
        open_atomic_writer(path, temporary_path, private=private) as file,
    ):
        yield file


@contextmanager
def open_atomic_writer(path: Path, temporary_path: Path, *, private: bool) -> Iterator[BinaryIO]:
    """Write `temporary_path`, then rename it to `path`. The caller holds a lock that covers both.

    `temporary_path` is a fixed name, so a retry reclaims the file that a killed process left.
    """
    temporary_path.unlink(missing_ok=True)
    try:
        with open(temporary_path, "xb", opener=open_private if private else None) as file:
            if not private:
                with suppress(OSError):  # `path` is new, or the file system has no permissions.
                    temporary_path.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power failure could leave `path` empty.
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for `open` that creates `path` with mode 0o600."""
    return os.open(path, flags, 0o600)


def create_private_directory(path: Path) -> None:
    """Create `path` and its parents with mode 0o700. Existing directories keep their mode."""
    for directory in (*reversed(path.parents), path):
        if not directory.is_dir():
            directory.mkdir(0o700, exist_ok=True)
