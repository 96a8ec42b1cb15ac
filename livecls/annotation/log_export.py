"""Writing a recording's result to the event log as one run, in place of any earlier result.

A run's id is derived from the recording's fingerprint, so the log alone prevents duplicates. A row
that has not changed is left in place, with its rowid and its clip.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from livecls.annotation.analysis import MIN_GAP_S, compute_event_time
from livecls.annotation.messages import LevelRow
from livecls.annotation.result_store import Entry, ResultStore
from livecls.event_store.recordings import RUN_MARGIN_S
from livecls.event_store.rotation import preserve_orphaned_journals
from livecls.event_store.schema import create_log_error, open_writable_log
from livecls.files import LOCK_TIMEOUT_S, create_private_directory, lock_path
from livecls.text import escape_unprintable, print_error

_RUN_ID_BYTES = 6  # A JavaScript number represents the id exactly.
# Each commit waits for the disk, and each transaction blocks the log's other users.
_FLUSH_INTERVAL_S, _MAX_RECORDINGS_PER_TRANSACTION = 2.0, 100
# Another file with this path and start time is an earlier version of the same recording.
_OLD_RUNS_SQL = """
SELECT id, at, until FROM runs WHERE id = ? UNION SELECT id, at, until FROM runs
WHERE id IN (SELECT run FROM listening WHERE at = ? AND run < 0) AND source = ?
"""
_GAP_MESSAGE = "The recording has a gap in its timestamps."
# The columns that identify a row, by table.
_KEY_COLUMNS = {
    "events": "at, run, time, id, model, label, confidence, start_s, at_s, length_s",
    "levels": "at, run, length_s, mean_db, peak_db",
    "listening": "at, run, until",
    "statuses": "at, run, state, message",
}
_UPDATE_CLIP_SQL = (
    "UPDATE events SET clip = ?1 WHERE at = ? AND run = ? AND id = ? AND clip IS NOT ?1"
)

type _Run = tuple[int, float, float]  # The id, and the range in Unix time.
type _Values = tuple[object, ...]


class LogExporter:
    """Copies results from `store` to the log at `path`. `labels` are those of the models."""

    def __init__(self, store: ResultStore, path: Path, labels: Sequence[str]) -> None:
        self._store, self._path = store, path
        self._pending: list[tuple[Entry, datetime, float]] = []
        self._flush_time_s = 0.0
        with self._open_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO labels VALUES (?)", zip(labels))

    def add_recording(self, entry: Entry, start_time: datetime, duration_s: float) -> None:
        """Queue the result of `entry` for the next `flush`."""
        self._pending.append((entry, start_time, duration_s))
        self.flush_if_due()

    def flush_if_due(self) -> None:
        is_full = len(self._pending) >= _MAX_RECORDINGS_PER_TRANSACTION
        if is_full or time.monotonic() >= self._flush_time_s:
            self.flush()

    def flush(self) -> None:
        """Write the queued results in one transaction. Raise LogError if that fails."""
        if self._pending:
            with self._open_transaction() as connection:
                for arguments in self._pending:
                    self._write_run(connection, *arguments)
            self._pending, self._flush_time_s = [], time.monotonic() + _FLUSH_INTERVAL_S

    def _write_run(
        self, connection: sqlite3.Connection, entry: Entry, start_time: datetime, duration_s: float
    ) -> None:
        source, start = escape_unprintable(str(entry.recording.path)), start_time.timestamp()
        run_id = _find_run_id(connection, entry.recording.fingerprint, source)
        old_runs = connection.execute(_OLD_RUNS_SQL, (run_id, start, source)).fetchall()
        intervals = _merge_levels(self._store.iterate_levels(entry))
        rows_by_table: dict[str, Iterable[_Values]] = {
            "events": self._iterate_event_rows(entry, start_time, run_id),
            "levels": (
                (start + level.start_s, run_id, *level[1:])
                for level in self._store.iterate_levels(entry)
            ),
            "listening": ((start + start_s, run_id, start + end_s) for start_s, end_s in intervals),
            "statuses": (
                (start + gap_start_s, run_id, "dropped", _GAP_MESSAGE)
                for (_, gap_start_s), _ in pairwise(intervals)
            ),
        }
        for table, rows in rows_by_table.items():
            _replace_rows(connection, table, rows, old_runs)
        connection.executemany(
            _UPDATE_CLIP_SQL,
            (
                (clip_path, start + event.at_s, run_id, event.id)
                for event, clip_path in self._store.iterate_events(entry)
                if clip_path
            ),
        )
        for old_run_id in {run[0] for run in old_runs} - {run_id}:
            connection.execute("DELETE FROM runs WHERE id = ?", (old_run_id,))
        connection.execute(
            "REPLACE INTO runs (id, at, until, source) SELECT ?, ?, ?, ? "
            "EXCEPT SELECT id, at, until, source FROM runs WHERE id = ?1",
            (run_id, start, start + duration_s, source),
        )

    def _iterate_event_rows(
        self, entry: Entry, start_time: datetime, run_id: int
    ) -> Iterator[_Values]:
        for event, _ in self._store.iterate_events(entry):
            yield (
                start_time.timestamp() + event.at_s,
                run_id,
                compute_event_time(start_time, event.at_s).isoformat(timespec="milliseconds"),
                *(event.id, event.model, event.label, event.confidence, event.start_s, event.at_s),
                round(event.end_s - event.start_s, 3),
            )

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            create_private_directory(self._path.parent)
            with lock_path(self._path):
                preserve_orphaned_journals(self._path, print_error)
                connection = open_writable_log(self._path, timeout_s=LOCK_TIMEOUT_S)
                with closing(connection), connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
        except (sqlite3.Error, OSError) as error:
            raise create_log_error(self._path, error) from error


def _find_run_id(connection: sqlite3.Connection, fingerprint: bytes, source: str) -> int:
    """Return the id for `fingerprint`, skipping any that a copy at another existing path has."""
    run_id = -1 - int.from_bytes(fingerprint[:_RUN_ID_BYTES])
    sql = "SELECT source FROM runs WHERE id = ? AND source != ?"
    while (row := connection.execute(sql, (run_id, source)).fetchone()) and os.path.lexists(row[0]):
        run_id -= 1
    return run_id


def _merge_levels(levels: Iterable[LevelRow]) -> list[tuple[float, float]]:
    """Return (start_s, end_s) for each run of contiguous `levels`."""
    intervals: list[tuple[float, float]] = []
    for level in levels:
        is_contiguous = intervals and level.start_s - intervals[-1][1] <= MIN_GAP_S
        start_s = intervals.pop()[0] if is_contiguous else level.start_s
        intervals.append((start_s, level.start_s + level.length_s))
    return intervals


def _replace_rows(
    connection: sqlite3.Connection, table: str, rows: Iterable[_Values], old_runs: Sequence[_Run]
) -> None:
    """Make `rows` the only rows of `old_runs` in `table`, writing only the differences."""
    columns = _KEY_COLUMNS[table]
    names = columns.split(", ")
    connection.execute(
        f"CREATE TEMP TABLE IF NOT EXISTS staged_{table} ({columns}, UNIQUE ({columns}))"
    )
    connection.execute(f"DELETE FROM staged_{table}")
    connection.executemany(
        f"INSERT INTO staged_{table} VALUES ({', '.join('?' * len(names))})", rows
    )
    is_equal = " AND ".join(f"staged.{name} = +{table}.{name}" for name in names)
    # Inserting before deleting keeps a new event from reusing the rowid of a deleted one.
    connection.execute(
        f"REPLACE INTO {table} ({columns}) SELECT * FROM staged_{table} AS staged WHERE NOT EXISTS "
        f"(SELECT 1 FROM {table} WHERE {table}.at = staged.at AND {is_equal}) ORDER BY at"
    )
    connection.executemany(
        f"DELETE FROM {table} WHERE run = ? AND at BETWEEN ? AND ? AND NOT EXISTS "
        f"(SELECT 1 FROM staged_{table} AS staged WHERE {is_equal})",
        ((run_id, start - RUN_MARGIN_S, end + RUN_MARGIN_S) for run_id, start, end in old_runs),
    )
