"""Selection of a model's thresholds on the tune split."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soxr
from msgspec.structs import replace
from numpy.random import Generator
from scipy import special

from livecls.augmentation.acoustics import compute_rms
from livecls.datasets.corpus import Clip, Corpus, compute_total_duration_s
from livecls.detection.thresholds import Thresholds
from livecls.evaluation.conditions import TrialSegment, create_conditions
from livecls.evaluation.scoring import Trial
from livecls.evaluation.suites.registry import EVALUATION_TASKS, subsample_for_streaming
from livecls.labels import WILDCARD_LABEL
from livecls.model_format.card import DEFAULT_SENSITIVITY, SENSITIVITIES, Card
from livecls.model_format.detector_config import DetectorConfig
from livecls.runtime.model import Model

_COARSE_THRESHOLDS = (0.5, 0.55, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99)
_FINE_THRESHOLDS = special.expit(np.linspace(0, 7.75, 63)).round(4).tolist()
# With less negative audio, zero false positives is uninformative, so a conservative bound applies.
_MIN_NEGATIVE_HOURS, _CONSERVATIVE_MIN_THRESHOLD = 0.25, 0.75
_LOGIT_PER_SENSITIVITY_STEP = 0.6
# Below this threshold, events with the wrong label reduce recall more than correct ones raise it.
_MIN_THRESHOLD = 0.25
# Held-out negative audio is scarce, so it is repeated with speed perturbation to approach the
# target duration, and a fraction of it gets noise and reverberation.
_RESAMPLING_FACTORS, _TARGET_NEGATIVE_DURATION_S = (1.0, 0.94, 1.06, 0.88, 1.12), 3 * 3600
_NOISE_PROBABILITY = 0.2


class TuningResult(NamedTuple):
    """A detector's operating point on the tune split."""

    threshold: float
    recalls: dict[str, float]  # By condition.
    false_positives_per_hour: float  # Over all negative audio.
    median_delay_s: float  # In the first condition.
    cost: float


class DetectorTuner:
    """Runs `model` once on `corpus`, and then scores detectors on its cached outputs.

    A threshold minimizes the miss rate plus `false_positive_cost` times the sum of each role's
    false positives per hour. With `max_false_positives_per_hour`, it is instead the lowest that
    meets that limit on all negative audio together.
    """

    def __init__(
        self,
        model: Model,
        corpus: Corpus,
        *,
        false_positive_cost: float,
        max_false_positives_per_hour: float | None = None,
    ) -> None:
        self._card, self._task = model.card, EVALUATION_TASKS[model.card.task]
        self._false_positive_cost = false_positive_cost
        self._max_rate_per_hour = max_false_positives_per_hour
        rng, corpus = np.random.default_rng(0), subsample_for_streaming(corpus, model.card)
        positives = self._task.create_suite(corpus, model.labels, rng).positives
        self._positive_trials = {
            name: Trial(model, segments)
            for name, segments in positives.items()
            if name in self._task.tuning_conditions
        }
        self._negative_trials = [
            Trial(model, augment_negatives(clips, corpus, rng), allowed_label=role)
            for role in self._task.negative_roles
            if (clips := corpus.get_clips(role))
        ]

    def tune_card(self) -> Card:
        """Return the card with a threshold for each sensitivity."""
        best = self.tune_threshold(self._card.primary_head.detector)
        default_logit = special.logit(best.threshold)
        offsets = (DEFAULT_SENSITIVITY - np.array(SENSITIVITIES)) * _LOGIT_PER_SENSITIVITY_STEP
        min_offset = special.logit(_MIN_THRESHOLD) - default_logit
        offsets[offsets < 0] *= min(1, min_offset / offsets.min())
        thresholds = special.expit(default_logit + offsets).round(4).tolist()
        return replace(self._card, thresholds=thresholds)

    def tune_threshold(self, detector: DetectorConfig) -> TuningResult:
        """Return the operating point of `detector` at the default sensitivity."""
        min_threshold = self._task.min_threshold
        negative_hours = sum(trial.count_false_positives().hours for trial in self._negative_trials)
        if negative_hours < _MIN_NEGATIVE_HOURS and self._task.requires_rejection:
            min_threshold = _CONSERVATIVE_MIN_THRESHOLD
        if (limit := self._max_rate_per_hour) is None:
            thresholds = [value for value in _COARSE_THRESHOLDS if value >= min_threshold]
        else:
            thresholds = [value for value in _FINE_THRESHOLDS if value >= min_threshold]
            index = bisect_left(
                thresholds[:-1],
                True,
                key=lambda threshold: (
                    self._measure_false_positives(detector, threshold)[0] <= limit
                ),
            )
            thresholds = [thresholds[index]]
        results = (self._measure_operating_point(detector, threshold) for threshold in thresholds)
        return min(results, key=lambda result: result.cost)

    def _measure_operating_point(self, detector: DetectorConfig, threshold: float) -> TuningResult:
        card, thresholds = self._card.replace_detector(detector), _override_thresholds(threshold)
        detections = {
            name: trial.replace_card(card).score_detections(thresholds)
            for name, trial in self._positive_trials.items()
        }
        recalls = {
            name: counts.caught / max(1, counts.total) for name, counts in detections.items()
        }
        pooled_rate, summed_rate = self._measure_false_positives(detector, threshold)
        cost = self._false_positive_cost * summed_rate - float(np.mean(list(recalls.values())))
        delay_s = next(iter(detections.values())).median_delay_s
        return TuningResult(threshold, recalls, pooled_rate, delay_s, cost)

    def _measure_false_positives(
        self, detector: DetectorConfig, threshold: float
    ) -> tuple[float, float]:
        """Return the rate per hour over all negative audio, and the sum of each role's rate."""
        card, thresholds = self._card.replace_detector(detector), _override_thresholds(threshold)
        rows = [
            trial.replace_card(card).count_false_positives(thresholds)
            for trial in self._negative_trials
        ]
        pooled_rate = sum(row.events for row in rows) / max(sum(row.hours for row in rows), 1e-4)
        return pooled_rate, sum(row.events / max(row.hours, 1e-4) for row in rows)


def _override_thresholds(threshold: float) -> Thresholds:
    return Thresholds(confidence_overrides={WILDCARD_LABEL: threshold})


def augment_negatives(clips: list[Clip], corpus: Corpus, rng: Generator) -> Iterator[TrialSegment]:
    """Yield `clips` at enough speeds to approach the target duration, some of them with noise."""
    apply_noisy_condition = create_conditions(corpus, rng)["noisy"]
    pass_count = math.ceil(_TARGET_NEGATIVE_DURATION_S / compute_total_duration_s(clips))
    for factor in _RESAMPLING_FACTORS[:pass_count]:
        for clip in clips:
            audio = soxr.resample(clip.get_samples(), 1, factor)
            if rng.random() < _NOISE_PROBABILITY:
                audio = apply_noisy_condition(audio, compute_rms(audio))
            yield TrialSegment(audio)
