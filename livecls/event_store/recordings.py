"""The runs of annotated recordings, which have negative ids and the recording's own time."""

from typing import NamedTuple

from livecls.event_store.queries import LogQuery

_RECORDINGS_SQL = """
SELECT id, at, until, source, count(*) OVER () FROM runs
WHERE id < 0 AND until > ? AND at < ? ORDER BY at DESC, source DESC LIMIT ?
"""
_LABEL_COUNTS_SQL = """
SELECT label, count(*) FROM events INDEXED BY events_by_time
WHERE at >= ? AND at < ? AND run = ? GROUP BY label
"""
# An event's time is rounded, so it can be just outside its run.
RUN_MARGIN_S = 1.0


class RecordingSummary(NamedTuple):
    """A recording's range in Unix time, and the number of its events that match a query."""

    start: float
    end: float
    event_count: int
    source: str


def build_source_sql(expression: str = "source") -> str:
    """Return a subquery of `events` that evaluates the trusted `expression` on the event's run."""
    return f"(SELECT {expression} FROM runs WHERE runs.id = events.run)"


def is_recording_run(run_id: int) -> bool:
    """Whether `annotate` wrote the run. A listener's run id is a positive timestamp."""
    return run_id < 0


def fetch_newest_recordings(query: LogQuery, limit: int) -> tuple[list[RecordingSummary], int]:
    """Return up to `limit` recordings that overlap `query`, newest first, and their total count."""
    fetch_rows, summaries = query.reader.fetch_rows, []
    rows = fetch_rows(_RECORDINGS_SQL, query.start_time, query.end_time, limit)
    for run_id, start, end, source, _ in rows:
        time_range = (
            max(start - RUN_MARGIN_S, query.start_time),
            min(end + RUN_MARGIN_S, query.end_time),
        )
        label_counts = fetch_rows(_LABEL_COUNTS_SQL, *time_range, run_id)
        event_count = sum(count for label, count in label_counts if label in query.labels)
        summaries.append(RecordingSummary(start, end, event_count, source))
    return summaries, rows[0][-1] if rows else 0
