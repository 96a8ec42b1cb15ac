"""The interface between OutputDispatcher and the outputs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from livecls.audio.sources.protocols import Source
from livecls.detection.events import Event
from livecls.detection.thresholds import Thresholds
from livecls.errors import SettingsError
from livecls.labels import WILDCARD_LABEL, resolve_labels
from livecls.model_format.card import Card, collect_event_labels
from livecls.problem_reporting import FaultState, WarningHandler
from livecls.runtime.results import Status
from livecls.runtime.session import Update
from livecls.settings import Settings


class OutputRequest(NamedTuple):
    """The settings and model cards from which outputs are configured."""

    settings: Settings
    cards: Sequence[Card]
    thresholds: Thresholds
    only_labels: Collection[str]  # The labels listed in --only.

    @property
    def labels(self) -> list[str]:
        return collect_event_labels(self.cards)

    @property
    def clip_labels(self) -> list[str]:
        return resolve_labels(self.settings.clip_labels, self.labels)

    def check_labels_enabled(self, labels: Iterable[str]) -> None:
        """Raise SettingsError if the label filter excludes any of `labels`."""
        for label in labels:
            if label != WILDCARD_LABEL and not self.thresholds.is_label_allowed(label):
                raise SettingsError(
                    f"Label {label!r} never fires: --only or the `only` setting excludes it. "
                    "Add it to that list."
                )


class OutputContext(NamedTuple):
    """The runtime dependencies that an OutputFactory receives."""

    warn: WarningHandler
    in_ui: bool
    outputs: Sequence["Output"]  # Complete only after every factory has run.


type OutputFactory = Callable[[OutputContext], Iterable["Output"]]


class Output:
    """Base class of event sinks.

    The `handle_*` methods run on the source's inference thread, and may block it only if the source
    is a file or a pipe. Calls for different sources are concurrent, so state is keyed by source id:
    `source_id`, `update.source` or `status.source`. It is None if the process has one source.
    """

    name = ""
    receives_updates_first = False  # Before the other outputs, whatever the order of closing.
    fault: "FaultState | None" = None

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        """Called before each source's first update. The UI can switch sources."""

    def handle_update(self, update: Update) -> None:
        """Called for each block of audio, with the events that it produced."""
        raise NotImplementedError

    def handle_status(self, status: Status) -> None:
        """Called when the source reports a status."""

    def handle_source_end(self, source_id: str | None) -> None:
        """Called after each source's last update."""

    def attach_clip(self, event: Event, clip_path: Path) -> None:
        """Record the clip file of `event`. Called on the thread that saved the clip."""

    def flush(self) -> None:
        """Block until all received updates would survive a crash. Called on another thread."""

    def release_backpressure(self) -> None:
        """Stop blocking the inference threads. Called on another thread during shutdown."""

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        """Finish pending work by the monotonic deadline, which a shutdown request can shorten."""
