"""A command's output file, validated at startup and again under a lock when it is written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from livecls.errors import ModelError, SettingsError
from livecls.file_kinds import FileKind, detect_file_kind, is_database_sidecar
from livecls.files import lock_path, replace_atomically, resolve_path


class OutputFile:
    """Refuses to overwrite another file type, one of `other_paths` or a concurrent write."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        kind: FileKind,
        *,
        flag: str,
        overwrite: bool,
        other_paths: Iterable[str | os.PathLike[str] | None] = (),
    ) -> None:
        """`other_paths` are the command's inputs and other outputs. Messages name `flag`."""
        self.path, self._kind, self._flag = Path(path), kind, flag
        self._error_type = ModelError if kind is FileKind.MODEL else SettingsError
        self._version = self._get_version()
        if os.fspath(path).endswith(("/", os.sep)):
            raise self._create_error("names a directory, not a file")
        self.check_kind()
        if any(is_same_file(self.path, Path(other)) for other in other_paths if other):
            raise self._create_error("is also an input or another output of this command")
        if self._version and not overwrite:
            raise self._error_type(f"{self.path} exists. Give another {flag}, or --overwrite.")
        directory = next(parent for parent in resolve_path(self.path).parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise self._error_type(f"{directory} cannot be written to. Give another {flag}.")

    def check_kind(self) -> None:
        """Raise if `path` is an SQLite sidecar name or a non-empty file of another type."""
        if is_database_sidecar(resolve_path(self.path)):
            raise self._create_error("is reserved for the journal of an SQLite database")
        if self.path.exists():
            actual_kind = detect_file_kind(self.path)
            if actual_kind not in (self._kind, FileKind.EMPTY):
                raise self._create_error(
                    f"is {actual_kind.value}, and only {self._kind.value} can be replaced"
                )

    def has_changed(self) -> bool:
        """Whether another writer has created or modified the file since it was validated."""
        return self._get_version() not in (None, self._version)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other writers, for a read-modify-write sequence."""
        resolve_path(self.path).parent.mkdir(parents=True, exist_ok=True)
        with lock_path(self.path):
            yield

    @contextmanager
    def open_writer(self, *, private: bool = False, merged: bool = False) -> Iterator[BinaryIO]:
        """`merged` means that the caller holds the lock and has merged the current content."""
        with self.acquire_lock():
            if self.has_changed() and not merged:
                raise self._create_error("was written by another process while this command ran")
            with replace_atomically(self.path, private=private) as file:
                yield file
            self._version = self._get_version()

    def _get_version(self) -> tuple[int, int, int] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            metadata = self.path.stat()
            return metadata.st_ino, metadata.st_mtime_ns, metadata.st_size
        return None

    def _create_error(self, cause: str) -> ModelError | SettingsError:
        return self._error_type(f"{self.path} {cause}. Give another {self._flag}.")


def is_same_file(first: Path, second: Path) -> bool:
    """Follows symlinks and hard links. Neither path needs to exist."""
    with suppress(OSError):
        return first.samefile(second)
    return resolve_path(first) == resolve_path(second)
