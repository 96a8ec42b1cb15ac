"""The output directory's SQLite file: each recording's results, and each label file's digest.

Label files and log rows are derived from it, so neither needs a recording's events in memory, and
another format, log or start time needs no second analysis.
"""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from livecls.annotation.messages import ClipRow, Completion, EventRow, LevelRow, Row
from livecls.annotation.naming import assign_label_stems
from livecls.annotation.recordings import Recording
from livecls.errors import LiveclsError
from livecls.event_store.schema import is_lock_error

STORE_NAME = ".livecls-annotate.db"
_FORMAT_VERSION = 1
# The exclusive lock rejects a concurrent command, and lets WAL mode work without shared memory.
_OPEN_SCRIPT = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
"""
# Paths are BLOBs, because they need not be valid UTF-8. An incomplete result has no `events_key`.
_SCHEMA = f"""
BEGIN EXCLUSIVE;
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE, label_stem BLOB NOT NULL,
    fingerprint BLOB, mtime_ns INTEGER, events_key BLOB, clips_key BLOB,
    duration_s REAL, rate_hz INTEGER, damage BLOB
);
CREATE TABLE events (
    recording INTEGER, id INTEGER, model TEXT, label TEXT, confidence REAL,
    start_s REAL, end_s REAL, at_s REAL, clip TEXT, PRIMARY KEY (recording, id)
) WITHOUT ROWID;
CREATE TABLE levels (
    recording INTEGER, start_s REAL, length_s REAL, mean_db REAL, peak_db REAL,
    PRIMARY KEY (recording, start_s)
) WITHOUT ROWID;
CREATE TABLE label_files (name BLOB PRIMARY KEY, digest BLOB NOT NULL);
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_ROW_SQL = {
    EventRow: "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL) "
    "ON CONFLICT DO UPDATE SET end_s = excluded.end_s",
    ClipRow: "UPDATE events SET clip = ?3 WHERE recording = ?1 AND id = ?2",
    LevelRow: "REPLACE INTO levels VALUES (?, ?, ?, ?, ?)",
}


class Entry(NamedTuple):
    """A recording with its row id, and the stem of its label files."""

    id: int
    recording: Recording
    label_stem: str


class AnalysisKeys(NamedTuple):
    """The digests of the options that a result depends on. `clips` is None without clips."""

    events: bytes
    clips: bytes | None


