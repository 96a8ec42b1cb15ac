"""Runs one stream's detector, and locates its detections in input time."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, Protocol

from livecls.arrays import Probabilities
from livecls.audio.buffers import SampleBuffer
from livecls.audio.samples import Samples
from livecls.detection.energy import (
    POWER_HISTORY_S,
    WORD_LOOKBACK_S,
    HopPowers,
    compute_hop_powers,
    estimate_phrase_span,
    estimate_word_span,
)
from livecls.detection.events import EventKind, Prediction
from livecls.detection.keyword_rules import compute_max_keyword_interval_s
from livecls.detection.protocols import Detection
from livecls.detection.registry import get_detection_method, get_event_kind
from livecls.detection.thresholds import Thresholds, get_label_value
from livecls.model_format.card import Card


class Onset(NamedTuple):
    """A detected label, which an `EventTracker` may accept as an `Event` with these fields."""

    kind: EventKind
    label: str
    confidence: float
    start_s: float
    end_s: float
    at_s: float
    prediction: Prediction


class Offset(NamedTuple):
    """The end of `label` at `end_s`, detected at `at_s`. With `cause="reset"`, of every label."""

    cause: Literal["detection", "reset"]
    label: str
    end_s: float
    at_s: float


class AudioHistory(Protocol):
    """The audio before a detection. Each range ends `hops_ago` hops before the last stepped hop."""

    def get_samples(self, hops_ago: int, sample_count: int) -> Samples:
        """Return up to `sample_count` samples at the model's rate."""

    def get_hop_powers(self, hops_ago: int, hop_count: int) -> HopPowers:
        """Return the powers of up to `hop_count` hops."""


class Corrector(Protocol):
    """A filter on one stream's detections."""

    def correct_detection(
        self, detection: Onset | Offset, get_samples: Callable[[int], Samples]
    ) -> Sequence[Onset | Offset]:
        """Return the replacements of `detection`. `get_samples(count)` ends at its `at_s`."""


class BufferedHistory:
    """An `AudioHistory` on a `buffer` that keeps at least `compute_history_samples(card)`."""

    def __init__(self, buffer: SampleBuffer, hop_samples: int) -> None:
        self._buffer, self._hop_samples = buffer, hop_samples

    def get_samples(self, hops_ago: int, sample_count: int) -> Samples:
        return self._buffer.get_history(hops_ago, sample_count)

    def get_hop_powers(self, hops_ago: int, hop_count: int) -> HopPowers:
        audio = self.get_samples(hops_ago, hop_count * self._hop_samples)
        return compute_hop_powers(audio, self._hop_samples)


def compute_history_samples(card: Card) -> int:
    """Return how many past samples, at `card.rate_hz`, a `DetectionLocalizer` may read."""
    keyword_history_s = WORD_LOOKBACK_S + 2 * compute_max_keyword_interval_s(card)
    return round(max(POWER_HISTORY_S, keyword_history_s) * card.rate_hz)


