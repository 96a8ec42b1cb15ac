"""Keyword detection with a learned verifier, which rescores each candidate from its context.

A keyword network is trained on streams that are dense with commands. In a room, nearly every
keyword is part of a sentence, unless it is isolated or louder than the audio around it.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from livecls.arrays import Probabilities
from livecls.detection.energy import HopPowers, PowerHistory
from livecls.detection.protocols import Detection
from livecls.labels import SILENCE, UNKNOWN, is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import KeywordVerifierConfig

# A stored verifier's weights depend on these constants, and on the order of the features.
CONTEXT_HOPS = 45
MIN_CANDIDATE_PROBABILITY = 0.08
_KEYWORD_HOPS, _WORD_HOPS, _LEVEL_HOPS = 6, 10, 12
_BIN_STARTS = np.array((0, 15, 25, 31, 35, 38, 41, 43, 44))  # Shorter toward the present.
_BIN_SIZES = np.diff(_BIN_STARTS, append=CONTEXT_HOPS)
_RECENT_BINS = slice(4, None)
_BACKGROUND_RANKS = [7, 17, 27, 34]  # Order statistics of the levels before the word.
_LEVEL_RANGE_B = (-4, 2)  # In bels, relative to the word's peak.

# On the tune split, a lower value adds more wrong labels than consecutive commands.
_MIN_PREDECESSOR_PROBABILITY = 0.35


def find_candidates(
    keyword_probabilities: Probabilities, release_fraction: float
) -> NDArray[np.bool_]:
    """Map (..., hops) to whether the keyword has held for two hops, and is not yet released."""
    recent = keyword_probabilities[..., -_KEYWORD_HOPS:]
    is_candidate: NDArray[np.bool_] = (
        recent[..., -2:].min(axis=-1) >= MIN_CANDIDATE_PROBABILITY
    ) & (recent[..., -1] >= release_fraction * recent.max(axis=-1))
    return is_candidate


def compute_features(
    keyword: Probabilities, silence: Probabilities, unknown: Probabilities, powers: HopPowers
) -> NDArray[np.float32]:
    """Map four histories of shape (..., CONTEXT_HOPS) to (..., 1 + VERIFIER_FEATURE_COUNT).

    The first feature is the keyword's two-hop log odds, to which the verifier adds its output.
    No feature depends on the absolute level, or on an earlier keyword's probability.
    """
    others = np.maximum(1 - keyword - silence - unknown, 0)
    probabilities = np.concatenate(
        (
            keyword[..., -2:].min(axis=-1, keepdims=True),
            keyword[..., -_KEYWORD_HOPS:],
            silence[..., -2:],
            unknown[..., -2:],
            others[..., -1:],
        ),
        axis=-1,
    ).clip(1e-4, 1 - 1e-4)
    log_odds = np.log(probabilities / (1 - probabilities))
    levels = np.log10(powers + 1e-12)
    levels = (levels - levels[..., -_WORD_HOPS:].max(axis=-1, keepdims=True)).clip(*_LEVEL_RANGE_B)
    features = (
        log_odds[..., :1],
        log_odds[..., 1:] / 3,
        np.add.reduceat(unknown, _BIN_STARTS, axis=-1) / _BIN_SIZES,
        np.maximum.reduceat(others, _BIN_STARTS, axis=-1)[..., _RECENT_BINS],
        levels[..., -_LEVEL_HOPS:],
        np.sort(levels[..., :-_WORD_HOPS], axis=-1)[..., _BACKGROUND_RANKS],
        np.maximum.reduceat(levels, _BIN_STARTS, axis=-1)[..., 1:4],
    )
    return np.concatenate(features, axis=-1, dtype=np.float32)


class VerifiedKeywordDetector:
    """A `Detector` that emits the top keyword once its verified probability reaches the threshold.

    The label is then latched until it is no longer a candidate.
    """

    def __init__(
        self, card: Card, thresholds: Sequence[float], get_power_history: PowerHistory
    ) -> None:
        self._config = config = card.primary_head.get_detector_config(KeywordVerifierConfig)
        self._get_power_history = get_power_history
        self._silence_index, self._unknown_index = map(card.labels.index, (SILENCE, UNKNOWN))
        self._is_keyword = np.array([not is_background(label) for label in card.labels])
        self._hidden_weights = np.array(config.hidden_weights, np.float32)
        self._output_weights = np.array(config.output_weights, np.float32)
        self._warm_up_hops = round(card.warm_up_s / card.hop_s)
        self._refractory_hops = round(config.refractory_period_s / card.hop_s)
        self._max_interval_hops = round(config.max_keyword_interval_s / card.hop_s)
        self.thresholds = thresholds
        # Applied by the localizer, which measures each keyword's duration.
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self.reset()

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state, whose history is silence."""
        self._hop_count, self._refractory_end_hop = 0, self._warm_up_hops
        silence = [float(index == self._silence_index) for index in range(len(self._is_keyword))]
        self._history: deque[Sequence[float]] = deque([silence] * CONTEXT_HOPS, CONTEXT_HOPS)
        self._is_latched = np.zeros_like(self._is_keyword)
        # By label index, the latest hops and rows that the verifier rejected.
        self._unverified: dict[int, list[tuple[int, Sequence[float]]]] = {}
        self._active_hop_count = 0  # Consecutive hops on which a keyword may be a candidate.
        return ()

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return confirmed keywords."""
        self._hop_count += 1
        self._history.append(probabilities)
        background = probabilities[self._silence_index] + probabilities[self._unknown_index]
        if 1 - background < 0.99 * MIN_CANDIDATE_PROBABILITY:  # With a margin for rounding.
            self._active_hop_count = 0
            return ()
        self._active_hop_count += 1
        if self._active_hop_count == 1:
            self._is_latched[:] = False
            return ()
        history = np.array(self._history, np.float32).T
        is_candidate = find_candidates(history, self._config.release_fraction) & self._is_keyword
        self._is_latched &= is_candidate
        index = int((history[:, -1] * self._is_keyword).argmax())
        is_refractory = self._hop_count < self._refractory_end_hop
        if is_refractory or self._is_latched[index] or not is_candidate[index]:
            return ()
        if (confidence := self._verify(history, index)) < self.thresholds[index]:
            if history[index, -2:].min() >= _MIN_PREDECESSOR_PROBABILITY:
                self._unverified.setdefault(index, []).append((self._hop_count, probabilities))
                del self._unverified[index][: -self._max_interval_hops - 1]
            return ()
        self._is_latched = is_candidate
        self._refractory_end_hop = self._hop_count + self._refractory_hops
        return [
            Detection(
                label_index, trigger=(hops_ago, _replace_probability(row, label_index, confidence))
            )
            for label_index, hops_ago, row in (
                *self._pop_predecessor(index),
                (index, 0, probabilities),
            )
            if confidence >= self.thresholds[label_index]
        ]

    def _pop_predecessor(self, index: int) -> list[tuple[int, int, Sequence[float]]]:
        """Return the label index, age in hops and row of any other keyword just before `index`.

        The verifier takes the first word of "go left" for the start of a sentence.
        """
        rows_by_index, self._unverified = self._unverified, {}
        candidates = [
            (other, self._hop_count - hop, row)
            for other, rows in rows_by_index.items()
            for hop, row in rows
            if other != index
            and self._refractory_hops <= self._hop_count - hop <= self._max_interval_hops
        ]
        return sorted(candidates, key=lambda candidate: candidate[2][candidate[0]])[-1:]

    def get_min_hops_to_detection(self) -> int:
        """Return 2 when idle, because a candidate needs two consecutive hops, and otherwise 1."""
        return 1 if self._active_hop_count else 2

    def _verify(self, history: Probabilities, index: int) -> float:
        """Return the probability that keyword `index` is a command. `history` is (labels, hops)."""
        powers = self._get_power_history()[-CONTEXT_HOPS:]
        powers = np.pad(powers, (CONTEXT_HOPS - len(powers), 0), mode="minimum")
        features = compute_features(
            history[index], history[self._silence_index], history[self._unknown_index], powers
        )
        hidden_weights, output_weights = self._hidden_weights, self._output_weights
        hidden = np.maximum(hidden_weights[:, :-1] @ features[1:] + hidden_weights[:, -1], 0)
        logit = float(features[0] + output_weights[:-1] @ hidden + output_weights[-1])
        return (1 + math.tanh(logit / 2)) / 2


def _replace_probability(row: Sequence[float], index: int, probability: float) -> list[float]:
    """Set `row[index]`. The other classes share the rest, in their present proportions."""
    others = np.delete(row, index) + 1e-12
    values: list[float] = np.insert(
        others * (1 - probability) / others.sum(), index, probability
    ).tolist()
    return values
