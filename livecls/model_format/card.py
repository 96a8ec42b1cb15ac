"""The model card: a model's metadata and evaluation results.

Field names are the JSON keys of stored cards. docs/results.md defines the metrics.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr, replace

from livecls.labels import SILENCE, UNKNOWN, is_background
from livecls.model_format.architectures import get_architecture_format
from livecls.model_format.detector_config import DetectorConfig, Duration
from livecls.model_format.heads import (
    Calibration,
    Head,
    Labels,
    PositiveInt,
    SensitivityThresholds,
    create_softmax_head,
    validate_heads,
)
from livecls.model_format.network_options import NetworkOptions

FORMAT_VERSION = 2
SENSITIVITIES = range(1, 10)
DEFAULT_SENSITIVITY = 5

Similarity = Annotated[float, Meta(ge=-1, le=1)]
TaskName = Literal["keywords", "sounds", "scenes"]


class Proportion(Struct, frozen=True):
    """A ratio stored as counts, so that its confidence interval can be computed."""

    count: int
    total: int

    @property
    def fraction(self) -> float:
        return self.count / self.total


class DetectionCounts(Struct, frozen=True):
    """Streaming detection results on `total` positive segments."""

    total: int
    caught: int  # True positive segments.
    wrong: int  # Events with an incorrect label.
    repeated: int  # Segments with a duplicate event.
    median_delay_s: float  # From the end of a keyword, or from the onset of a sound.


class FalsePositiveCounts(Struct, frozen=True):
    """The number of `events` in `hours` of negative audio."""

    events: int
    hours: float


class SceneStability(Struct, frozen=True):
    """Label changes in ten-minute recordings of one scene each."""

    places: int  # The recording count.
    steady: int  # Recordings with an initial label and at most one change.
    changes: int


class ConfidenceBin(Struct, frozen=True):
    """A reliability diagram bin: windows whose top-`rank` probability is in (`low`, `high`]."""

    condition: str
    rank: int
    low: float
    high: float
    windows: int
    stated: float  # Mean predicted probability.
    observed: float  # Top-`rank` accuracy.


class OperatingPoint(Struct, frozen=True):
    """Detections and false positives at one sensitivity, keyed by condition."""

    catches: dict[str, DetectionCounts]
    alarms: dict[str, FalsePositiveCounts]


class ClipResults(Struct, frozen=True, kw_only=True):
    """Clip classification metrics."""

    accuracy: float
    classes: dict[str, Proportion]  # Recall per label.
    precision: dict[str, Proportion] = {}
    confusion: dict[str, dict[str, int]] = {}  # confusion[true_label][predicted_label]
    cmc: list[float]  # cmc[k - 1] is the top-k accuracy.


class CrossValidationResults(ClipResults, frozen=True, kw_only=True):
    """Clip metrics pooled over all folds."""

    folds: dict[str, float]  # Accuracy per fold.
    spread: float  # The standard deviation of the fold accuracies.


class EvaluationResults(ClipResults, frozen=True, kw_only=True):
    """Clip metrics and streaming metrics. The dictionaries added here are keyed by condition."""

    # If the unknown class has words of other datasets: the metrics with those of the keywords' own.
    standard_clips: ClipResults | None = None
    catches: dict[str, DetectionCounts]
    alarms: dict[str, FalsePositiveCounts]
    distractors: dict[str, Proportion]  # Events per distractor segment.
    nothing: dict[str, Proportion] = {}  # Events per minute without signal, or per cold start.
    places: dict[str, SceneStability] = {}
    steps: list[OperatingPoint]  # One per sensitivity.
    calibration: list[ConfidenceBin]


class EnrolledLabel(Struct, frozen=True):
    """Enrollment statistics for one label."""

    takes: int  # The enrollment sample count.
    length_s: float  # The typical duration of an enrollment sample.
    mistakes: int  # The hard negative count.
    false_alarms: float  # Expected false positives per hour of speech, or per 100 other scenes.


class TypedPhrase(Struct, frozen=True):
    """The decoding parameters of one typed keyword."""

    pronunciations: Annotated[
        list[Annotated[tuple[str, ...], Meta(min_length=1)]], Meta(min_length=1)
    ]
    thresholds: tuple[Similarity, Similarity]  # For each style, at the default sensitivity.
    false_positives_per_hour: float  # Of continuous speech, estimated at those thresholds.
    duration_s: float  # At a typical speaking rate.
    corrections: int = 0  # The number of hard negatives that have raised the threshold.
    # The other phrases inside this one that end earlier, and the time to wait for a longer phrase.
    inner_labels: tuple[str, ...] = ()
    continuation_s: Duration = 0.0


class Card(Struct, frozen=True, kw_only=True):
    """Everything stored about a model except its weights.

    `heads[0]` is the primary head, which produces predictions and events. Its labels, calibration
    and thresholds are always copied from the card's fields of the same names.
    """

    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    architecture: str
    preset: str = "live"
    network: NetworkOptions = field(default_factory=dict)
    task: TaskName = "keywords"
    labels: Labels
    rate_hz: PositiveInt
    hop_samples: PositiveInt
    window_s: float
    warm_up_s: float
    calibration: Calibration = Calibration()
    thresholds: SensitivityThresholds  # One per sensitivity.
    licence: str = "not stated"
    credits: list[str] = field(default_factory=list)
    recipe: dict[str, Any] = field(default_factory=dict)
    results: EvaluationResults | None = None
    taught: dict[str, EnrolledLabel] = field(default_factory=dict)
    typed: dict[str, TypedPhrase] = field(default_factory=dict)  # From `teach --text`.
    heads: list[Head] = field(default_factory=list)  # If empty, one softmax head is created.

    def __post_init__(self) -> None:
        primary_head, *other_heads = self.heads or [
            create_softmax_head(self.task, self.labels, self.thresholds)
        ]
        primary_head = replace(
            primary_head,
            labels=self.labels,
            calibration=self.calibration,
            thresholds=self.thresholds,
        )
        force_setattr(self, "heads", [primary_head, *other_heads])
        validate_heads(self.heads, self.task)
        is_single_softmax = not (other_heads or primary_head.is_multi_label)
        if not (is_single_softmax or get_architecture_format(self.architecture).is_network):
            raise ValueError(f"architecture {self.architecture!r} supports only one softmax head")

    def __repr__(self) -> str:
        return f"<Card of {self.name}, for {self.task}: {', '.join(self.event_labels)}>"

    def replace_detector(self, detector: DetectorConfig) -> Self:
        """Return a copy whose primary head has `detector`."""
        return replace(self, heads=[replace(self.primary_head, detector=detector), *self.heads[1:]])

    def get_thresholds(self, label: str) -> list[float]:
        """Return the threshold of `label` for each sensitivity."""
        return self.thresholds

    def get_phrase_duration_s(self, label: str) -> float | None:
        """Return the typical duration of `label`, or None if it must be measured in the audio."""
        return self.taught[label].length_s if label in self.taught else None

    @property
    def is_enrolled(self) -> bool:
        """Whether this model is from `teach`."""
        return get_architecture_format(self.architecture).is_enrollable

    @property
    def engine_labels(self) -> list[str]:
        """The classes of the file's engine. They omit a typed phrase that has no recordings."""
        return [SILENCE, UNKNOWN, *self.taught] if self.typed else self.labels

    @property
    def primary_head(self) -> Head:
        """The head that produces predictions and events, at one frame per hop."""
        return self.heads[0]

    @property
    def hop_s(self) -> float:
        return self.hop_samples / self.rate_hz

    @property
    def event_labels(self) -> list[str]:
        """The labels that can emit events, which excludes background labels."""
        return [label for label in self.labels if not is_background(label)]


def collect_event_labels(cards: Iterable[Card]) -> list[str]:
    """Return the event labels of all `cards`, in order and without duplicates."""
    return list(dict.fromkeys(label for card in cards for label in card.event_labels))
