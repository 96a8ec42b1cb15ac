"""The output that records events, listening intervals, statuses and levels in the event log."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from livecls.audio.sources.protocols import Source
from livecls.detection.events import Event
from livecls.event_store.writer import LogWriter
from livecls.model_format.card import Card, collect_event_labels
from livecls.outputs.json_lines import serialize_event
from livecls.outputs.level import LevelMeter
from livecls.outputs.protocols import Output, OutputFactory, OutputRequest
from livecls.problem_reporting import WarningHandler
from livecls.runtime.results import Status
from livecls.runtime.session import Update
from livecls.text import escape_unprintable

# The maximum listening time that a crash can leave unrecorded.
_HEARTBEAT_INTERVAL_S = 10.0
_MAX_UPDATE_INTERVAL_S = 3.0  # A longer delay between audio blocks ends the listening interval.
_UPDATE_DURATION_SQL = "UPDATE events SET length_s = ? WHERE at = ? AND run = ? AND id = ?"
_UPDATE_CLIP_SQL = (
    "UPDATE events SET clip = ? WHERE at = ? AND id = ? "
    "AND (? IS NULL OR run IN (SELECT id FROM runs WHERE source = ?))"
)


def prepare_outputs(request: OutputRequest) -> OutputFactory:
    """Return the factory of the output for --log."""
    return lambda context: [EventLogOutput(Path(request.settings.log), context.warn)]


class EventLogOutput(Output):
    """Converts updates into SQL statements, which a LogWriter executes on its own thread."""

    # An event's row must be enqueued before the clip thread can enqueue the update of its path.
    receives_updates_first = True

    def __init__(self, path: Path, warn: WarningHandler) -> None:
        self._writer = LogWriter(path, warn)
        self.fault = self._writer.fault
        self._runs: dict[str | None, _RunRecorder] = {}  # By source id.
        self._last_run_id = 0

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        # Sources may start within one tick of the clock.
        self._last_run_id = max(time.time_ns() // 1000, self._last_run_id + 1)
        self._writer.worker.register_source(source_id, is_live=source.live)
        self._runs[source_id] = _RunRecorder(self._writer, self._last_run_id, source, source_id)

    def handle_update(self, update: Update) -> None:
        self._runs[update.source].handle_update(update)

    def handle_status(self, status: Status) -> None:
        self._runs[status.source].handle_status(status)

    def handle_source_end(self, source_id: str | None) -> None:
        self._runs[source_id].close()

    def attach_clip(self, event: Event, clip_path: Path) -> None:
        """Store `clip_path` in the event's row, which may be in an earlier run of its source."""
        path = str(clip_path.absolute()).encode(errors="replace").decode()
        source_name = event.source and escape_unprintable(event.source)
        values = path, event.time.timestamp(), event.id, source_name, source_name
        self._writer.worker.put_from_source(event.source, (_UPDATE_CLIP_SQL, values))

    def flush(self) -> None:
        self._writer.worker.flush()

    def release_backpressure(self) -> None:
        self._writer.worker.release_backpressure()

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        self._writer.close(get_deadline_s)


