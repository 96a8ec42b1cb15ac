"""Scene change detection and clip-level pooling."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from livecls.arrays import Probabilities
from livecls.detection.energy import PowerHistory
from livecls.detection.protocols import Detection
from livecls.model_format.card import Card
from livecls.model_format.detector_config import SceneDetectorConfig


class SceneDetector:
    """A `Detector` for scene changes.

    A label becomes the current scene after ranking first above its threshold for
    `onset_duration_s`, once the evidence against the current scene reaches `evidence_threshold`.
    """

    _scene_index: int | None
    _evidence: float
    _top_index: int
    _top_streak_hops: int  # Consecutive hops with `_top_index` above its threshold.

    def __init__(self, card: Card, thresholds: Sequence[float], _: PowerHistory) -> None:
        self._config = card.primary_head.get_detector_config(SceneDetectorConfig)
        self.thresholds, self._hop_s = thresholds, card.hop_s
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self._onset_lag_s = card.window_s / 2
        self.reset()

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return any scene change."""
        config = self._config
        self._hop_count += 1
        top_index = max(range(len(probabilities)), key=probabilities.__getitem__)
        is_filtered = math.isinf(self.thresholds[top_index])
        threshold = config.filtered_threshold if is_filtered else self.thresholds[top_index]
        previous_hops = self._top_streak_hops if top_index == self._top_index else 0
        self._top_streak_hops = previous_hops + 1 if probabilities[top_index] >= threshold else 0
        self._top_index, streak_s = top_index, self._top_streak_hops * self._hop_s
        if self._scene_index is not None:
            odds = probabilities[top_index] / max(probabilities[self._scene_index], 1e-9)
            increment = math.log(min(odds, config.max_odds) / config.reference_odds) * self._hop_s
            max_evidence = 1.5 * config.evidence_threshold
            self._evidence = min(max(0, self._evidence + increment), max_evidence)
        if (
            streak_s < max(config.onset_duration_s, self.min_durations_s[top_index])
            or top_index == self._scene_index
            or self._evidence < config.evidence_threshold
        ):
            return ()
        previous_index, self._scene_index, self._evidence = self._scene_index, top_index, 0.0
        start_ago_s = min(streak_s + self._onset_lag_s, self._hop_count * self._hop_s)
        if not is_filtered:
            return [Detection(top_index, start_ago_s)]
        if previous_index is None:
            return ()
        # No new event implies the end of the previous scene, so emit an explicit offset.
        return [Detection(previous_index, start_ago_s, start_ago_s)]

    def get_min_hops_to_detection(self) -> int:
        """Return the hops that a competing label still needs to reach `onset_duration_s`."""
        competitor_hops = 0 if self._top_index == self._scene_index else self._top_streak_hops
        return max(1, int(self._config.onset_duration_s / self._hop_s) - competitor_hops)

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state, in which the first scene needs no accumulated evidence."""
        self._hop_count, self._top_streak_hops, self._top_index = 0, 0, -1
        self._scene_index, self._evidence = None, self._config.evidence_threshold
        return ()


def pool_probabilities(chunks: Iterable[Probabilities], card: Card) -> list[float]:
    """Mean-pool a clip's (hops, labels) chunks to (labels,)."""
    chunk_sums = (chunk.sum(axis=0, dtype=float) for chunk in chunks)
    totals = sum(chunk_sums, np.full(len(card.labels), 1e-9))
    pooled: list[float] = (totals / totals.sum()).tolist()
    return pooled
