"""Onset and offset detection for independent labels, and clip-level pooling for a sigmoid head."""

from collections.abc import Iterable, Sequence

import numpy as np

from livecls.arrays import Probabilities
from livecls.detection.energy import PowerHistory
from livecls.detection.protocols import Detection
from livecls.labels import is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import HysteresisConfig


class HysteresisDetector:
    """A `Detector` that applies hysteresis thresholding to each label, so sounds may overlap."""

    def __init__(self, card: Card, thresholds: Sequence[float], _: PowerHistory) -> None:
        self._config = config = card.primary_head.get_detector_config(HysteresisConfig)
        self.thresholds, self._hop_s = thresholds, card.hop_s
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self._warm_up_hops = round(card.warm_up_s / card.hop_s)
        self._onset_hops = max(1, round(config.onset_duration_s / card.hop_s))
        self._onset_lag_s = config.onset_lag_fraction * card.window_s
        self._offset_lag_s = config.offset_lag_fraction * card.window_s
        self._hop_count = 0
        self._candidate_first_hops: dict[int, int] = {}  # By label index.
        self._active_spans: dict[int, tuple[int, int]] = {}  # Label index -> (first hop, last hop).
        self._unreported_indices: set[int] = set()  # Active, but shorter than `min_durations_s`.

    def step(self, probabilities: Sequence[float]) -> list[Detection]:
        """Process one hop's probabilities, of shape (labels,). Return offsets, then onsets."""
        self._hop_count = hop = self._hop_count + 1
        detections = []
        for index, (first_hop, last_hop) in list(self._active_spans.items()):
            if probabilities[index] >= self._config.release_fraction * self.thresholds[index]:
                self._active_spans[index] = first_hop, hop
            elif (hop - last_hop) * self._hop_s >= self._config.hangover_s:
                detections += self._end_sound(index, lag_s=self._offset_lag_s)
        self._candidate_first_hops = {
            index: self._candidate_first_hops.get(index, hop)
            for index, threshold in enumerate(self.thresholds)
            if probabilities[index] >= threshold
            and index not in self._active_spans
            and self._compute_confidence(index, probabilities[index]) >= threshold
        }
        for index, first_hop in self._candidate_first_hops.items():
            if hop - first_hop + 1 >= self._onset_hops and hop >= self._warm_up_hops:
                self._active_spans[index] = first_hop, hop
                self._unreported_indices.add(index)
        for index in sorted(self._unreported_indices):
            first_hop, last_hop = self._active_spans[index]
            span_s = (last_hop - first_hop) * self._hop_s
            duration_s = max(span_s + self._onset_lag_s - self._offset_lag_s, 0)
            if duration_s >= self.min_durations_s[index]:
                self._unreported_indices.remove(index)
                detections.append(Detection(index, self._compute_start_ago_s(first_hop)))
        return detections

    def get_min_hops_to_detection(self) -> int:
        """Return a lower bound on the number of steps until the next onset or offset."""
        if self._unreported_indices or self._candidate_first_hops:
            return 1
        hangover_hops = int(self._config.hangover_s / self._hop_s)
        hops_to_offsets = (
            hangover_hops - (self._hop_count - last_hop)
            for _, last_hop in self._active_spans.values()
        )
        return max(1, min([self._onset_hops, *hops_to_offsets]))

    def reset(self) -> list[Detection]:
        """Return to the initial state, and return the offsets of the active sounds."""
        offsets = [
            offset
            for index in list(self._active_spans)
            for offset in self._end_sound(index, lag_s=0)
        ]
        self._hop_count, self._candidate_first_hops = 0, {}
        return offsets

    def _compute_confidence(self, label_index: int, p: float) -> float:
        """Return the value that must also reach the threshold for an onset."""
        return p

    def _compute_start_ago_s(self, first_hop: int) -> float:
        elapsed_s = (self._hop_count - first_hop) * self._hop_s
        return min(elapsed_s + self._onset_lag_s, self._hop_count * self._hop_s)

    def _end_sound(self, label_index: int, *, lag_s: float) -> list[Detection]:
        first_hop, last_hop = self._active_spans.pop(label_index)
        if label_index in self._unreported_indices:
            self._unreported_indices.remove(label_index)
            return []
        first_ago_s = (self._hop_count - first_hop) * self._hop_s
        last_ago_s = (self._hop_count - last_hop) * self._hop_s
        end_ago_s = min(last_ago_s + lag_s, first_ago_s)
        return [Detection(label_index, self._compute_start_ago_s(first_hop), end_ago_s)]


def pool_probabilities(chunks: Iterable[Probabilities], card: Card) -> list[float]:
    """Pool a clip's (hops, labels) chunks to each label's probability of being present, (labels,).

    An event label gets the maximum of its moving average over `onset_duration_s`, which attenuates
    transients. A background label gets its minimum, so that pauses do not outrank a sound.
    """
    config = card.primary_head.get_detector_config(HysteresisConfig)
    window_hops = max(1, round(config.onset_duration_s / card.hop_s))
    rows = np.zeros((window_hops, len(card.labels)))
    maxima, minima = np.zeros(len(card.labels)), np.ones(len(card.labels))
    for chunk in chunks:
        if len(chunk):
            rows = np.vstack((rows[-window_hops:], chunk))
            windows = np.lib.stride_tricks.sliding_window_view(rows, window_hops, axis=0)
            maxima = np.maximum(maxima, windows.mean(axis=2).max(axis=0))
            minima = np.minimum(minima, chunk.min(axis=0))
    pooled: list[float] = np.where(list(map(is_background, card.labels)), minima, maxima).tolist()
    return pooled
