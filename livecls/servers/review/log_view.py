"""The filtered pages and timelines of a log that the review page shows."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from livecls.errors import LogError
from livecls.event_store.corrections import EventKey, has_corrections_table, iterate_corrections
from livecls.event_store.event_index import Entries, EventIndex, select_newest
from livecls.event_store.reader import LogReader
from livecls.event_store.schema import create_log_error
from livecls.history.times import parse_time_range

PAGE_SIZE, TIMELINE_BINS = 50, 60
_MAX_SOURCE_SUGGESTIONS = 200
_COLUMNS = "at, run, id, label, confidence, start_s, length_s, model, clip IS NOT NULL"
_FIELDS = "label", "confidence", "start_s", "length_s", "model", "has_clip", "source"
_EVENT_SQL = f"""
SELECT {_COLUMNS}, (SELECT source FROM runs WHERE runs.id = run) FROM events
WHERE rowid = ? AND at = ?"""
_KEY_CONDITION = "at = ? AND run = ? AND id = ?"


class EventFilter(msgspec.Struct, frozen=True):
    """The page's query string. `since` and `until` are as for `livecls history`."""

    label: str = ""
    source: str = ""  # A source's whole name, or else a part of it.
    since: str = ""
    until: str = ""
    verdict: Literal["", "unreviewed", "right", "wrong"] = ""
    # The last event of the previous page.
    before_at: float = np.inf
    before_rowid: int = 0


class LogView:
    """Reads the log at `path`, opening it for each request, so that it may be rotated."""

    def __init__(self, path: Path) -> None:
        self.path, self._index, self._lock = path, EventIndex(), threading.Lock()
        with self._open_reader() as reader:
            self._index.refresh(reader)

    def get_revision(self) -> str:
        """Return a string that changes with each write to the log."""
        try:
            status = self.path.stat()
        except OSError:
            return ""
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"

    def fetch_page(self, event_filter: EventFilter) -> dict[str, Any]:
        """Return the next page of matching events, newest first, with their count and timeline."""
        revision = self.get_revision()
        with self._lock, self._open_reader() as reader:
            for _ in range(2):
                self._index.refresh(reader)
                entries, mask = self._index.entries, self._compute_mask(reader, event_filter)
                is_older = (entries["at"] < event_filter.before_at) | (
                    (entries["at"] == event_filter.before_at)
                    & (entries["rowid"] < event_filter.before_rowid)
                )
                page = select_newest(entries, mask & is_older, PAGE_SIZE + 1)
                if len(events := _fetch_events(reader, page)) == len(page):
                    break
                self._index.clear()  # Rows were deleted since they were indexed.
            labels = [label for (label,) in reader.fetch_rows("SELECT label FROM labels")]
            return {
                "revision": revision,
                "name": self.path.name,
                "events": events[:PAGE_SIZE],
                "has_more": len(events) > PAGE_SIZE,
                "count": int(mask.sum()),
                "timeline": _compute_timeline(entries["at"][mask]),
                "event_labels": sorted(self._index.label_indices),
                "model_labels": sorted(labels),
            }

    def fetch_sources(self, text: str) -> list[str]:
        """Return the newest source names that contain `text`, ignoring ASCII case."""
        sql = (
            "SELECT source FROM runs WHERE instr(lower(source), lower(?)) "
            "GROUP BY source ORDER BY max(at) DESC LIMIT ?"
        )
        with self._open_reader() as reader:
            return [source for (source,) in reader.fetch_rows(sql, text, _MAX_SOURCE_SUGGESTIONS)]

    def fetch_label_and_clip(self, key: EventKey) -> tuple[str, str | None]:
        """Return those columns of the event `key`. Raise LogError if there is no such event."""
        with self._open_reader() as reader:
            rows = reader.fetch_rows(f"SELECT label, clip FROM events WHERE {_KEY_CONDITION}", *key)
        if not rows:
            raise LogError(f"That event is no longer in {self.path}. Reload the page.")
        return rows[0][0], rows[0][1]

    @contextmanager
    def _open_reader(self) -> Iterator[LogReader]:
        try:
            with closing(LogReader(self.path)) as reader:
                yield reader
        except sqlite3.Error as error:
            raise create_log_error(self.path, error) from error

    def _compute_mask(self, reader: LogReader, event_filter: EventFilter) -> NDArray[np.bool_]:
        entries, verdict = self._index.entries, event_filter.verdict
        since, until = parse_time_range(event_filter.since, event_filter.until, datetime.now())
        mask: NDArray[np.bool_] = (entries["at"] >= since) & (entries["at"] < until)
        if event_filter.label:
            mask &= entries["label"] == self._index.label_indices.get(event_filter.label, -1)
        if source := event_filter.source:
            runs = reader.fetch_rows("SELECT id FROM runs WHERE source = ?", source)
            sql = "SELECT id FROM runs WHERE instr(lower(source), lower(?))"
            run_ids = [run_id for (run_id,) in runs or reader.fetch_rows(sql, source)]
            mask &= np.isin(entries["run"], np.array(run_ids, np.int64))
        if verdict:
            verdicts = ("right", "wrong") if verdict == "unreviewed" else (verdict,)
            rowids = [
                correction.event_rowid
                for correction in iterate_corrections(reader)
                if correction.event_rowid and correction.verdict in verdicts
            ]
            rowid_array = np.array(rowids, np.int64)
            mask &= np.isin(entries["rowid"], rowid_array, invert=verdict == "unreviewed")
        return mask


def _fetch_events(reader: LogReader, entries: Entries) -> list[dict[str, Any]]:
    """Return the events of `entries` that still exist."""
    events, has_verdicts = [], has_corrections_table(reader)
    sql = f"SELECT verdict, true_label FROM corrections WHERE {_KEY_CONDITION} AND label = ?"
    for rowid, at, *_ in entries.tolist():
        for row in reader.fetch_rows(_EVENT_SQL, rowid, at):
            verdicts = reader.fetch_rows(sql, *row[:4]) if has_verdicts else []
            verdict, true_label = verdicts[0] if verdicts else (None, None)
            events.append(
                dict(zip(_FIELDS, row[3:], strict=True))
                | {"key": str(EventKey(*row[:3])), "at": at, "rowid": rowid}
                | {"verdict": verdict, "true_label": true_label}
            )
    return events


def _compute_timeline(times: NDArray[np.float64]) -> dict[str, Any] | None:
    """Return the counts of `times` in up to `TIMELINE_BINS` bins of a whole number of seconds."""
    if not len(times):
        return None
    start = int(times.min())
    step_s = int(times.max() - start) // TIMELINE_BINS + 1
    counts = np.bincount(((times - start) / step_s).astype(int))
    return {"start": start, "step_s": step_s, "counts": counts.tolist()}
