"""Replay of a model's cached outputs through the production detector and event tracker."""

from collections.abc import Iterator

from livecls.arrays import Probabilities
from livecls.audio.samples import NO_SAMPLES, Samples
from livecls.detection.energy import HopPowers
from livecls.detection.events import DEFAULT_TOP_K, Event
from livecls.detection.localizer import DetectionLocalizer
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import EventTracker
from livecls.model_format.card import Card

_HOPS_PER_CHUNK = 1024  # Bounds the memory of the detector's input, a list of Python floats.


class _CachedHistory:
    """An `AudioHistory` with hop powers only: hours of samples would not fit in memory."""

    def __init__(self, powers: HopPowers) -> None:
        self._powers, self.stepped_hop_count = powers, 0

    def get_samples(self, hops_ago: int, sample_count: int) -> Samples:
        return NO_SAMPLES

    def get_hop_powers(self, hops_ago: int, hop_count: int) -> HopPowers:
        end_index = self.stepped_hop_count - hops_ago
        return self._powers[max(0, end_index - hop_count) : end_index]


def replay_outputs(
    card: Card, probabilities: Probabilities, powers: HopPowers, thresholds: Thresholds
) -> Iterator[Event]:
    """Yield the events for one stream's `probabilities` (hops, labels) and `powers` (hops,).

    Without samples, a keyword's `start_s` and `end_s` are both the time of its trigger.
    """
    history, tracker = _CachedHistory(powers), EventTracker(thresholds)
    localizer = DetectionLocalizer(card, history, thresholds, top_k=DEFAULT_TOP_K)
    for start_index in range(0, len(probabilities), _HOPS_PER_CHUNK):
        chunk = probabilities[start_index : start_index + _HOPS_PER_CHUNK]
        history.stepped_hop_count += len(chunk)
        localizer.process_hops(chunk)
        yield from tracker.track_detections([localizer.pop_detections()]).events
