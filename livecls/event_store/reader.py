"""A read-only connection to an event log.

A reader's shared lock blocks a listener's commit. Every query is therefore fetched completely, and
no lock is held while the caller writes its output.
"""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from livecls.errors import LogError
from livecls.event_store.schema import create_log_error, get_error_code, open_existing_log
from livecls.file_kinds import SQLITE_SIGNATURE
from livecls.files import LOCK_TIMEOUT_S, lock_path, resolve_path

type Row = tuple[Any, ...]

_WAL_HEADER_OFFSET, _WAL_HEADER_VALUE = 18, b"\2"
_RETRY_INTERVAL_S = 0.01


class LogReader:
    """Runs read-only queries on the log at `path`, recovering it first after a crash."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise LogError(f"Log file {path} does not exist. Create one with `livecls --log FILE`.")
        self._path = path
        try:
            with ExitStack() as self._resources:
                self._connection = self._open_connection()
                self._resources.callback(self._connection.close)
                self._connection.execute("PRAGMA mmap_size = 1000000000")
                self._resources = self._resources.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise create_log_error(path, error) from error

    def close(self) -> None:
        self._resources.close()

    def fetch_rows(self, sql: str, *values: object) -> list[Row]:
        """Return all rows of `sql`, with `values` bound. Retry while a hot journal blocks it."""
        deadline_s = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            try:
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.OperationalError as error:
                # A writer was killed, or the log was renamed and this is its successor's journal.
                if not _is_hot_journal_error(error) or time.monotonic() > deadline_s:
                    raise
                if not _recover_log(self._path):
                    time.sleep(_RETRY_INTERVAL_S)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Hold one shared lock across several short queries."""
        self._connection.execute("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()

    def _open_connection(self) -> sqlite3.Connection:
        """Recover the log in place if it needs that, or a temporary copy if it is read-only."""
        path = self._path
        if _is_in_wal_mode(path) and not _recover_log(path):
            return self._open_temporary_copy()
        try:
            return open_existing_log(path, "ro")
        except LogError as error:
            if not _is_hot_journal_error(error):
                raise
        return open_existing_log(path, "ro") if _recover_log(path) else self._open_temporary_copy()

    def _open_temporary_copy(self) -> sqlite3.Connection:
        directory = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        source_path, copy_path = resolve_path(self._path), directory / self._path.name
        shutil.copyfile(source_path, copy_path)
        for suffix in ("-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{source_path}{suffix}", f"{copy_path}{suffix}")
        try:
            return open_existing_log(copy_path, "rw")
        except LogError as error:
            raise LogError(str(error).replace(str(copy_path), str(self._path))) from error


def _recover_log(path: Path) -> bool:
    """Apply any journal or write-ahead log to `path`. Return False if that is not possible."""
    if os.access(path, os.W_OK):
        with suppress(OSError, LogError), lock_path(path):
            open_existing_log(path, "rw").close()
            return True
    return False


def _is_hot_journal_error(error: Exception) -> bool:
    return get_error_code(error) == sqlite3.SQLITE_READONLY_ROLLBACK


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_WAL_HEADER_OFFSET + 1)
    return header.startswith(SQLITE_SIGNATURE) and header[_WAL_HEADER_OFFSET:] == _WAL_HEADER_VALUE
