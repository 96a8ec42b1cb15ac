"""Queries over a time range of an event log. Totals are read from an index, one bin at a time."""

import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from livecls.event_store.reader import LogReader, Row
from livecls.labels import WILDCARD_LABEL, resolve_labels

type TimeRange = tuple[float, float]

_BATCH_ROWS = 5000
_MIN_GAP_S = 1.0
_MAX_LOOKBACK_S = 31 * 86400  # Limits how far `since` extends a range before the log's first row.
_HEARTBEAT_TIMEOUT_S = 25.0  # A listener writes a heartbeat every 10 s.
_DISTINCT_LABELS_SQL = """
WITH RECURSIVE found (label) AS (
    SELECT min(label) FROM events
    UNION ALL SELECT (SELECT min(label) FROM events WHERE label > found.label) FROM found
    WHERE label IS NOT NULL
) SELECT label FROM found WHERE label IS NOT NULL
"""
_TIME_EXTENT_SQL = """
SELECT min(first), max(last) FROM (
    SELECT (SELECT min(at) FROM events) AS first, (SELECT max(at) FROM events) AS last
    UNION ALL SELECT min(at), max(until) FROM listening
    UNION ALL SELECT min(at), max(until) FROM runs
)"""
_TOTALS_SQL = "SELECT count(*), total(length_s) FROM events WHERE label = ? AND at >= ? AND at < ?"
_CARRYOVER_SQL = (
    "SELECT at + length_s - ?2 FROM events WHERE label = ?1 AND at < ?2 ORDER BY at DESC LIMIT 1"
)


class Gap(NamedTuple):
    """An interval in Unix time in which no listener classified audio."""

    start: float
    end: float
    cause: str


class EventTotals(NamedTuple):
    """The events of one label that start in a time bin, and its active duration in that bin."""

    event_count: int
    duration_s: float


