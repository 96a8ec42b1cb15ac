"""The interface between a task's detector and the event tracker."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Detection(NamedTuple):
    """The onset or offset of a label. Times are in seconds before the end of the current hop."""

    label_index: int
    start_ago_s: float | None = None  # None for a keyword: the tracker estimates its span.
    end_ago_s: float | None = None  # Set only for the offset of an earlier detection.
    # Keywords only: hops since the threshold crossing, and the probabilities at peak confidence.
    trigger: tuple[int, Sequence[float]] | None = None


class Detector(Protocol):
    """A state machine over per-hop probabilities. Sequences are indexed like `card.labels`."""

    thresholds: Sequence[float]  # Infinite for a label that must not produce events.
    min_durations_s: Sequence[float]

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return its detections."""

    def get_min_hops_to_detection(self) -> int:
        """Return a lower bound on the number of steps until the next detection, for any input."""

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state, and return the offsets of any active sounds."""
