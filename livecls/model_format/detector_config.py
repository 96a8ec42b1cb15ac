"""The detector parameters that a card stores for each head. Field names are JSON keys.

The defaults are also the values of every version 1 card, so changing one changes those models.
Ranges are validated when a card is decoded.
"""

from typing import Annotated

from msgspec import Meta, Struct

Duration = Annotated[float, Meta(ge=0, le=60)]
PositiveDuration = Annotated[float, Meta(ge=0.1, le=60)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
OpenFraction = Annotated[float, Meta(gt=0, lt=1)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Odds = Annotated[float, Meta(ge=1, le=1e9)]
SignedWeight = Annotated[float, Meta(ge=-1e6, le=1e6)]

VERIFIER_FEATURE_COUNT = 44


class _BaseConfig(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    tail_padding_s: Duration = 0.0  # Silence appended to the input, to detect a final event.

    @property
    def kind(self) -> str:
        """The name of the detector, which is stored under the JSON key `kind`."""
        return str(self.__struct_config__.tag)


class KeywordConfig(_BaseConfig, frozen=True):
    """Parameters common to the detectors for a softmax head of keywords."""

    tail_padding_s: Duration = 0.96
    # Consecutive keywords end further apart than this, so an earlier trigger is the same utterance.
    refractory_period_s: Duration = 0.3
    # Hysteresis: a label can trigger again after falling to this fraction of its threshold.
    release_fraction: Fraction = 0.3
    # Even a short word suppresses P(`SILENCE`) for this duration. A background transient does not.
    min_word_response_s: Duration = 0.48


class KeywordDetectorConfig(KeywordConfig, frozen=True, tag="keywords"):
    """Parameters of hysteresis alone."""

    onset_hops: Annotated[int, Meta(ge=1, le=12)] = 2  # Consecutive hops at the threshold.


class KeywordVerifierConfig(KeywordConfig, frozen=True, kw_only=True, tag="keyword_verifier"):
    """The weights of a verifier with one hidden layer. Each row ends with its bias."""

    hidden_weights: Annotated[tuple[tuple[SignedWeight, ...], ...], Meta(min_length=1)]
    output_weights: tuple[SignedWeight, ...]
    # A verified keyword confirms a different one that the verifier rejected this recently.
    max_keyword_interval_s: Annotated[float, Meta(ge=0, le=2)] = 1.0

    def __post_init__(self) -> None:
        sizes = {*map(len, self.hidden_weights)}, len(self.output_weights)
        if sizes != (expected := ({VERIFIER_FEATURE_COUNT + 1}, len(self.hidden_weights) + 1)):
            raise ValueError(f"the verifier's rows must have the sizes {expected}, got {sizes}")


class KeywordRulesConfig(KeywordConfig, frozen=True, tag="keyword_rules"):
    """Parameters of hysteresis with context rules."""

    # Speech activity is an exponential moving average of P(`UNKNOWN`). One word raises it to about
    # 0.3 and a sentence to 0.9. Above the floor, the odds penalty grows exponentially.
    speech_time_constant_s: PositiveDuration = 1.5
    speech_activity_floor: OpenFraction = 0.45
    max_speech_odds_penalty: Odds = 10_000.0
    # A keyword with a pause of `min_pause_s` before it and one after it is isolated from speech.
    min_pause_s: Duration = 0.48
    isolated_odds_penalty: Odds = 4.0
    # Extra weight of P(`SILENCE`), as non-speech transients are far more frequent than keywords.
    noise_weight: Weight = 20.0
    # Below `immediate_confidence`, a candidate needs no speech to follow it for `confirmation_s`.
    immediate_confidence: Fraction = 0.9
    confirmation_s: Duration = 0.4
    speech_threshold: Fraction = 0.5  # A hop with a higher P(`UNKNOWN`) counts as speech.
    max_keyword_interval_s: PositiveDuration = 1.0  # Between the ends of keywords in a sequence.


class HysteresisConfig(_BaseConfig, frozen=True):
    """Parameters common to the detectors that report an onset and an offset for each label."""

    tail_padding_s: Duration = 0.64
    onset_duration_s: Duration = 0.48  # The time at or above the threshold before an onset.
    # A sound ends after `hangover_s` below this fraction of its threshold, which bridges the pauses
    # in intermittent sounds such as barking.
    release_fraction: OpenFraction = 0.3
    hangover_s: Duration = 1.5
    # Lag of the model's output at an onset and at an offset, as fractions of `card.window_s`.
    onset_lag_fraction: Fraction = 0.2
    offset_lag_fraction: Fraction = 0.45


class SoundDetectorConfig(HysteresisConfig, frozen=True, tag="sounds"):
    """Parameters for a softmax head of sounds."""

    # During another sound, especially music, a new label is often a misclassification of that
    # sound. Its odds are divided by `max_odds_penalty` to the power of that sound's moving average.
    activity_time_constant_s: PositiveDuration = 3.0
    max_odds_penalty: Odds = 1e5
    silence_decay_gain: Weight = 10.0  # Speeds up the moving average in proportion to P(`SILENCE`).
    # Above `sustained_activity`, the penalty is reduced if the last `foreground_window_s` are much
    # louder than the competitor.
    sustained_activity: Fraction = 0.55
    foreground_window_s: PositiveDuration = 1.5


class MultiLabelDetectorConfig(HysteresisConfig, frozen=True, tag="multi_label"):
    """Parameters for a sigmoid head."""


class SceneDetectorConfig(_BaseConfig, frozen=True, tag="scenes"):
    """Parameters for a softmax head of scenes."""

    onset_duration_s: PositiveDuration = 4.0
    # CUSUM test: evidence is log(odds / `reference_odds`) against the current scene, integrated
    # over seconds. Lower odds add no evidence, so audio between two classes does not alternate.
    evidence_threshold: Weight = 15.0
    reference_odds: Odds = 6.0
    max_odds: Odds = 200.0
    # Threshold of a filtered label, which produces no event but still ends the previous scene.
    filtered_threshold: OpenFraction = 0.5

    def __post_init__(self) -> None:
        if self.max_odds <= self.reference_odds:
            raise ValueError(
                f"max_odds must exceed reference_odds={self.reference_odds}, got {self.max_odds}"
            )


class CtcDecoderConfig(_BaseConfig, frozen=True, tag="ctc"):
    """A CTC head, which has no parameters: it produces no events."""


DetectorConfig = (
    KeywordDetectorConfig
    | KeywordVerifierConfig
    | KeywordRulesConfig
    | SoundDetectorConfig
    | MultiLabelDetectorConfig
    | SceneDetectorConfig
    | CtcDecoderConfig
)