class _RunRecorder:
    """Writes the rows of one run, which lasts from the start of one source to its end."""

    def __init__(
        self, writer: LogWriter, run_id: int, source: Source, source_id: str | None
    ) -> None:
        self._writer, self._run_id, self._meter = writer, run_id, LevelMeter()
        self._source, self._source_id = source, source_id
        self._source_name = escape_unprintable(source_id or source.name)
        self._last_update: Update | None = None
        self._cards: Sequence[Card] = ()
        self._position_s = 0.0
        # Attributes named `*_time` are Unix times. This one is None outside a listening interval.
        self._listening_start_time: float | None = None
        self._last_audio_time = self._heartbeat_time = self._level_start_time = 0.0
        self._run_start_time = time.time()
        self._write_heartbeat()

    def handle_update(self, update: Update) -> None:
        self._cards = update.cards
        if update.paused:
            self._close_listening_interval()
        elif len(update.samples):
            self._extend_listening_interval(update)
        # A heartbeat with each event keeps it inside a listening interval if the log is renamed.
        if update.events or not 0 <= time.time() - self._heartbeat_time < _HEARTBEAT_INTERVAL_S:
            self._write_heartbeat()
        for event in update.events:
            self._insert_event(event)
        for event in update.closed_events:
            self._update_event_duration(event, event.end_s)
        self._last_update = update  # Assigned last: a heartbeat must not update an unwritten row.

    def handle_status(self, status: Status) -> None:
        row = time.time(), self._run_id, status.state, escape_unprintable(status.message)
        self._enqueue_statement("INSERT INTO statuses VALUES (?, ?, ?, ?)", *row)
        if status.state != "dropped":
            self._close_listening_interval()

    def close(self) -> None:
        self._close_listening_interval()
        self._write_heartbeat()

    def _extend_listening_interval(self, update: Update) -> None:
        now = time.time()
        duration_s = len(update.samples) / self._source.rate_hz
        has_skipped_audio = update.position_s - duration_s - self._position_s > 1e-3
        if (
            has_skipped_audio
            or not update.cards
            or not 0 <= now - self._last_audio_time < _MAX_UPDATE_INTERVAL_S
        ):
            self._close_listening_interval()
        self._position_s = update.position_s
        if update.status.state != "listening" or not update.cards:
            return
        if self._listening_start_time is None:
            self._listening_start_time = (
                now - min(duration_s, _MAX_UPDATE_INTERVAL_S) * self._source.live
            )
            self._heartbeat_time = 0.0
        self._last_audio_time = now
        if (
            now // 60 != self._level_start_time // 60
            or self._meter.sample_count >= 60 * self._source.rate_hz
        ):
            self._write_level()
        if not self._meter.sample_count:
            self._level_start_time = now
        self._meter.add_samples(update.samples)

    def _close_listening_interval(self) -> None:
        if self._listening_start_time is not None:
            self._write_heartbeat()
            self._write_level()
            self._listening_start_time = None

    def _insert_event(self, event: Event) -> None:
        record = serialize_event(event)
        self._enqueue_statement(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            event.time.timestamp(),
            record["time"],
            self._run_id,
            *(record[name] for name in ("id", "model", "label", "confidence", "start_s", "at_s")),
            round(event.end_s - event.start_s, 3),
        )

    def _update_event_duration(self, event: Event, end_s: float) -> None:
        duration_s = round(max(0, end_s - event.start_s), 3)
        key = event.time.timestamp(), self._run_id, event.id
        self._enqueue_statement(_UPDATE_DURATION_SQL, duration_s, *key)

    def _write_heartbeat(self) -> None:
        """Persist the run, its labels, the listening interval and the durations of open events."""
        self._heartbeat_time = time.time()
        row = self._run_id, self._run_start_time, self._heartbeat_time, self._source_name
        self._enqueue_statement(
            "REPLACE INTO runs VALUES (?, max(?, file_start_time()), ?, ?)", *row
        )
        labels = json.dumps(collect_event_labels(self._cards))
        self._enqueue_statement(
            "INSERT OR IGNORE INTO labels SELECT value FROM json_each(?)", labels
        )
        if self._listening_start_time is None:
            return
        interval_row = self._listening_start_time, self._last_audio_time, self._run_id
        self._enqueue_statement(
            "REPLACE INTO listening VALUES (max(?, file_start_time()), ?, ?)", *interval_row
        )
        for event in self._last_update.open_events if self._last_update else ():
            self._update_event_duration(event, self._position_s)

    def _write_level(self) -> None:
        if duration_s := self._meter.sample_count / self._source.rate_hz:
            row = (
                self._level_start_time,
                self._run_id,
                round(duration_s, 3),
                *self._meter.pop_level(),
            )
            self._enqueue_statement("INSERT INTO levels VALUES (?, ?, ?, ?, ?)", *row)

    def _enqueue_statement(self, sql: str, *values: object) -> None:
        self._writer.worker.put_from_source(self._source_id, (sql, values))
