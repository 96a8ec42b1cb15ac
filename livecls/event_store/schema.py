"""The event log's SQLite file. docs/monitoring.md explains the tables.

The log uses a rollback journal, so that it is complete in one file between transactions. SQLite
finds a journal by the database's path. After a rename, a connection to the old file could roll the
new file's journal back into it, so listeners hold `lock_path` while a writable connection is open.
"""

import errno
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from livecls.errors import LogError
from livecls.files import create_private_directory, open_private

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"lcls")
_BUSY_TIMEOUT_S = 10.0
_MIN_DATABASE_BYTES = 512
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, until REAL NOT NULL, source TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS labels (label TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS events (
    at REAL NOT NULL, time TEXT NOT NULL, run INTEGER NOT NULL, id INTEGER NOT NULL,
    model TEXT NOT NULL, label TEXT NOT NULL, confidence REAL NOT NULL,
    start_s REAL NOT NULL, at_s REAL NOT NULL, length_s REAL NOT NULL, clip TEXT
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (at);
CREATE INDEX IF NOT EXISTS events_by_label ON events (label, at, length_s);
CREATE TABLE IF NOT EXISTS listening (
    at REAL NOT NULL, until REAL NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (at, run)
);
CREATE TABLE IF NOT EXISTS statuses (
    at REAL NOT NULL, run INTEGER NOT NULL, state TEXT NOT NULL, message TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS statuses_by_time ON statuses (at);
CREATE TABLE IF NOT EXISTS levels (
    at REAL NOT NULL, run INTEGER NOT NULL, length_s REAL NOT NULL,
    mean_db REAL NOT NULL, peak_db REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS levels_by_time ON levels (at);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def open_writable_log(path: Path, *, timeout_s: float = _BUSY_TIMEOUT_S) -> sqlite3.Connection:
    """Open the log at `path` for writing, creating it if it is missing or empty."""
    try:
        create_private_directory(path.parent)
        if not path.exists():
            os.close(open_private(path, os.O_CREAT))
        # SQLite would treat a 1-byte file as an empty database, and overwrite it.
        if not path.is_file() or 0 < path.stat().st_size < _MIN_DATABASE_BYTES:
            raise _create_format_error(path)
        if not os.access(path, os.W_OK):  # SQLite would silently open it read-only.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise create_log_error(path, error) from error
    return open_existing_log(path, "rw", timeout_s=timeout_s, initialize=True)


def open_existing_log(
    path: Path,
    mode: Literal["ro", "rw"],
    *,
    timeout_s: float = _BUSY_TIMEOUT_S,
    initialize: bool = False,
) -> sqlite3.Connection:
    """Open and validate the log at `path`. `initialize` creates the schema in an empty file.

    Mode "rw" also rolls back an interrupted transaction, and converts a log in WAL mode.
    """
    uri = f"file:{quote(os.fsencode(path.absolute()), safe='')}?mode={mode}"
    try:
        connection = sqlite3.connect(uri, timeout=timeout_s, uri=True)
    except sqlite3.Error as error:
        raise create_log_error(path, error) from error
    try:
        if initialize and _is_empty(connection):
            with suppress(PermissionError):  # Another user's file, or a FAT file system.
                path.chmod(0o600)  # The journal inherits these permissions.
            connection.executescript(_SCHEMA)
        _validate_format(connection, path)
        if mode == "rw":
            _use_rollback_journal(connection)
    except LogError:
        connection.close()
        raise
    except (sqlite3.Error, OSError) as error:
        connection.close()
        raise create_log_error(path, error) from error
    return connection


def get_error_code(error: BaseException) -> int:
    """Return the extended SQLite result code of `error` or of its cause, or 0."""
    return getattr(error, "sqlite_errorcode", 0) or getattr(error.__cause__, "sqlite_errorcode", 0)


def is_lock_error(error: BaseException) -> bool:
    """Whether `error` is a timeout on the path lock or on a SQLite lock."""
    return isinstance(error, TimeoutError) or get_error_code(error) & 0xFF == sqlite3.SQLITE_BUSY


def create_log_error(path: Path, error: Exception) -> LogError:
    """Convert an OS or SQLite `error` into a LogError that names `path` and the cause."""
    if isinstance(error, LogError):
        return error
    if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
        return _create_format_error(path)
    cause = getattr(error, "strerror", None) or error
    return LogError(f"Cannot use the log {path} ({cause}). Check that file, or specify another.")


def _use_rollback_journal(connection: sqlite3.Connection) -> None:
    """Checkpoint and delete any write-ahead log, unless another connection has it open."""
    try:
        connection.execute("PRAGMA journal_mode = DELETE").fetchall()
    except sqlite3.OperationalError as error:
        if not is_lock_error(error):
            raise


def _is_empty(connection: sqlite3.Connection) -> bool:
    return not (
        connection.execute("SELECT 1 FROM sqlite_master").fetchone()
        or connection.execute("PRAGMA application_id").fetchone()[0]
    )


def _validate_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise _create_format_error(path)
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise LogError(
            f"{path} has log format {version}, and this livecls reads up to {FORMAT_VERSION}. "
            "Upgrade livecls."
        )


def _create_format_error(path: Path) -> LogError:
    return LogError(f"{path} is not a livecls log. Specify another file.")
