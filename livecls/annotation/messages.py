"""The messages that the analysis of one recording produces. Times are seconds of input."""

from typing import NamedTuple


class EventRow(NamedTuple):
    """An event. A later row with the same `id` has its final `end_s`."""

    id: int
    model: str
    label: str
    confidence: float
    start_s: float
    end_s: float
    at_s: float


class ClipRow(NamedTuple):
    """The absolute path of an event's clip."""

    event_id: int
    path: str


class LevelRow(NamedTuple):
    """The level, in dBFS, of about a minute of audio that contains no gap."""

    start_s: float
    length_s: float
    mean_db: float
    peak_db: float


class Progress(NamedTuple):
    """The range that a job has processed so far, as estimated fractions of the recording."""

    start_fraction: float
    end_fraction: float


class Notice(NamedTuple):
    """A warning for the user."""

    message: str


class Start(NamedTuple):
    """The analysis starts or restarts, which invalidates any earlier rows."""


class Completion(NamedTuple):
    """The last message of an analysis. `damage` describes any audio that could not be decoded."""

    duration_s: float
    rate_hz: int
    damage: str


class Failure(NamedTuple):
    """The last message of an analysis that has no usable result."""

    message: str


type Row = EventRow | ClipRow | LevelRow
type Message = Row | Progress | Notice | Start | Completion | Failure