class DetectionLocalizer:
    """Runs the detector of `card`, and collects its onsets and offsets for `pop_detections`."""

    def __init__(
        self,
        card: Card,
        history: AudioHistory,
        thresholds: Thresholds,
        *,
        top_k: int,
        source_id: str | None = None,
        corrector: Corrector | None = None,
    ) -> None:
        self._corrector = corrector
        self._card, self._history, self._top_k = card, history, top_k
        self._event_kind, self._source_id = get_event_kind(card), source_id
        self._detections: list[Onset | Offset] = []
        self._origin_s = self._last_word_end_s = self._position_s = 0.0
        # Within a batch, the detector lags behind the hops that the model has stepped.
        self._detector_hop_count = self._stepped_hop_count = 0
        # A reference cycle would keep each stream's audio alive until the next garbage collection.
        get_power_history = partial(DetectionLocalizer._get_power_history, weakref.proxy(self))
        self.detector = get_detection_method(card).create_detector(
            card, thresholds.compute_label_thresholds(card), get_power_history
        )
        self.set_thresholds(thresholds)

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Update the detector's confidence thresholds and minimum durations."""
        self.detector.thresholds = thresholds.compute_label_thresholds(self._card)
        self.detector.min_durations_s = [
            get_label_value(thresholds.min_duration_s, label) for label in self._card.labels
        ]

    def process_hops(self, probabilities: Probabilities, position_s: float = math.inf) -> None:
        """Run the detector on the (hops, labels) output for the last hops of the history.

        Times are clamped to `position_s`, the duration of the input so far.
        """
        self._position_s = position_s
        self._stepped_hop_count = self._detector_hop_count + len(probabilities)
        for row in probabilities.tolist():
            self._detector_hop_count += 1
            for detection in self.detector.step(row):
                self._record_detection(detection, row)

    def restart(self, position_s: float, origin_s: float) -> None:
        """End active labels by `position_s`, and start the next hop at input time `origin_s`."""
        self._position_s = position_s
        for detection in self.detector.reset():
            self._record_detection(detection, ())
        if self._detector_hop_count:
            end_s = round(position_s, 3)
            self._append_detection(Offset("reset", "", end_s, end_s))
        self._origin_s = self._last_word_end_s = origin_s
        self._detector_hop_count = self._stepped_hop_count = 0

    def pop_detections(self) -> Sequence[Onset | Offset]:
        """Return the detections since the previous call, in order of `at_s`."""
        if not self._detections:
            return ()
        detections, self._detections = self._detections, []
        return detections

    @property
    def _detector_lag_hops(self) -> int:
        return self._stepped_hop_count - self._detector_hop_count

    def _get_power_history(self) -> HopPowers:
        hop_count = int(POWER_HISTORY_S / self._card.hop_s)
        return self._history.get_hop_powers(self._detector_lag_hops, hop_count)

    def _append_detection(self, detection: Onset | Offset) -> None:
        if self._corrector:
            get_samples = partial(self._history.get_samples, self._detector_lag_hops)
            self._detections += self._corrector.correct_detection(detection, get_samples)
        else:
            self._detections.append(detection)

    def _record_detection(self, detection: Detection, probabilities: Sequence[float]) -> None:
        card, label_index = self._card, detection.label_index
        label = card.labels[label_index]
        hops_ago, probabilities = detection.trigger or (0, probabilities)
        now_s = self._origin_s + self._detector_hop_count * card.hop_s
        span_ago_s = (
            self._estimate_keyword_span(now_s, hops_ago, label)
            if detection.start_ago_s is None
            else (detection.start_ago_s, detection.end_ago_s or 0)
        )
        start_s, end_s, at_s = (
            round(min(now_s - ago_s, self._position_s), 3) for ago_s in (*span_ago_s, 0)
        )
        is_keyword = detection.start_ago_s is None
        if is_keyword and end_s - start_s < self.detector.min_durations_s[label_index]:
            return
        if detection.end_ago_s is not None:
            self._append_detection(Offset("detection", label, end_s, at_s))
            return
        prediction = Prediction(
            card.name,
            now_s,
            card.labels,
            probabilities,
            self._top_k,
            card.primary_head.is_multi_label,
            self._source_id,
        )
        confidence = probabilities[label_index]
        self._append_detection(
            Onset(self._event_kind, label, confidence, start_s, end_s, at_s, prediction)
        )

    def _estimate_keyword_span(
        self, now_s: float, hops_ago: int, label: str
    ) -> tuple[float, float]:
        """Return the start and end, in seconds before `now_s`, of a trigger `hops_ago` hops old."""
        rate_hz, delay_s = self._card.rate_hz, hops_ago * self._card.hop_s
        if (duration_s := self._card.get_phrase_duration_s(label)) is not None:
            start_ago_s, end_ago_s = estimate_phrase_span(duration_s)
            return min(start_ago_s + delay_s, now_s - self._origin_s), end_ago_s + delay_s
        lookback_s = min(WORD_LOOKBACK_S, now_s - delay_s - self._last_word_end_s)
        sample_count = round(lookback_s * rate_hz)
        audio = self._history.get_samples(self._detector_lag_hops + hops_ago, sample_count)
        start_ago_s, end_ago_s = estimate_word_span(audio, rate_hz=rate_hz)
        self._last_word_end_s = now_s - delay_s - end_ago_s
        return start_ago_s + delay_s, end_ago_s + delay_s
