"""The output heads that a card lists. Field names are the JSON keys of stored cards."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, convert

from livecls.model_format.detector_config import (
    CtcDecoderConfig,
    DetectorConfig,
    KeywordDetectorConfig,
    KeywordRulesConfig,
    KeywordVerifierConfig,
    MultiLabelDetectorConfig,
    SceneDetectorConfig,
    SoundDetectorConfig,
)

DEFAULT_HEAD_NAME = "main"

Activation = Literal["softmax", "sigmoid", "ctc"]
PositiveInt = Annotated[int, Meta(gt=0)]
Labels = Annotated[list[str], Meta(min_length=2)]
SensitivityThresholds = Annotated[list[float], Meta(min_length=9, max_length=9)]

# The possible detectors of a primary head, by task. The first is that of a version 1 card.
PRIMARY_DETECTOR_TYPES: dict[str, tuple[type[DetectorConfig], ...]] = {
    "keywords": (KeywordRulesConfig, KeywordDetectorConfig, KeywordVerifierConfig),
    "sounds": (SoundDetectorConfig, MultiLabelDetectorConfig),
    "scenes": (SceneDetectorConfig,),
}
# The other detectors require a softmax head.
_ACTIVATION_BY_DETECTOR_TYPE = {MultiLabelDetectorConfig: "sigmoid", CtcDecoderConfig: "ctc"}


class Calibration(Struct, frozen=True):
    """Probabilities are activation(logits / temperature + background_bias * is_background)."""

    temperature: Annotated[float, Meta(gt=0)] = 1.0
    background_bias: float = 0.0


class Head(Struct, frozen=True, kw_only=True):
    """One output of a model: probabilities with shape (hops * frames_per_hop, labels).

    Each row of a softmax or CTC head sums to 1, and a CTC head's first label is the blank. Each
    label of a sigmoid head has its own probability of being present.
    """

    name: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*\Z")] = DEFAULT_HEAD_NAME
    activation: Activation = "softmax"
    labels: Labels
    frames_per_hop: Annotated[int, Meta(gt=0, le=64)] = 1
    calibration: Calibration = Calibration()
    thresholds: SensitivityThresholds  # One per sensitivity.
    detector: DetectorConfig

    def __post_init__(self) -> None:
        expected_activation = _ACTIVATION_BY_DETECTOR_TYPE.get(type(self.detector), "softmax")
        if self.activation != expected_activation:
            raise ValueError(
                f"detector kind {self.detector.kind!r} requires activation "
                f"{expected_activation!r}, got {self.activation!r}"
            )

    @property
    def is_multi_label(self) -> bool:
        """Whether several labels can be present at once."""
        return self.activation == "sigmoid"

    def get_detector_config[T](self, config_type: type[T]) -> T:
        """Return `detector`. Raise `TypeError` if it is not a `config_type`."""
        if not isinstance(self.detector, config_type):
            raise TypeError(
                f"Head {self.name!r} has a {type(self.detector).__name__}, "
                f"expected a {config_type.__name__}."
            )
        return self.detector


def create_softmax_head(task: str, labels: list[str], thresholds: list[float]) -> Head:
    """Return an uncalibrated softmax head with the default detector parameters of `task`."""
    detector = convert({}, PRIMARY_DETECTOR_TYPES[task][0])
    return Head(labels=labels, thresholds=thresholds, detector=detector)


def validate_heads(heads: Sequence[Head], task: str) -> None:
    """Raise `ValueError` for a duplicate name, or if `heads[0]` cannot be `task`'s primary head."""
    if len(set(names := [head.name for head in heads])) < len(names):
        raise ValueError(f"head names must be unique, got {names}")
    primary_head = heads[0]
    if type(primary_head.detector) not in PRIMARY_DETECTOR_TYPES[task]:
        raise ValueError(
            f"the first head of task {task!r} cannot have detector kind "
            f"{primary_head.detector.kind!r}"
        )
    if primary_head.frames_per_hop != 1:
        raise ValueError(
            f"frames_per_hop of the first head must be 1, got {primary_head.frames_per_hop}"
        )
