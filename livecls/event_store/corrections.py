"""The `corrections` table, which holds a reviewer's verdicts on events.

The first verdict creates the table. Other tables are unchanged, so the log keeps format 1.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from livecls.errors import LogError
from livecls.event_store.reader import LogReader
from livecls.event_store.schema import create_log_error, open_existing_log
from livecls.files import lock_path

type Verdict = Literal["right", "wrong"]

_BATCH_ROWS, _WRITE_TIMEOUT_S = 500, 5.0
# An undone verdict keeps its row, with NULL, so that applying the log again reverts its example.
_CREATE_SQL = """
CREATE TABLE IF NOT EXISTS corrections (
    at REAL NOT NULL, run INTEGER NOT NULL, id INTEGER NOT NULL, label TEXT NOT NULL,
    verdict TEXT, true_label TEXT, reviewed_at REAL NOT NULL, PRIMARY KEY (at, run, id)
)"""
_WRITE_SQL = """
REPLACE INTO corrections SELECT at, run, id, label, ?, ?, ? FROM events
WHERE at = ? AND run = ? AND id = ?"""
_READ_SQL = """
SELECT c.rowid, c.at, c.run, c.id, c.label, verdict, true_label, e.rowid, model, clip
FROM corrections c LEFT JOIN events e INDEXED BY events_by_time USING (at, run, id, label)
WHERE c.rowid > ? ORDER BY c.rowid LIMIT ?"""


class EventKey(NamedTuple):
    """The columns that identify an event, even after its log is renamed or vacuumed."""

    at: float
    run: int
    id: int

    def __str__(self) -> str:
        return f"{self.at!r}_{self.run}_{self.id}"

    @classmethod
    def parse(cls, text: str) -> "EventKey":
        """Invert `str`. Raise ValueError if `text` is not a key."""
        at, run, event_id = text.split("_")
        if max(abs(int(run)), abs(int(event_id))) >= 2**63:
            raise ValueError(f"{text!r} exceeds SQLite's integer range.")
        return cls(float(at), int(run), int(event_id))


class Correction(NamedTuple):
    """A verdict on an event. The last three fields are None if the event was deleted."""

    key: EventKey
    label: str
    verdict: Verdict | None  # None if it was undone.
    true_label: str | None  # Set if a wrong event was relabeled.
    event_rowid: int | None
    model: str | None
    clip: str | None


def write_correction(
    path: Path, key: EventKey, verdict: Verdict | None, true_label: str | None = None
) -> None:
    """Replace the verdict on the event `key`. Raise LogError if the log has no such event."""
    try:
        with (
            lock_path(path, timeout_s=_WRITE_TIMEOUT_S),
            closing(open_existing_log(path, "rw", timeout_s=_WRITE_TIMEOUT_S)) as connection,
            connection,
        ):
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_CREATE_SQL)
            if not connection.execute(
                _WRITE_SQL, (verdict, true_label, time.time(), *key)
            ).rowcount:
                raise LogError(f"That event is no longer in {path}. Reload the page.")
    except (OSError, sqlite3.Error) as error:
        raise create_log_error(path, error) from error


def has_corrections_table(reader: LogReader) -> bool:
    """Whether any verdict was ever written to the log."""
    return bool(reader.fetch_rows("SELECT 1 FROM sqlite_master WHERE name = 'corrections'"))


def iterate_corrections(reader: LogReader) -> Iterator[Correction]:
    """Yield the corrections in the order of their last change, unlocking between batches."""
    if not has_corrections_table(reader):
        return
    last_rowid = 0
    while rows := reader.fetch_rows(_READ_SQL, last_rowid, _BATCH_ROWS):
        last_rowid = rows[-1][0]
        yield from (Correction(EventKey(*row[1:4]), *row[4:]) for row in rows)
