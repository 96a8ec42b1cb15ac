"""Sound event detection and clip-level pooling for a softmax head."""

from collections.abc import Iterable, Sequence

import numpy as np

from livecls.arrays import Probabilities
from livecls.detection.energy import PowerHistory, compute_masking_factor
from livecls.detection.multi_label import HysteresisDetector
from livecls.detection.protocols import Detection
from livecls.labels import SILENCE, is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import SoundDetectorConfig


class SoundDetector(HysteresisDetector):
    """A `HysteresisDetector` for a softmax head, which penalizes an onset during another sound."""

    _config: SoundDetectorConfig

    def __init__(
        self, card: Card, thresholds: Sequence[float], get_power_history: PowerHistory
    ) -> None:
        super().__init__(card, thresholds, get_power_history)
        config = card.primary_head.get_detector_config(SoundDetectorConfig)
        self._get_power_history = get_power_history
        self._foreground_hops = max(1, round(config.foreground_window_s / card.hop_s))
        self._is_sound = np.array([not is_background(label) for label in card.labels])
        self._silence_index = card.labels.index(SILENCE)
        self._smoothing_factor = card.hop_s / config.activity_time_constant_s
        self._label_activity = np.zeros(len(card.labels))  # Moving average of each probability.

    def step(self, probabilities: Sequence[float]) -> list[Detection]:
        """Update each label's moving average, and then apply the hysteresis thresholds."""
        decay_gain = 1 + self._config.silence_decay_gain * probabilities[self._silence_index]
        smoothing_factor = min(self._smoothing_factor * decay_gain, 1)
        activity = np.array(probabilities, float)
        activity[activity < 2 / len(activity)] = 0  # A label near chance level is no competitor.
        self._label_activity += (activity - self._label_activity) * smoothing_factor
        return super().step(probabilities)

    def reset(self) -> list[Detection]:
        """Return to the initial state, and return the offsets of the active sounds."""
        self._label_activity[:] = 0
        return super().reset()

    def _compute_confidence(self, label_index: int, p: float) -> float:
        competitor_activity = self._label_activity * self._is_sound
        competitor_activity[label_index] = 0
        if (exponent := float(competitor_activity.max())) > self._config.sustained_activity:
            exponent *= compute_masking_factor(
                self._get_power_history(), recent_hops=self._foreground_hops
            )
        return float(p / (p + self._config.max_odds_penalty**exponent * (1 - p)))


def pool_probabilities(chunks: Iterable[Probabilities], card: Card) -> list[float]:
    """Pool a clip's (hops, labels) chunks to (labels,), so that silence does not dominate.

    The total mass of the sound labels is its maximum over hops. It is distributed by the mean over
    hops, with each hop weighted by its own sound mass.
    """
    is_sound = np.array([not is_background(label) for label in card.labels])
    totals, max_sound_mass = np.full(len(card.labels), 1e-30), 0.0
    for chunk in chunks:
        sound_mass = chunk[:, is_sound].sum(axis=1, keepdims=True)
        totals += np.where(is_sound, chunk * sound_mass, chunk).sum(axis=0)
        max_sound_mass = min(1.0, float(sound_mass.max(initial=max_sound_mass)))
    sound_scale = max_sound_mass / totals[is_sound].sum()
    background_scale = (1 - max_sound_mass) / totals[~is_sound].sum()
    pooled: list[float] = (totals * np.where(is_sound, sound_scale, background_scale)).tolist()
    return pooled
