"""The inference thread: it reads a source, steps the models and notifies an observer."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from livecls.audio.samples import NO_SAMPLES, Samples
from livecls.audio.sources.protocols import Block, Source
from livecls.detection.events import DEFAULT_TOP_K, Capture, End, Event
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import NO_CHANGES, EventChanges, EventTracker
from livecls.errors import DamagedAudioError
from livecls.model_format.card import Card
from livecls.runtime.capture import SpeechCapturer
from livecls.runtime.corrector import find_applied_example
from livecls.runtime.input_monitor import InputMonitor
from livecls.runtime.model import Model
from livecls.runtime.model_runner import ModelRunner
from livecls.runtime.results import Result, Status
from livecls.runtime.scheduler import Scheduler
from livecls.runtime.stream import StreamGroup
from livecls.workers import WorkerGroup

_PAUSE_POLL_INTERVAL_S = 0.05
STOP_TIMEOUT_S = 0.8


class Update(NamedTuple):
    """A block of mono audio at the source's rate, and the models' output for it."""

    samples: Samples
    results: list[Result]  # One per model, excluding auxiliary models.
    events: Sequence[Event]
    ends: Sequence[End]
    position_s: float  # Input time at the end of `samples`.
    cards: Sequence[Card]  # One per active model, including auxiliary models.
    status: Status  # The input's current status.
    paused: bool = False
    open_events: Sequence[Event] = ()  # After this block.
    closed_events: Sequence[Event] = ()  # In this block, each with its final `end_s`.
    is_final: bool = False  # The session's last update, which closes every open event.
    captures: Sequence[Capture] = ()  # Those that ended in this block.

    @property
    def source(self) -> str | None:
        """The id of the input if the process has several, and otherwise None."""
        return self.status.source

    def sort_events_and_ends(self) -> list[Event | End]:
        """Return `events` and `ends` as one list, ordered by `at_s`."""
        items: list[Event | End] = [*self.events, *self.ends]
        return sorted(items, key=lambda item: item.at_s)


class Observer(Protocol):
    """Callbacks on the inference thread. Blocking pauses a file and adds latency to live input."""

    def on_update(self, update: Update) -> None:
        """Receive each block. Updates without samples also arrive during pauses and stalls."""

    def on_status(self, status: Status) -> None:
        """Receive a live source's state changes and gaps."""

    def on_end(self, error: Exception | None) -> None:
        """Receive the exception that ended the session, or None. This is the last call."""


