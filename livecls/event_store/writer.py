"""The event log's writer thread. It buffers statements while the log is locked or the disk is full.

Each transaction opens the log by its path, so a renamed, deleted or truncated log is recreated.
"""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from livecls.errors import LogError
from livecls.event_store.rotation import RotationTracker, preserve_orphaned_journals
from livecls.event_store.schema import (
    create_log_error,
    get_error_code,
    is_lock_error,
    open_existing_log,
    open_writable_log,
)
from livecls.files import LOCK_TIMEOUT_S, create_private_directory, lock_path
from livecls.problem_reporting import FaultState, WarningHandler
from livecls.runtime.source_queue import SourceQueueWorker

type Statement = tuple[str, tuple[object, ...]]
MAX_BUFFERED_STATEMENTS = 100_000
_RETRY_INTERVAL_S, _MAX_RENAME_RETRIES = 1.0, 10
# Printing an event waits for its transaction, so a retry has the shorter timeout.
_FIRST_TIMEOUT_S, _RETRY_TIMEOUT_S = 2.0, 0.1
_WRITE_ERRORS = (sqlite3.Error, LogError, OSError)


class LogWriter:
    """Executes the statements that are enqueued on `worker`, one transaction per batch."""

    def __init__(self, path: Path, warn: WarningHandler) -> None:
        self._path, self._warn, self.fault = path.absolute(), warn, FaultState(warn)
        self._rotation = RotationTracker()
        self._buffer = deque[Statement](maxlen=MAX_BUFFERED_STATEMENTS)
        self._last_error: Exception | None = None  # None if the last transaction succeeded.
        self._dropped_count, self._retry_time_s = 0, 0.0
        self._commit_time = self._file_start_time = 0.0
        try:
            self._commit_buffer()  # Validates, creates or converts the log.
        except _WRITE_ERRORS as error:
            if not is_lock_error(error):
                raise create_log_error(path, error) from None
        self.worker = SourceQueueWorker(self._write_batch, max_size=MAX_BUFFERED_STATEMENTS)

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        """Write the buffer until the monotonic deadline. Raise LogError if a statement is lost."""
        if not (pending_count := self.worker.stop(get_deadline_s)):
            deadline_s = time.monotonic() + LOCK_TIMEOUT_S
            while self._buffer:
                self._flush_buffer()
                is_locked = self._last_error and is_lock_error(self._last_error)
                if not is_locked or time.monotonic() > min(deadline_s, get_deadline_s()):
                    break
            self._rotation.close()
        dropped_count = self._dropped_count + self.worker.pop_dropped_count()
        if lost_count := pending_count + dropped_count + len(self._buffer):
            raise LogError(
                f"{lost_count} entries were not written to {self._path}. "
                "Free disk space, or close the program that locks it."
            )

    def _write_batch(self, statements: list[Statement]) -> float | None:
        """Write or buffer `statements`. Return the retry delay in seconds if any remain."""

        def count_overflow() -> int:
            return max(0, len(self._buffer) + len(statements) - MAX_BUFFERED_STATEMENTS)

        while count_overflow() and self.worker.is_blocking:
            time.sleep(_RETRY_TIMEOUT_S)
            self._flush_buffer()
        self._dropped_count += count_overflow()
        self._buffer += statements
        if not statements or time.monotonic() >= self._retry_time_s:
            self._flush_buffer()
        return _RETRY_INTERVAL_S if self._buffer else None

    def _flush_buffer(self) -> None:
        try:
            unmatched_updates = self._commit_buffer()
        except _WRITE_ERRORS as error:
            self._last_error, self._retry_time_s = error, time.monotonic() + _RETRY_INTERVAL_S
            cause = error.__cause__ or error
            advice = (
                "Close the program that locks it"
                if is_lock_error(error)
                else "Check its permissions and free space"
            )
            self.fault.report_failure(
                f"Cannot write to {self._path} ({getattr(cause, 'strerror', None) or cause}). "
                f"{advice}; events are buffered in memory."
            )
        else:
            self._buffer.clear()
            self._last_error, self._retry_time_s, self._commit_time = None, 0.0, time.time()
            self.fault.report_recovery(f"{self._path} is being written again.")
            self._update_rotated_logs(unmatched_updates)

    def _commit_buffer(self) -> list[Statement]:
        """Commit the buffer under the path lock. Return the updates that matched no row."""
        timeout_s = _RETRY_TIMEOUT_S if self._last_error else _FIRST_TIMEOUT_S
        create_private_directory(self._path.parent)
        with lock_path(self._path, timeout_s=timeout_s):
            for _ in range(_MAX_RENAME_RETRIES):
                try:
                    return self._attempt_commit(timeout_s)
                except _WRITE_ERRORS as error:
                    # A rename during an attempt fails it with one of several errors.
                    is_moved = get_error_code(error) == sqlite3.SQLITE_READONLY_DBMOVED
                    if not is_moved and self._path.exists():
                        raise
            return self._attempt_commit(timeout_s)

    def _attempt_commit(self, timeout_s: float) -> list[Statement]:
        self._rotation.release_deleted_files()
        preserve_orphaned_journals(self._path, self._warn)
        was_truncated = self._path.exists() and not self._path.stat().st_size
        with closing(open_writable_log(self._path, timeout_s=timeout_s)) as connection:
            if self._rotation.track_file(self._path) or was_truncated:
                self._file_start_time = self._commit_time
            # Statements clamp their start times to this, so that a new file has no listening
            # interval whose events are in the previous file.
            connection.create_function("file_start_time", 0, lambda: self._file_start_time)
            return _execute_transaction(connection, self._buffer)

    def _update_rotated_logs(self, updates: list[Statement]) -> None:
        """Store the final length and the clip of an event that was logged before a rename."""
        for path in self._rotation.iterate_rotated_paths() if updates else ():
            with (
                suppress(*_WRITE_ERRORS),  # The renamed file may be read-only or compressed by now.
                lock_path(path, timeout_s=_FIRST_TIMEOUT_S),
                closing(open_existing_log(path, "rw", timeout_s=_FIRST_TIMEOUT_S)) as connection,
            ):
                updates = _execute_transaction(connection, updates)
            if not updates:
                break


def _execute_transaction(
    connection: sqlite3.Connection, statements: Iterable[Statement]
) -> list[Statement]:
    """Execute `statements` atomically. Return the updates that matched no row."""
    unmatched_updates = []
    with connection:
        # Locking first makes a retry against a locked log independent of the buffer's size.
        connection.execute("BEGIN EXCLUSIVE")
        for sql, values in statements:
            if not connection.execute(sql, values).rowcount and sql.startswith("UPDATE"):
                unmatched_updates.append((sql, values))
    return unmatched_updates
