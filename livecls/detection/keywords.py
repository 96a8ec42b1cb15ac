"""Keyword detection by hysteresis, with one event per utterance, and clip-level pooling."""

from collections.abc import Iterable, Sequence
from operator import ge

import numpy as np

from livecls.arrays import Probabilities
from livecls.detection.energy import PowerHistory
from livecls.detection.protocols import Detection
from livecls.labels import SILENCE, UNKNOWN, is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import KeywordConfig, KeywordDetectorConfig


class KeywordDetector:
    """A `Detector` for a network whose output already rejects keywords inside sentences.

    A label is emitted after `onset_hops` consecutive hops at its threshold. It is then latched
    until its probability falls to `release_fraction` of the threshold.
    """

    def __init__(self, card: Card, thresholds: Sequence[float], _: PowerHistory) -> None:
        self._config = config = card.primary_head.get_detector_config(KeywordDetectorConfig)
        self._warm_up_hops = round(card.warm_up_s / card.hop_s)
        self._refractory_hops = round(config.refractory_period_s / card.hop_s)
        self.thresholds = thresholds
        # Applied by the localizer, which measures each keyword's duration.
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self.reset()

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state."""
        self._hop_count, self._refractory_end_hop = 0, self._warm_up_hops
        self._run_lengths: dict[int, int] = {}  # Consecutive hops at the threshold, by label index.
        self._latched_indices: list[int] = []
        return ()

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return at most one keyword."""
        config, thresholds = self._config, self.thresholds
        self._hop_count += 1
        if not (
            self._run_lengths or self._latched_indices or any(map(ge, probabilities, thresholds))
        ):
            return ()
        self._latched_indices = [
            index
            for index in self._latched_indices
            if probabilities[index] > config.release_fraction * thresholds[index]
        ]
        self._run_lengths = {
            index: self._run_lengths.get(index, 0) + 1
            for index, probability in enumerate(probabilities)
            if probability >= thresholds[index] and index not in self._latched_indices
        }
        triggered = [index for index, run in self._run_lengths.items() if run >= config.onset_hops]
        if not triggered or self._hop_count < self._refractory_end_hop:
            return ()
        self._latched_indices += self._run_lengths
        self._refractory_end_hop = self._hop_count + self._refractory_hops
        return (Detection(max(triggered, key=probabilities.__getitem__)),)

    def get_min_hops_to_detection(self) -> int:
        """Return the number of hops that the longest current run lacks."""
        return max(1, self._config.onset_hops - max(self._run_lengths.values(), default=0))


def pool_probabilities(chunks: Iterable[Probabilities], card: Card) -> list[float]:
    """Max-pool a clip's (hops, labels) chunks to (labels,), so that silence does not dominate.

    The result is the mean of the two consecutive hops with the highest minimum of a keyword, as in
    detection. Its background mass is split between `UNKNOWN` and `SILENCE` by the highest
    non-silence probability that is sustained for `min_word_response_s`.
    """
    config = card.primary_head.get_detector_config(KeywordConfig)
    labels, word_hops = card.labels, max(2, round(config.min_word_response_s / card.hop_s))
    is_keyword = np.array([not is_background(label) for label in labels])
    silence_index, unknown_index = labels.index(SILENCE), labels.index(UNKNOWN)
    best_row = np.eye(len(labels), dtype=np.float32)[silence_index]
    rows = np.tile(best_row, (word_hops, 1))
    best_score = speech_fraction = 0.0
    for chunk in chunks:
        if len(chunk):
            rows = np.vstack((rows[1 - word_hops :], chunk))
            previous_rows = rows[-len(chunk) - 1 : -1]
            scores = np.minimum(previous_rows, chunk)[:, is_keyword].max(axis=1)
            if scores[hop := scores.argmax()] >= best_score:
                best_row, best_score = (previous_rows[hop] + chunk[hop]) / 2, scores[hop]
            window_indices = np.arange(len(chunk))[:, None] + np.arange(word_hops)
            min_silence = float(rows[window_indices, silence_index].max(axis=1).min())
            speech_fraction = max(speech_fraction, 1 - min_silence)
    pooled: list[float] = best_row.tolist()
    background_mass = pooled[silence_index] + pooled[unknown_index]
    pooled[silence_index] = background_mass * (1 - speech_fraction)
    pooled[unknown_index] = background_mass * speech_fraction
    return pooled
