"""Predictions, and the events that are detected from them.

In each, `source` is the id of the input if the process has several, and otherwise None.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from livecls.audio.samples import Samples

DEFAULT_TOP_K = 5


class EventKind(Enum):
    """How an event ends."""

    UTTERANCE = auto()  # It has already ended when it is detected.
    INTERVAL = auto()  # It is open until its `End`, and may overlap others.
    STATE = auto()  # It is open until its model's next event, an `End` or a gap.


class LabelProbability(NamedTuple):
    """A label and its calibrated probability `p`."""

    label: str
    p: float


@dataclass(slots=True, repr=False)
class Prediction:
    """Probabilities, in the order of `labels`, for the window that ends at input time `at_s`."""

    model: str
    at_s: float
    labels: Sequence[str]
    probabilities: Sequence[float]
    top_k: int = DEFAULT_TOP_K
    is_multi_label: bool = False  # If set, `probabilities` need not sum to 1.
    source: str | None = None

    @property
    def top(self) -> list[LabelProbability]:
        """The `top_k` most probable labels, in descending order."""
        ranked = sorted(
            zip(self.labels, self.probabilities, strict=True), key=lambda pair: -pair[1]
        )
        return [LabelProbability(*pair) for pair in ranked[: self.top_k]]

    @property
    def cmc(self) -> list[float]:
        """Cumulative match characteristic: `cmc[k - 1]` is P(true label is in `top[:k]`).

        If `is_multi_label`, it is P(any label of `top[:k]` is present), assuming independence.
        """
        if self.is_multi_label:
            return [1 - absent for absent in accumulate((1 - p for _, p in self.top), mul)]
        return [min(total, 1.0) for total in accumulate(entry.p for entry in self.top)]

    def __repr__(self) -> str:
        top = ", ".join(f"{label}={p:.2f}" for label, p in self.top)
        return f"<Prediction by {self.model} at {self.at_s:.2f} s: {top}>"


@dataclass(frozen=True, slots=True)
class Event:
    """A label that spans `start_s` to `end_s` and was detected at `at_s`, in seconds of input.

    `time` is the wall-clock time of detection. A sound is still active at `at_s`, and an `End` with
    the same `id` follows. Each source numbers its events from 1.
    """

    id: int
    model: str
    label: str
    confidence: float
    start_s: float
    end_s: float
    at_s: float
    time: datetime
    prediction: Prediction = field(repr=False)
    kind: EventKind = field(default=EventKind.UTTERANCE, repr=False)
    source: str | None = None


@dataclass(frozen=True, slots=True)
class End:
    """The offset of the `Event` with the same `id`. Times are defined as in `Event`."""

    id: int
    model: str
    label: str
    start_s: float
    end_s: float
    at_s: float
    time: datetime
    source: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Capture:
    """The speech that followed `event`, as mono float32 `audio` at 16 kHz.

    Times are defined as in `Event`.
    """

    event: Event
    audio: Samples = field(repr=False)
    start_s: float
    end_s: float
    at_s: float
