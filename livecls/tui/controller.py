"""The UI's session lifecycle, and the buffer between the inference thread and the UI."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from livecls.audio.sources.factory import SourceOptions
from livecls.audio.sources.protocols import Source
from livecls.bounded_queue import BoundedQueue
from livecls.detection.events import End, Event, EventKind
from livecls.detection.registry import get_event_kind
from livecls.detection.thresholds import Thresholds
from livecls.errors import LiveclsError
from livecls.model_format.card import collect_event_labels
from livecls.outputs.dispatcher import OutputDispatcher
from livecls.phrases.card_builder import format_reliability_warning
from livecls.runtime.model import Model
from livecls.runtime.results import Status
from livecls.runtime.session import Session, Update
from livecls.tui.corrections import CorrectionBuffer
from livecls.workers import call_with_timeout

if TYPE_CHECKING:
    from livecls.audio.sources.demo import Caption

DEVICE_TIMEOUT_S = 1.5  # For calls to the audio backend, which block the UI thread.
_MAX_QUEUED_UPDATES, _MAX_QUEUED_EVENTS, _MAX_QUEUED_WARNINGS = 64, 200, 100


@dataclass
class SessionContext:
    """Dependencies that are shared by every session that the UI starts."""

    dispatcher: OutputDispatcher = field(default_factory=lambda: OutputDispatcher(()))
    warnings: BoundedQueue[str] = field(default_factory=lambda: BoundedQueue(_MAX_QUEUED_WARNINGS))
    auxiliary_models: Sequence[Model] = ()
    # Applied to a microphone that is selected in the UI.
    source_options: SourceOptions = field(default_factory=SourceOptions)


class UpdateBuffer:
    """A session observer with bounded queues, so that the UI never blocks the inference thread."""

    def __init__(self) -> None:
        self.updates = BoundedQueue[Update](_MAX_QUEUED_UPDATES)
        self.events = BoundedQueue[Event | End](_MAX_QUEUED_EVENTS)
        self.has_ended = False
        self.error: Exception | None = None

    def on_update(self, update: Update) -> None:
        self.updates.put(update)
        for event in update.sort_events_and_ends():
            self.events.put(event)

    def on_status(self, status: Status) -> None:
        """The UI reads `Session.status` and `Session.dropped_s` when it draws a frame."""

    def on_end(self, error: Exception | None) -> None:
        self.error, self.has_ended = error, True


class SessionController:
    """Owns the current session. Models and thresholds persist when the source changes."""

    def __init__(
        self, models: Sequence[Model], thresholds: Thresholds, context: SessionContext
    ) -> None:
        self.models, self.thresholds, self.context = models, thresholds, context
        self.session: Session | None = None
        self.buffer, self.corrections = UpdateBuffer(), CorrectionBuffer(0, [])

    def start(self, source: Source | LiveclsError, *, enable_outputs: bool = True) -> None:
        """Start a session on `source`, or report it if it is an error.

        Events reach the outputs (log, commands, MQTT) only if `enable_outputs` is true.
        """
        self.buffer = UpdateBuffer()
        if isinstance(source, LiveclsError):
            self.buffer.on_end(source)
            return
        self.session = Session(
            source,
            self.models,
            self.context.dispatcher.create_observer(source, self.buffer)
            if enable_outputs
            else self.buffer,
            thresholds=self.thresholds,
            auxiliary_models=self.context.auxiliary_models,
            step_every_hop=True,
        )
        self.session.start()

    def switch_source(self, open_source: Callable[[], Source], *, enable_outputs: bool) -> None:
        """Restart on the result of `open_source`, which has `DEVICE_TIMEOUT_S` to return."""
        self.stop()  # Close the old source first: some devices allow only one open stream.
        try:
            self.start(
                call_with_timeout(DEVICE_TIMEOUT_S, open_source), enable_outputs=enable_outputs
            )
        except LiveclsError as error:
            self.start(error)

    def stop(self) -> None:
        """Stop the current session, if there is one."""
        if self.session is not None:
            self.session.stop()
            self.session = None

    def set_models(self, models: Sequence[Model], *, keep_clips: bool = False) -> None:
        """Replace the models. Clips buffered for correction are discarded unless `keep_clips`."""
        self.models = models
        if self.session is not None:
            self.session.models = models
            if not keep_clips:
                self.corrections = CorrectionBuffer(self.session.source.rate_hz, models)

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Apply `thresholds` to the current session and later ones."""
        self.thresholds = thresholds
        if self.session is not None:
            self.session.thresholds = thresholds

    def allow_labels(self, labels: Sequence[str]) -> None:
        """Add `labels` to the --only filter, if there is one."""
        if allowed_labels := self.thresholds.only:
            self.set_thresholds(replace(self.thresholds, only=[*allowed_labels, *labels]))

    @property
    def captions(self) -> Sequence["Caption"]:
        """The captions of the demo source. Empty for other sources."""
        return getattr(self.session and self.session.source, "captions", ())

    def get_display_status(self) -> tuple[str, str]:
        """Return (state for the title bar, notice text). Re-raises an unexpected session error."""
        buffer = self.buffer
        if isinstance(buffer.error, LiveclsError):
            return "not listening", str(buffer.error)
        if buffer.error is not None:
            raise buffer.error
        if buffer.has_ended:
            return "finished", "The input has ended."
        if self.session is not None and self.session.paused:
            return "paused", ""
        if self.session is not None and (status := self.session.status).state != "listening":
            return status.state, status.message
        return "listening", self._get_configuration_warning() if self.models else ""

    def _get_configuration_warning(self) -> str:
        cards, allowed_labels = [model.card for model in self.models], self.thresholds.only
        is_disabled = (
            math.isinf(min(self.thresholds.compute_label_thresholds(card))) for card in cards
        )
        if allowed_labels and not self.context.auxiliary_models and all(is_disabled):
            return f"This model gives no events: --only allows just {', '.join(allowed_labels)}."
        if self.captions and EventKind.UTTERANCE not in map(get_event_kind, cards):
            return "The demo is only speech. Press i for a microphone, or m for a keyword model."
        if (wake := self.thresholds.wake) and set(wake).isdisjoint(collect_event_labels(cards)):
            return f"This model lacks the wake word {', '.join(wake)}. Press w to add it."
        return " ".join(filter(None, map(format_reliability_warning, cards)))