class LogQuery:
    """A log, filtered by label and by the Unix time range [`start_time`, `end_time`)."""

    def __init__(
        self, reader: LogReader, only_labels: Sequence[str], since: float, until: float
    ) -> None:
        """Empty `only_labels` selects all labels. `since` = 0 and `until` = inf are unbounded."""
        self.reader, now = reader, time.time()
        event_labels = [label for (label,) in reader.fetch_rows(_DISTINCT_LABELS_SQL)]
        # A label of a model that ran is a valid filter even if it has no events.
        model_labels = [label for (label,) in reader.fetch_rows("SELECT label FROM labels")]
        selected_labels = resolve_labels(
            only_labels, [*event_labels, *model_labels], error_prefix="The log has no label"
        )
        self.is_filtered = bool(only_labels) and WILDCARD_LABEL not in selected_labels
        self.labels = [
            label for label in event_labels if label in selected_labels or not self.is_filtered
        ]
        first_time, last_time = self._fetch_first_row(_TIME_EXTENT_SQL)
        self._last_write_time = now if last_time is None else last_time + 0.001
        first_time = min(now if first_time is None else first_time, until)
        self.start_time = max(since, first_time - _MAX_LOOKBACK_S) if since else first_time
        # With `since`, the range extends to `now`, so that a crashed listener appears as a gap.
        self.end_time = max(
            self.start_time + 0.001, min(until, max(self._last_write_time, now * bool(since)))
        )
        self._has_active_listener = now - self._last_write_time < _HEARTBEAT_TIMEOUT_S

    def compute_totals(self, label: str, edges: Sequence[float]) -> list[EventTotals]:
        """Return the totals of `label` for each bin between consecutive `edges`, in Unix time.

        The duration of an event that crosses an edge is divided among the bins that it overlaps.
        """
        edges = [min(max(edge, self.start_time), self.end_time) for edge in edges]
        with self.reader.open_transaction():
            carryovers_s = [self._fetch_carryover_s(label, edge) for edge in edges]
            bin_totals = [
                self._fetch_first_row(_TOTALS_SQL, label, *bin_range)
                for bin_range in pairwise(edges)
            ]
        return [
            EventTotals(event_count, max(0.0, duration_s + carry_in_s - carry_out_s))
            for (event_count, duration_s), (carry_in_s, carry_out_s) in zip(
                bin_totals, pairwise(carryovers_s), strict=True
            )
        ]

    def find_gaps(self) -> list[Gap]:
        """Return the gaps in time order, split where a listener process started or stopped."""
        end_time = self.end_time
        if self._has_active_listener:
            end_time = min(end_time, self._last_write_time)
        listening_ranges, run_ranges = (
            self._fetch_merged_ranges(table) for table in ("listening", "runs")
        )
        run_start_times, gaps = [start for start, _ in run_ranges], []
        for start, end in _find_uncovered_ranges(listening_ranges, self.start_time, end_time):
            overlapping_runs = run_ranges[
                max(0, bisect(run_start_times, start) - 1) : bisect(run_start_times, end)
            ]
            stopped_ranges = _find_uncovered_ranges(overlapping_runs, start, end)
            gaps += [Gap(*time_range, "not running") for time_range in stopped_ranges]
            gaps += [
                Gap(*time_range, self._find_gap_cause(*time_range))
                for time_range in _find_uncovered_ranges(stopped_ranges, start, end)
            ]
        return sorted(gaps)

    def compute_levels(self, edges: Sequence[float]) -> list[tuple[float, float] | None]:
        """Return (mean, peak) in dBFS for each bin between `edges`, or None if it has no audio."""
        rows = np.array(list(self.iterate_levels()), float).reshape(-1, 4)
        levels: list[tuple[float, float] | None] = []
        for bin_rows in np.split(rows, rows[:, 0].searchsorted(edges[1:-1])):
            _, durations_s, mean_db, peak_db = bin_rows.T
            power = durations_s @ 10 ** (mean_db / 10) / (durations_s.sum() + 1e-9)
            levels.append((10 * np.log10(power), peak_db.max()) if power else None)
        return levels

    def iterate_levels(self) -> Iterator[Row]:
        """Yield (at, length_s, mean_db, peak_db) rows in time order."""
        sql = (
            "SELECT at, length_s, mean_db, peak_db FROM levels WHERE at >= ? AND at < ? ORDER BY at"
        )
        for time_range in self._split_range("levels", (self.start_time, self.end_time)):
            yield from self.reader.fetch_rows(sql, *time_range)

    def iterate_event_batches(
        self, columns: str, time_range: TimeRange | None = None
    ) -> Iterator[list[Row]]:
        """Yield event rows in time order, unlocking between batches. `columns` is trusted SQL."""
        time_range = time_range or (self.start_time, self.end_time)
        for batch_range in self._split_range("events", time_range):
            yield self._fetch_events(columns, batch_range, "at, rowid")

    def fetch_newest_events(self, columns: str, limit: int) -> list[Row]:
        """Return up to `limit` event rows, newest first. `columns` is trusted SQL."""
        order = f"at DESC, rowid DESC LIMIT {limit}"
        return self._fetch_events(columns, (self.start_time, self.end_time), order)

    def _fetch_events(self, columns: str, time_range: TimeRange, order: str) -> list[Row]:
        labels = self.labels if self.is_filtered else []
        condition = f"AND label IN ({', '.join('?' * len(labels))})" if self.is_filtered else ""
        sql = f"SELECT {columns} FROM events WHERE at >= ? AND at < ? {condition} ORDER BY {order}"
        return self.reader.fetch_rows(sql, *time_range, *labels)

    def _split_range(self, table: str, time_range: TimeRange) -> Iterator[TimeRange]:
        """Partition `time_range` into ranges of about `_BATCH_ROWS` rows of `table` each."""
        start, end = time_range
        sql = f"SELECT at FROM {table} WHERE at > ? AND at < ? ORDER BY at LIMIT 1 OFFSET ?"
        while boundary := self._fetch_first_row(sql, start, end, _BATCH_ROWS):
            yield start, boundary[0]
            start = boundary[0]
        yield start, end

    def _fetch_carryover_s(self, label: str, edge: float) -> float:
        """Return the duration by which the last event of `label` before `edge` extends past it."""
        # A file is processed faster than real time, so its events can end after the last write.
        if edge >= self._last_write_time:
            return 0.0
        row = self._fetch_first_row(_CARRYOVER_SQL, label, edge)
        return max(0.0, row[0]) if row else 0.0

    def _fetch_merged_ranges(self, table: str) -> list[TimeRange]:
        """Return the ranges of `table` in time order, merging those of concurrent listeners."""
        sql = f"SELECT at, until FROM {table} WHERE until > ? AND at < ? ORDER BY at"
        merged_ranges: list[TimeRange] = []
        for start, end in self.reader.fetch_rows(sql, self.start_time, self.end_time):
            if merged_ranges and start <= merged_ranges[-1][1]:
                start, end = merged_ranges[-1][0], max(end, merged_ranges.pop()[1])
            merged_ranges.append((start, end))
        return merged_ranges

    def _find_gap_cause(self, start: float, end: float) -> str:
        """Return the first sentence of the gap's first status message, or else 'paused'.

        A gap at `start_time` may have begun earlier, so it uses the last preceding fault status.
        """
        sql = "SELECT state, message FROM statuses WHERE at BETWEEN ? AND ? ORDER BY at {} LIMIT 1"
        row = self._fetch_first_row(sql.format(""), start - 0.1, end + _MIN_GAP_S)
        if start == self.start_time:
            previous_row = self._fetch_first_row(sql.format("DESC"), 0, start)
            if previous_row and previous_row[0] not in ("listening", "dropped"):
                row = previous_row
        if not row or row[0] == "listening":
            return "paused"
        return str(row[1].partition(". ")[0].rstrip("."))

    def _fetch_first_row(self, sql: str, *values: object) -> Any:
        return next(iter(self.reader.fetch_rows(sql, *values)), None)


def _find_uncovered_ranges(
    ranges: Sequence[TimeRange], start_time: float, end_time: float
) -> list[TimeRange]:
    """Return the complement of the sorted `ranges`, omitting parts shorter than `_MIN_GAP_S`."""
    clamped_edges = (
        min(max(edge, start_time), end_time) for time_range in ranges for edge in time_range
    )
    edges = [start_time, *clamped_edges, end_time]
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return [(start, end) for start, end in pairs if end - start >= _MIN_GAP_S]
