"""Result types of streams and sessions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from livecls.arrays import Probabilities
from livecls.detection.events import End, Event, Prediction
from livecls.detection.localizer import Offset, Onset

type InputState = Literal["listening", "muted", "stalled", "disconnected", "dropped"]


@dataclass(frozen=True, slots=True)
class Status:
    """The state of the input, with a one-line message for the user."""

    state: InputState
    message: str
    source: str | None = None  # The id of the input, if the process has several.


class StreamMetadata(NamedTuple):
    """The fields common to all predictions of a stream."""

    model: str
    labels: Sequence[str]
    hop_s: float
    top_k: int
    is_multi_label: bool
    source: str | None


@dataclass(slots=True, eq=False)
class HopBatch:
    """The output of one model step, which is pending while `run_deferred_step` is set."""

    probabilities: Probabilities
    run_deferred_step: Callable[[], None] | None = None

    def get_probabilities(self) -> Probabilities:
        """Return the (hops, labels) array, running the deferred step first if it is pending."""
        if step := self.run_deferred_step:
            step()
        return self.probabilities

    def __reduce__(self) -> tuple[type["HopBatch"], tuple[Probabilities]]:
        return HopBatch, (self.get_probabilities(),)


@dataclass(slots=True, eq=False)
class Result:
    """A stream's output for one chunk of audio. Predictions are computed lazily."""

    events: list[Event]
    ends: list[End]
    # The detector's output, before deduplication across models and cooldowns.
    detections: Sequence[Onset | Offset] = field(repr=False)
    _batch: HopBatch = field(repr=False)
    _start_index: int = field(repr=False)
    _end_index: int = field(repr=False)
    _first_hop_end_s: float = field(repr=False)
    _metadata: StreamMetadata = field(repr=False)

    @property
    def model(self) -> str:
        """The name of the model."""
        return self._metadata.model

    @property
    def probabilities(self) -> Probabilities:
        """An array of shape (hops, labels). Reading a deferred hop steps the pending hops."""
        if self._start_index == self._end_index:
            return self._batch.probabilities[:0]
        return self._batch.get_probabilities()[self._start_index : self._end_index]

    @property
    def predictions(self) -> list[Prediction]:
        """One prediction per row of `probabilities`."""
        model, labels, hop_s, top_k, is_multi_label, source = self._metadata
        return [
            Prediction(
                model,
                round(self._first_hop_end_s + hop * hop_s, 6),
                labels,
                row,
                top_k,
                is_multi_label,
                source=source,
            )
            for hop, row in enumerate(self.probabilities.tolist())
        ]
