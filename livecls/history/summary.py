"""Aggregates of an event log, shared by the terminal view and the HTML report."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from livecls.event_store.queries import EventTotals, Gap, LogQuery
from livecls.event_store.recordings import fetch_newest_recordings
from livecls.history.times import compute_column_edges, compute_day_edges, format_local_time
from livecls.pages import Table
from livecls.text import format_duration

_MAX_LISTED_GAPS, _MAX_LISTED_RECORDINGS = 10, 20
# (Maximum timeline duration in seconds, strftime format of its ticks).
_TICK_FORMATS = (1800, "%H:%M:%S"), (86400, "%H:%M"), (5 * 86400, "%a %H:%M"), (math.inf, "%b %d")
LEVEL_FLOOR_DB = -80


@dataclass
class Timeline:
    """Values per column. Column i covers the Unix times [edges[i], edges[i + 1])."""

    edges: list[float]
    totals_by_label: dict[str, list[EventTotals]]  # In descending order of event count.
    levels: list[tuple[float, float] | None]  # (Mean, peak) in dBFS.
    coverage: list[float]  # The fraction of each column that was spent listening.

    @property
    def step_text(self) -> str:
        return format_duration(self.edges[1] - self.edges[0]).replace(".0", "")

    def get_ticks(self, column_interval: int) -> list[tuple[int, str]]:
        """Return (column index, local time text) for every `column_interval`-th column."""
        range_duration_s = self.edges[-1] - self.edges[0]
        time_format = next(
            time_format
            for max_duration_s, time_format in _TICK_FORMATS
            if range_duration_s < max_duration_s
        )
        return [
            (column, format_local_time(self.edges[column], time_format))
            for column in range(0, len(self.coverage), column_interval)
        ]


class Summary:
    """The gaps of a query's time range, and its event totals per label and local day."""

    def __init__(self, query: LogQuery) -> None:
        self._query, self.gaps = query, query.find_gaps()
        self._day_edges = compute_day_edges(query.start_time, query.end_time)
        daily_totals = {
            label: query.compute_totals(label, self._day_edges) for label in query.labels
        }
        ranked_labels = sorted(
            daily_totals,
            key=lambda label: -sum(totals.event_count for totals in daily_totals[label]),
        )
        self._daily_totals = {
            label: daily_totals[label]
            for label in ranked_labels
            if any(map(any, daily_totals[label]))
        }
        self.labels = list(self._daily_totals)
        self.event_count = sum(
            totals.event_count for label_totals in daily_totals.values() for totals in label_totals
        )

    @property
    def headline(self) -> str:
        query = self._query
        if query.end_time - query.start_time < 0.002:
            return "The log has nothing from that time."
        gap_duration_s = sum(gap.end - gap.start for gap in self.gaps)
        listening_s = query.end_time - query.start_time - gap_duration_s
        listening_text = f"Listened for {format_duration(listening_s)}"
        gap_text = (
            f", and not for {format_duration(gap_duration_s)}" if self.gaps else ", with no gap"
        )
        event_text = f"{self.event_count:,} event{'s' * (self.event_count != 1)}"
        range_text = f"{format_local_time(query.start_time)} to {format_local_time(query.end_time)}"
        return f"{range_text}: {event_text}. {listening_text}{gap_text}."

    def build_timeline(self, max_columns: int) -> Timeline:
        """Bin events, levels and coverage into at most `max_columns` columns of equal duration."""
        query = self._query
        edges = compute_column_edges(query.start_time, query.end_time, max_columns)
        clamped_edges = [min(max(edge, query.start_time), query.end_time) for edge in edges]
        coverage = [
            _compute_listening_duration_s(self.gaps, *time_range)
            / max(time_range[1] - time_range[0], 1e-9)
            for time_range in pairwise(clamped_edges)
        ]
        totals_by_label = {
            label: query.compute_totals(label, edges) for label in self._daily_totals
        }
        return Timeline(edges, totals_by_label, query.compute_levels(edges), coverage)

    def build_daily_rows(self) -> list[dict[str, Any]]:
        """Return one export row for each local day and label that has activity."""
        return [
            {
                "day": format_local_time(start, "%Y-%m-%d"),
                "label": label,
                "events": label_totals[day_index].event_count,
                "minutes": round(label_totals[day_index].duration_s / 60, 2),
            }
            for day_index, start in enumerate(self._day_edges[:-1])
            for label, label_totals in self._daily_totals.items()
            if any(label_totals[day_index])
        ]

    def build_tables(self) -> list[Table]:
        """Return the tables of daily totals, recordings and longest gaps, omitting empty ones."""
        rows: list[tuple[object, ...]] = []
        for day_index, time_range in enumerate(pairwise(self._day_edges)):
            listening_s = _compute_listening_duration_s(self.gaps, *time_range)
            day_cells = (
                format_local_time(time_range[0], "%a %Y-%m-%d"),
                format_duration(listening_s) if listening_s >= 0.05 else "no",
            )
            label_rows = [
                (label, *label_totals[day_index])
                for label, label_totals in self._daily_totals.items()
                if any(label_totals[day_index])
            ]
            for label, event_count, duration_s in label_rows:
                rows.append((*day_cells, label, f"{event_count:,}", f"{duration_s / 60:.1f}"))
                day_cells = "", ""
            if not label_rows and listening_s >= 0.05:
                rows.append((*day_cells, "nothing heard", "", ""))
        longest_gaps = sorted(
            sorted(self.gaps, key=lambda gap: gap.start - gap.end)[:_MAX_LISTED_GAPS]
        )
        title = f"Not listening: the longest of {len(self.gaps):,} gaps"
        tables = [
            Table("By day", ("day", "listened", "label", "events", "minutes"), rows),
            self._build_recording_table(),
            Table(
                title if len(self.gaps) > _MAX_LISTED_GAPS else "Not listening",
                ("from", "for", "because"),
                [
                    (format_local_time(gap.start), format_duration(gap.end - gap.start), gap.cause)
                    for gap in longest_gaps
                ],
            ),
        ]
        return [table for table in tables if table.rows]

    def _build_recording_table(self) -> Table:
        recordings, total_count = fetch_newest_recordings(self._query, _MAX_LISTED_RECORDINGS)
        suffix = f": the newest {len(recordings)} of {total_count:,}"
        return Table(
            "Recordings" + suffix * (total_count > len(recordings)),
            ("from", "for", "events", "source"),
            [
                (format_local_time(start), format_duration(end - start), f"{count:,}", source)
                for start, end, count, source in reversed(recordings)
            ],
        )


def _compute_listening_duration_s(gaps: list[Gap], start: float, end: float) -> float:
    start_index = bisect_left(gaps, start, key=lambda gap: gap.end)
    end_index = bisect_left(gaps, end, key=lambda gap: gap.start)
    overlapping_gaps = gaps[start_index:end_index]
    return end - start - sum(min(gap.end, end) - max(gap.start, start) for gap in overlapping_gaps)