class ResultStore:
    """Queries and updates on an open store. Rows are committed with their completion."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._execute = connection, connection.execute

    def register_recordings(self, recordings: Sequence[Recording]) -> list[Entry]:
        """Return an entry for each of `recordings`. A known or moved recording keeps its stem."""
        self._update_moved_paths(recordings)
        stems = {
            _decode_path(path): os.fsdecode(stem)
            for path, stem in self._execute("SELECT path, label_stem FROM recordings")
        }
        new_stems = assign_label_stems(recordings, stems)
        with self._connection:
            self._connection.executemany(
                "INSERT INTO recordings (path, label_stem) VALUES (?, ?)",
                ((bytes(path), os.fsencode(stem)) for path, stem in new_stems.items()),
            )
        stems |= new_stems
        ids = dict(self._execute("SELECT path, id FROM recordings"))
        return [
            Entry(ids[bytes(recording.path)], recording, stems[recording.path])
            for recording in recordings
        ]

    def get_completion(self, entry: Entry, keys: AnalysisKeys) -> Completion | None:
        """Return the stored completion, or None unless it is for this content and these `keys`."""
        row = self._execute(
            "SELECT duration_s, rate_hz, damage FROM recordings WHERE id = ? AND fingerprint = ? "
            "AND mtime_ns = ? AND events_key = ? AND (?5 IS NULL OR clips_key = ?5)",
            (entry.id, entry.recording.fingerprint, entry.recording.mtime_ns, *keys),
        ).fetchone()
        return Completion(row[0], row[1], os.fsdecode(row[2])) if row else None

    def invalidate_clips(self, clips_key: bytes | None) -> None:
        """Mark the results that were saved with `clips_key` as having no clips."""
        sql = "UPDATE recordings SET clips_key = NULL WHERE clips_key = ?"
        with self._connection:
            self._execute(sql, (clips_key,))

    def delete_result(self, entry: Entry) -> None:
        """Delete the previous or partial result of `entry`."""
        self._execute("UPDATE recordings SET events_key = NULL WHERE id = ?", (entry.id,))
        self._execute("DELETE FROM events WHERE recording = ?", (entry.id,))
        self._execute("DELETE FROM levels WHERE recording = ?", (entry.id,))

    def add_row(self, entry: Entry, row: Row) -> None:
        self._execute(_ROW_SQL[type(row)], (entry.id, *row))

    def complete_result(self, entry: Entry, keys: AnalysisKeys, completion: Completion) -> None:
        """Commit the rows of `entry` as its result for `keys`."""
        version = entry.recording.fingerprint, entry.recording.mtime_ns
        values = completion.duration_s, completion.rate_hz, os.fsencode(completion.damage)
        with self._connection:
            self._execute(
                "UPDATE recordings SET fingerprint = ?, mtime_ns = ?, events_key = ?, "
                "clips_key = ?, duration_s = ?, rate_hz = ?, damage = ? WHERE id = ?",
                (*version, *keys, *values, entry.id),
            )

    def iterate_events(self, entry: Entry) -> Iterator[tuple[EventRow, str | None]]:
        """Yield each event with the path of its clip, in order of `start_s`."""
        sql = "SELECT * FROM events WHERE recording = ? ORDER BY start_s, id"
        for _, *values, clip_path in self._execute(sql, (entry.id,)):
            yield EventRow(*values), clip_path

    def iterate_levels(self, entry: Entry) -> Iterator[LevelRow]:
        sql = "SELECT * FROM levels WHERE recording = ? ORDER BY start_s"
        return (LevelRow(*values) for _, *values in self._execute(sql, (entry.id,)))

    def get_label_digest(self, name: str) -> bytes | None:
        """Return the digest of the content that was last written to the label file `name`."""
        sql = "SELECT max(digest) FROM label_files WHERE name = ?"
        digest: bytes | None = self._execute(sql, (os.fsencode(name),)).fetchone()[0]
        return digest

    def set_label_digest(self, name: str, digest: bytes) -> None:
        with self._connection:
            self._execute("REPLACE INTO label_files VALUES (?, ?)", (os.fsencode(name), digest))

    def _update_moved_paths(self, recordings: Sequence[Recording]) -> None:
        """Give each new path the row of a missing file that has the same fingerprint."""
        known_paths, paths_by_fingerprint = set(), defaultdict(list)
        for path, fingerprint in self._execute("SELECT path, fingerprint FROM recordings"):
            known_paths.add(path)
            paths_by_fingerprint[fingerprint].append(path)
        for recording in recordings:
            if bytes(recording.path) not in known_paths:
                old_paths = paths_by_fingerprint[recording.fingerprint]
                if old_path := next(filterfalse(os.path.exists, old_paths), None):
                    old_paths.remove(old_path)
                    sql = "UPDATE recordings SET path = ? WHERE path = ?"
                    self._execute(sql, (bytes(recording.path), old_path))


@contextmanager
def open_result_store(output_directory: Path) -> Iterator[ResultStore]:
    """Open or create the store of `output_directory`, and lock it until the block exits."""
    path = output_directory / STORE_NAME
    if output_directory.exists() and not output_directory.is_dir():
        raise LiveclsError(f"{output_directory} is not a directory. Give another --out.")
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript(_OPEN_SCRIPT)
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > _FORMAT_VERSION:
                raise LiveclsError(f"{path} is from a later version. Upgrade livecls.")
            if not version:
                connection.executescript(_SCHEMA)
            yield ResultStore(connection)
    except sqlite3.Error as error:
        if is_lock_error(error):
            raise LiveclsError(
                f"Another `livecls annotate` is writing to {output_directory}. "
                "Wait for it, or give another --out."
            ) from error
        raise LiveclsError(
            f"Cannot use {path} ({error}). Check its free space and permissions, "
            "or delete it if it is corrupt."
        ) from error


def _decode_path(path: bytes) -> Path:
    return Path(os.fsdecode(path))
