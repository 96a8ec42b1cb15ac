"""Detection of typed keywords, beside those of their network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from livecls.detection.energy import PowerHistory
from livecls.detection.keywords import KeywordDetector
from livecls.detection.protocols import Detection, Detector
from livecls.model_format.card import Card
from livecls.model_format.detector_config import KeywordDetectorConfig
from livecls.model_format.phrase_card import PhraseCard

# A similar phrase may peak a hop or two later. The onset waits for it, and the refractory period
# outlasts the scorer's hold, so that it cannot follow.
_PHRASE_DETECTOR_CONFIG = KeywordDetectorConfig(onset_hops=3, refractory_period_s=0.48)


@dataclass
class _PendingPhrase:
    label_index: int
    probabilities: Sequence[float]  # From the hop of its trigger.
    age_hops: int = 0


class PhraseDetector:
    """A `Detector` with hysteresis for the phrases, and the network's detector for its keywords.

    A phrase that may be the start of a longer one is pending for its `continuation_s`.
    """

    def __init__(
        self,
        create_command_detector: Callable[[Card, Sequence[float], PowerHistory], Detector],
        card: Card,
        thresholds: Sequence[float],
        get_power_history: PowerHistory,
    ) -> None:
        assert isinstance(card, PhraseCard)
        self._card, self._offset = card, len(card.labels) - len(card.typed)
        self._phrase_detector = KeywordDetector(
            card.base.replace_detector(_PHRASE_DETECTOR_CONFIG),
            thresholds[self._offset :],
            get_power_history,
        )
        self._command_detectors = [
            create_command_detector(card.base, thresholds[: self._offset], get_power_history)
            for _ in range(bool(card.base.event_labels))
        ]
        self.thresholds = thresholds
        self.min_durations_s: Sequence[float] = [0.0] * len(card.labels)
        self.reset()

    @property
    def thresholds(self) -> Sequence[float]:
        """One threshold for each of `card.labels`."""
        return self._thresholds

    @thresholds.setter
    def thresholds(self, thresholds: Sequence[float]) -> None:
        self._thresholds = thresholds
        self._phrase_detector.thresholds = thresholds[self._offset :]
        for detector in self._command_detectors:
            detector.thresholds = thresholds[: self._offset]

    def reset(self) -> Sequence[Detection]:
        """Return to the initial state, discarding a pending phrase."""
        for detector in (self._phrase_detector, *self._command_detectors):
            detector.reset()
        self._pending: _PendingPhrase | None = None
        return ()

    def step(self, probabilities: Sequence[float]) -> Sequence[Detection]:
        """Process one hop's probabilities, of shape (labels,), and return confirmed keywords."""
        detections = self._update_pending_phrase(probabilities)
        for detector in self._command_detectors:
            for detection in detector.step(probabilities[: self._offset]):
                hops_ago, row = detection.trigger or (0, probabilities)
                padded_row = [*row, *[0.0] * (len(probabilities) - len(row))]
                detections.append(detection._replace(trigger=(hops_ago, padded_row)))
        return detections

    def get_min_hops_to_detection(self) -> int:
        """Return the lowest bound of the detectors, or 1 while a phrase is pending."""
        detectors = (self._phrase_detector, *self._command_detectors)
        return 1 if self._pending else min(d.get_min_hops_to_detection() for d in detectors)

    def _update_pending_phrase(self, probabilities: Sequence[float]) -> list[Detection]:
        card, confirmed = self._card, []
        if self._pending:
            self._pending.age_hops += 1
        for detection in self._phrase_detector.step(probabilities[self._offset :]):
            label_index = self._offset + detection.label_index
            inner_labels = card.typed[card.labels[label_index]].inner_labels
            if self._pending and card.labels[self._pending.label_index] not in inner_labels:
                confirmed.append(self._pending)
            self._pending = _PendingPhrase(label_index, probabilities)
        if pending := self._pending:
            continuation_s = card.typed[card.labels[pending.label_index]].continuation_s
            if pending.age_hops >= math.ceil(continuation_s / card.hop_s):
                confirmed.append(pending)
                self._pending = None
        return [
            Detection(phrase.label_index, trigger=(phrase.age_hops, phrase.probabilities))
            for phrase in confirmed
        ]
