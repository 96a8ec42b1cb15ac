"""The output that writes JSON lines to standard output."""

import select
import sys
from collections.abc import Callable
from typing import Any

from livecls.audio.sources.protocols import Source
from livecls.outputs.json_lines import (
    encode_json_line,
    serialize_capture,
    serialize_event,
    serialize_prediction,
    serialize_status,
    write_all,
)
from livecls.outputs.protocols import Output
from livecls.runtime.results import Status
from livecls.runtime.session import Update
from livecls.runtime.source_queue import SourceQueueWorker

MAX_QUEUED_LINES = 10_000
# Pipe writes of up to PIPE_BUF bytes are atomic, so a reader never receives a partial line.
_ATOMIC_WRITE_BYTES = getattr(select, "PIPE_BUF", 512)


class JsonLinesOutput(Output):
    """Writes unbuffered lines on a worker thread, so a stalled reader cannot block live input."""

    def __init__(
        self,
        *,
        include_predictions: bool,
        before_write: Callable[[], None],
        on_failure: Callable[[OSError], None],
    ) -> None:
        """`before_write` and `on_failure` are called on the worker thread."""
        self._include_predictions = include_predictions
        self._before_write, self._on_failure = before_write, on_failure
        self._worker = SourceQueueWorker(self._write_lines, max_size=MAX_QUEUED_LINES)
        self._skipped_counts: dict[str | None, int] = {}  # Has a key for each live source.
        self._has_several_sources = False

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        self._has_several_sources = source_id is not None
        self._skipped_counts.pop(source_id, None)
        if source.live:
            self._skipped_counts[source_id] = 0
        self._worker.register_source(source_id, is_live=source.live)

    def handle_update(self, update: Update) -> None:
        if not (update.events or update.ends or update.captures or self._include_predictions):
            return
        source_id, skipped_counts = update.source, self._skipped_counts
        records = [*map(serialize_event, update.events), *map(serialize_event, update.ends)]
        records += map(serialize_capture, update.captures)
        # Skip live predictions once the queue is half full, so that they cannot evict events.
        is_congested = self._worker.unfinished_count > MAX_QUEUED_LINES // 2
        if self._include_predictions and is_congested and source_id in skipped_counts:
            skipped_counts[source_id] += sum(len(result.probabilities) for result in update.results)
        elif self._include_predictions:
            records[:0] = [
                serialize_prediction(prediction)
                for result in update.results
                for prediction in result.predictions
            ]
        records.sort(key=lambda record: record["at_s"])
        if records and not is_congested and skipped_counts.get(source_id):
            records.insert(0, _serialize_dropped_status(skipped_counts[source_id], source_id))
            skipped_counts[source_id] = 0
        for record in records:
            self._worker.put_from_source(source_id, encode_json_line(record))

    def handle_status(self, status: Status) -> None:
        self._worker.put_from_source(status.source, encode_json_line(serialize_status(status)))

    def release_backpressure(self) -> None:
        self._worker.release_backpressure()

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        self._worker.stop(get_deadline_s)

    def _write_lines(self, lines: list[str]) -> None:
        self._before_write()
        if dropped_count := self._worker.pop_dropped_count():
            record = _serialize_dropped_status(dropped_count, None)
            if self._has_several_sources:  # The dropped lines may be from any source.
                record["source"] = None
            lines = [encode_json_line(record), *lines]
        try:
            text = ""
            for line in lines:
                if len(text) + len(line) > _ATOMIC_WRITE_BYTES:
                    write_all(sys.stdout.fileno(), text.encode())
                    text = ""
                text += line
            write_all(sys.stdout.fileno(), text.encode())
        except OSError as error:
            self._on_failure(error)


def _serialize_dropped_status(line_count: int, source_id: str | None) -> dict[str, Any]:
    message = f"Dropped {line_count} lines. Read standard output faster."
    return serialize_status(Status("dropped", message, source_id))
