"""Keyword detection with context rules, for models that were trained on little speech."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import ge

from livecls.detection.energy import PowerHistory, compute_masking_factor
from livecls.detection.protocols import Detection
from livecls.labels import SILENCE, UNKNOWN, is_background
from livecls.model_format.card import Card
from livecls.model_format.detector_config import KeywordRulesConfig


def compute_max_keyword_interval_s(card: Card) -> float:
    """Return the maximum interval between keywords in a sequence, extended for enrolled phrases.

    A candidate can stay pending for twice this interval. The result is 0 for other detectors.
    """
    config = card.primary_head.detector
    if not isinstance(config, KeywordRulesConfig):
        return 0.0
    phrase_intervals_s = (label.length_s + config.confirmation_s for label in card.taught.values())
    return max([config.max_keyword_interval_s, *phrase_intervals_s])


@dataclass
class _Candidate:
    label_index: int
    trigger_hop: int
    odds_penalty: float  # Divisor of the odds, due to preceding speech.
    probabilities: Sequence[float]  # From the hop of peak confidence.
    needs_confirmation: bool = False  # Applies even above `immediate_confidence`.
    is_in_sequence: bool = False
    is_followed_by_speech: bool = False
    confidence: float = 0.0


class KeywordRulesDetector:
    """A `Detector` for isolated keywords and keyword sequences.

    A label that reaches its threshold on two consecutive hops becomes a candidate. Its confidence
    is its probability after penalties for preceding speech and for noise, and must also reach the
    threshold. A candidate at `immediate_confidence` is emitted at once. Any other stays pending
    until a pause or another keyword follows. Emitting a keyword also emits the candidate before it.
    """

    def __init__(
        self, card: Card, thresholds: Sequence[float], get_power_history: PowerHistory
    ) -> None:
        self._config = config = card.primary_head.get_detector_config(KeywordRulesConfig)
        self._labels, self._get_power_history = card.labels, get_power_history
        self._silence_index = card.labels.index(SILENCE)
        self._unknown_index = card.labels.index(UNKNOWN)
        max_interval_s = compute_max_keyword_interval_s(card)
        self._warm_up_hops = round(card.warm_up_s / card.hop_s)
        self._refractory_hops = round(config.refractory_period_s / card.hop_s)
        self._confirmation_hops = round(config.confirmation_s / card.hop_s)
        self._max_interval_hops = round(max_interval_s / card.hop_s)
        self._min_pause_hops = round(config.min_pause_s / card.hop_s)
        # Raise the floor for a long phrase, which increases speech activity by itself.
        decay = math.exp(
            (config.max_keyword_interval_s - max_interval_s) / config.speech_time_constant_s
        )
        self._activity_floor = min(1 - (1 - config.speech_activity_floor) * decay, 1 - 1e-9)
        self._smoothing_factor = min(card.hop_s / config.speech_time_constant_s, 1)
        self.thresholds = thresholds
        # Applied by the tracker, which measures each keyword's duration.
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self.reset()

    @property
    def thresholds(self) -> Sequence[float]:
        """Per-label thresholds. Filtered keywords are still tracked, to not count as speech."""
        return self._thresholds

    @thresholds.setter
    def thresholds(self, thresholds: Sequence[float]) -> None:
        self._thresholds = thresholds
        self._trigger_thresholds = [
            min(thresholds) if math.isinf(threshold) and not is_background(label) else threshold
            for label, threshold in zip(self._labels, thresholds, strict=True)
        ]

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state, discarding pending candidates."""
        self._hop_count, self._refractory_end_hop = 0, self._warm_up_hops
        # None unless a label reached its threshold on the previous hop.
        self._previous_probabilities: Sequence[float] | None = None
        self._latched_indices: list[int] = []
        self._speech_activity: float = 0.0
        self._last_speech_hop = self._last_pause_hop = 0
        self._candidates: list[_Candidate] = []  # At most two are pending.
        return ()

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return confirmed keywords."""
        thresholds, previous = self._trigger_thresholds, self._previous_probabilities
        speech_probability = probabilities[self._unknown_index]
        self._hop_count += 1
        activity_delta = speech_probability - self._speech_activity
        self._speech_activity += activity_delta * self._smoothing_factor
        if speech_probability > self._config.speech_threshold:
            self._last_speech_hop = self._hop_count
        elif self._hop_count - self._last_speech_hop >= self._min_pause_hops:
            self._last_pause_hop = self._hop_count
        if self._latched_indices:
            self._latched_indices = [
                index
                for index in self._latched_indices
                if probabilities[index] > self._config.release_fraction * thresholds[index]
            ]
        is_triggered = any(map(ge, probabilities, thresholds))
        self._previous_probabilities = probabilities if is_triggered else None
        if previous is not None and is_triggered:
            self._update_candidates(list(map(min, previous, probabilities)), probabilities)
        return self._emit_candidates(speech_probability) if self._candidates else ()

    def get_min_hops_to_detection(self) -> int:
        """Return 2 when idle, because a trigger needs two consecutive hops, and otherwise 1."""
        return 2 if self._previous_probabilities is None and not self._candidates else 1

    def _update_candidates(
        self, two_hop_minima: Sequence[float], probabilities: Sequence[float]
    ) -> None:
        triggered_indices = [
            index for index, p in enumerate(two_hop_minima) if p >= self._trigger_thresholds[index]
        ]
        if not triggered_indices:
            return
        top_index = max(triggered_indices, key=two_hop_minima.__getitem__)
        if top_index not in self._latched_indices and self._hop_count >= self._refractory_end_hop:
            self._add_candidate(top_index, probabilities)
            self._latched_indices += triggered_indices
            self._refractory_end_hop = self._hop_count + self._refractory_hops
        if not self._candidates:
            return
        candidate = self._candidates[-1]
        if top_index == candidate.label_index or self._hop_count < self._refractory_end_hop:
            p, noise_probability = two_hop_minima[top_index], probabilities[self._silence_index]
            competing_mass = 1 - p + self._config.noise_weight * noise_probability
            confidence = p / (p + candidate.odds_penalty * competing_mass)
            if confidence > candidate.confidence:
                candidate.label_index, candidate.confidence = top_index, confidence
                candidate.probabilities = probabilities
                self._latched_indices.append(top_index)

    def _add_candidate(self, label_index: int, probabilities: Sequence[float]) -> None:
        floor = self._activity_floor
        excess_activity = max(self._speech_activity - floor, 0) / (1 - floor)
        masking_factor = compute_masking_factor(
            self._get_power_history(), recent_hops=self._max_interval_hops
        )
        odds_penalty = self._config.max_speech_odds_penalty ** (excess_activity * masking_factor)
        candidate = _Candidate(label_index, self._hop_count, odds_penalty, probabilities)
        is_after_pause = self._hop_count - self._last_pause_hop <= self._max_interval_hops
        if odds_penalty > self._config.isolated_odds_penalty and is_after_pause:
            candidate.odds_penalty = self._config.isolated_odds_penalty
            candidate.needs_confirmation = True
        # Require a different label to confirm a pending keyword: noise often repeats.
        preceding = [other for other in self._candidates[-1:] if other.label_index != label_index]
        if preceding:  # Speech activity since that candidate comes from these two keywords.
            candidate.odds_penalty = min(candidate.odds_penalty, preceding[0].odds_penalty)
            candidate.is_in_sequence = True
        self._candidates = [*preceding, candidate]

    def _emit_candidates(self, speech_probability: float) -> Sequence[Detection]:
        *preceding, latest = self._candidates
        age_hops = self._hop_count - latest.trigger_hop
        latest.is_followed_by_speech |= (
            age_hops >= self._confirmation_hops - 1
            and speech_probability > self._config.speech_threshold
        )
        is_before_pause = age_hops >= self._confirmation_hops and not latest.is_followed_by_speech
        is_immediate = (
            latest.confidence >= self._config.immediate_confidence and not latest.needs_confirmation
        )
        is_confirmed = is_immediate or is_before_pause or latest.is_in_sequence
        if is_confirmed and self._is_above_threshold(latest):
            emitted, self._candidates = self._candidates, []
        elif preceding and self._is_above_threshold(preceding[0]):
            emitted, self._candidates = preceding, [latest]
        else:
            if age_hops >= self._max_interval_hops:
                self._candidates = []
            return ()
        self._speech_activity = 0.0  # Otherwise a keyword sequence would be penalized as speech.
        return [
            Detection(
                candidate.label_index,
                trigger=(self._hop_count - candidate.trigger_hop, candidate.probabilities),
            )
            for candidate in emitted
            if not math.isinf(self._thresholds[candidate.label_index])
        ]

    def _is_above_threshold(self, candidate: _Candidate) -> bool:
        return candidate.confidence >= self._trigger_thresholds[candidate.label_index]