class Session:
    """Runs `models` on `source` in a thread, and closes `source` when the thread ends.

    `models`, `thresholds` and `paused` may be assigned at any time. `auxiliary_models` produce
    events but no results, and run only while `models` is not empty. Unless `step_every_hop` is set,
    the thread sleeps while no event is possible. `source_id` is the `source` of every event, end,
    prediction and status. A `scheduler` batches the model steps with those of other sessions.
    The corrections that the user has applied suppress or relabel events.
    """

    def __init__(
        self,
        source: Source,
        models: Sequence[Model],
        observer: Observer,
        *,
        thresholds: Thresholds,
        top_k: int = DEFAULT_TOP_K,
        auxiliary_models: Sequence[Model] = (),
        step_every_hop: bool = False,
        source_id: str | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.source_id, self._scheduler = source_id, scheduler
        self._auxiliary_models, self._step_every_hop = auxiliary_models, step_every_hop
        self.source, self.models, self.thresholds = source, models, thresholds
        self.paused = self._has_finished = False
        self.position_s = self.dropped_s = self.latency_s = 0.0
        self._observer, self._top_k = observer, top_k
        self._monitor = InputMonitor(source, now_s=time.monotonic(), source_id=source_id)
        self._tracker = EventTracker()
        capture_labels = thresholds.capture_after
        self._capturer = SpeechCapturer(capture_labels, source.rate_hz) if capture_labels else None
        self._streams = self._create_streams((), thresholds)
        self._applied_config: tuple[Sequence[Model], Thresholds | None] = (), None
        # Exiting during a model step would abort the process.
        self._workers = WorkerGroup("inference", exit_timeout_s=STOP_TIMEOUT_S)

    @property
    def status(self) -> Status:
        """The current status of the input."""
        return self._monitor.status

    def start(self) -> None:
        """Start the inference thread."""
        self._workers.start(self._run_thread)

    def cancel(self) -> None:
        """Request that the thread ends, without waiting for it."""
        self._workers.cancel()

    def stop(self, timeout_s: float = STOP_TIMEOUT_S) -> None:
        """Stop the thread, waiting at most `timeout_s` seconds if the source or observer blocks."""
        self._workers.stop(timeout_s)

    def _run_thread(self) -> None:
        failure = None
        try:
            with closing(self.source):
                try:
                    self._process_source()
                finally:
                    if not self._has_finished:
                        self._end_open_events(is_final=True)
        except Exception as error:  # The observer re-raises it on the caller's thread.
            failure = error
        self._observer.on_end(failure)

    def _process_source(self) -> None:
        while not self._workers.is_cancelled:
            if self.paused and not self.source.live:
                self._workers.wait_for_cancellation(_PAUSE_POLL_INTERVAL_S)
                continue
            self._apply_config_changes()
            idle_s = 0.0 if self._step_every_hop else max(0.0, self._streams.time_to_next_step_s)
            try:
                block = self.source.read(idle_s)
            except DamagedAudioError:
                self._finish_streams()
                raise
            if block is None:
                self._finish_streams()
                return
            if self.source.live:
                for status in self._monitor.check_block(block, now_s=time.monotonic()):
                    if status.state in ("stalled", "disconnected"):
                        self._end_open_events()
                    self._observer.on_status(status)
            self._process_block(block)

    def _finish_streams(self) -> None:
        self._publish_update(NO_SAMPLES, *self._streams.finish(), is_final=True)
        self._has_finished = True

    def _create_streams(self, models: Sequence[Model], thresholds: Thresholds) -> StreamGroup:
        runners = [
            ModelRunner(
                model.card,
                self._scheduler.create_stepper(model.engine)
                if self._scheduler
                else model.engine.create_stepper(),
                thresholds=thresholds,
                top_k=self._top_k,
                source_id=self.source_id,
                find_example=find_applied_example,
            )
            for model in (models and [*models, *self._auxiliary_models])
        ]
        streams = StreamGroup(
            runners, self._tracker, rate_hz=self.source.rate_hz, origin_s=self.position_s
        )
        if self._step_every_hop:
            streams.disable_batching()
        return streams

    def _apply_config_changes(self) -> None:
        models, thresholds = self.models, self.thresholds
        if models is self._applied_config[0] and thresholds is self._applied_config[1]:
            return
        if models is not self._applied_config[0]:
            self._end_open_events()
            self._streams = self._create_streams(models, thresholds)
        self._streams.set_thresholds(thresholds)
        self._applied_config = models, thresholds

    def _process_block(self, block: Block) -> None:
        start_time_s, duration_s = time.monotonic(), len(block.samples) / self.source.rate_hz
        is_discarded = self.paused and self.source.live
        self.dropped_s += block.skipped_s if self.source.live else 0.0
        self.position_s += block.skipped_s + duration_s
        if gap_s := block.skipped_s + (duration_s if is_discarded else 0):
            self._streams.skip(gap_s)
        if duration_s and not is_discarded:
            results, changes = self._streams.feed(block.samples)
            self.latency_s = block.age_s + duration_s + time.monotonic() - start_time_s
            self._publish_update(block.samples, results, changes)
        else:  # Outputs need `position_s` to advance even without audio.
            changes = self._streams.feed(NO_SAMPLES)[1] if gap_s else NO_CHANGES
            self._publish_update(NO_SAMPLES, [], changes, paused=is_discarded)

    def _end_open_events(self, *, is_final: bool = False) -> None:
        """Reset the models without padding, which could make a truncated sentence a keyword."""
        if self._streams.runners:
            self._streams.skip(0)
            results, changes = self._streams.feed(NO_SAMPLES)
            self._publish_update(NO_SAMPLES, results, changes, is_reset=True, is_final=is_final)

    def _publish_update(
        self,
        samples: Samples,
        results: list[Result],
        changes: EventChanges,
        *,
        paused: bool = False,
        is_reset: bool = False,
        is_final: bool = False,
    ) -> None:
        captures = self._capturer and self._capturer.process_block(
            samples, results, self.position_s, is_last=is_reset or is_final
        )
        self._observer.on_update(
            Update(
                samples,
                results[: len(results) - len(self._auxiliary_models)],
                changes.events,
                changes.ends,
                self.position_s,
                self._streams.cards,
                self._monitor.status,
                paused,
                self._tracker.open_events,
                changes.closed_events,
                is_final,
                captures or (),
            )
        )
