"""Scoring of streaming detections and of clip classifications against ground truth."""

import copy
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livecls.arrays import Probabilities
from livecls.audio.samples import NO_SAMPLES, RATE_HZ, Samples
from livecls.audio.sanitize import MAX_FLOAT_PEAK
from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.corpus import Clip, Corpus
from livecls.detection.energy import compute_hop_powers
from livecls.detection.events import EventKind
from livecls.detection.registry import get_event_kind
from livecls.detection.thresholds import Thresholds
from livecls.errors import AudioError
from livecls.evaluation.conditions import Annotation, TrialSegment
from livecls.evaluation.replay import replay_outputs
from livecls.labels import is_background
from livecls.model_format.card import (
    Card,
    ClipResults,
    DetectionCounts,
    FalsePositiveCounts,
    Proportion,
)
from livecls.runtime.model import Model

# An event matches a segment from its first annotation's start until this long after the last's end.
_DETECTION_TOLERANCE_S = 1.0
# The stream's maximum hops per model step. Shorter steps have more overhead per hop.
_HOPS_PER_BLOCK = 64


class TrialEvent(NamedTuple):
    """A detected event. `at_s` is the stream position at which it was emitted."""

    at_s: float
    label: str
    confidence: float


class Trial:
    """Feeds `segments` through the production stream and caches the outputs for scoring.

    Events with `allowed_label` are ignored in scoring. With `cold_start`, the stream state is
    reset before each segment.
    """

    def __init__(
        self,
        model: Model,
        segments: Iterable[TrialSegment],
        *,
        allowed_label: str | None = None,
        cold_start: bool = False,
    ) -> None:
        self._card, self._allowed_label = model.card, allowed_label
        # (offset in the stream in seconds, annotations) for each segment.
        self.segments: list[tuple[float, Sequence[Annotation]]] = []
        stream, hop_samples = model.stream(RATE_HZ), round(model.card.hop_s * RATE_HZ)
        results, powers, remainder = [], [], NO_SAMPLES
        recordings = self._index_segments(segments)
        block_samples = _HOPS_PER_BLOCK * hop_samples
        for block in recordings if cold_start else _rechunk_audio(recordings, block_samples):
            if cold_start:
                stream.skip(0)
            # A click in an excerpt that is mixed in at a given RMS can exceed the accepted peak.
            results.append(stream.feed(block.clip(-MAX_FLOAT_PEAK, MAX_FLOAT_PEAK)))
            # `get_events` needs hop powers to replay the detector. They differ slightly from the
            # stream's if the model's sample rate is not RATE_HZ.
            audio = np.concatenate((remainder, block))
            complete_hops, remainder = np.split(audio, [len(audio) // hop_samples * hop_samples])
            powers.append(compute_hop_powers(complete_hops, hop_samples))
        self.duration_hours = stream.position_s / 3600
        results.append(stream.finish(padded=True))
        self.probabilities = np.concatenate([result.probabilities for result in results])
        self.powers = np.concatenate((*powers, np.zeros(len(results[-1].probabilities) + 1, "f")))
        self._events: list[TrialEvent] | None = [
            TrialEvent(event.at_s, event.label, event.confidence)
            for result in results
            for event in result.events
        ]

    def _index_segments(self, segments: Iterable[TrialSegment]) -> Iterator[Samples]:
        """Yield the audio of each segment, and append its offset to `self.segments`."""
        sample_count = 0
        for audio, annotations in segments:
            self.segments.append((sample_count / RATE_HZ, annotations))
            sample_count += len(audio)
            yield audio

    def replace_card(self, card: Card) -> Self:
        """Return a trial that shares the cached outputs, with the events of `card`'s detector.

        Only the detector config and thresholds of `card` may differ from the model's. Replay does
        not reset the detector between the segments of a `cold_start` trial.
        """
        trial = copy.copy(self)
        trial._card, trial._events = card, None
        return trial

    def get_events(self, thresholds: Thresholds | None = None) -> list[TrialEvent]:
        """Return the stream's events, or replay its outputs if `thresholds` is not the default."""
        if thresholds is not None and thresholds != Thresholds():
            return self._replay_events(thresholds)
        if self._events is None:
            self._events = self._replay_events(Thresholds())
        return self._events

    def _replay_events(self, thresholds: Thresholds) -> list[TrialEvent]:
        events = replay_outputs(self._card, self.probabilities, self.powers, thresholds)
        return [TrialEvent(event.at_s, event.label, event.confidence) for event in events]

    def find_peak(self, label: str) -> TrialEvent:
        """Return the hop with the highest probability of `label`, whether or not it is an event."""
        probabilities = self.probabilities[:, self._card.labels.index(label)]
        hop_index = int(probabilities.argmax())
        return TrialEvent((hop_index + 1) * self._card.hop_s, label, float(probabilities.max()))

    def count_false_positives(self, thresholds: Thresholds | None = None) -> FalsePositiveCounts:
        """Count every event without `allowed_label` as a false positive."""
        count = sum(event.label != self._allowed_label for event in self.get_events(thresholds))
        return FalsePositiveCounts(count, round(self.duration_hours, 4))

    def score_detections(self, thresholds: Thresholds | None = None) -> DetectionCounts:
        """Match events to the annotations of each non-background segment.

        The result has the true positive count, the number of events with a wrong label, the
        number of segments with duplicate events, and the median latency of the true positives.
        """
        events = self.get_events(thresholds)
        event_times_s = [event.at_s for event in events]
        segments = [
            (offset_s, annotations)
            for offset_s, annotations in self.segments
            if not is_background(annotations[0].label)
        ]
        true_positive_count = wrong_label_count = duplicate_count = 0
        latencies_s, is_utterance = [], get_event_kind(self._card) is EventKind.UTTERANCE
        for offset_s, annotations in segments:
            start_s, end_s = offset_s + annotations[0].start_s, offset_s + annotations[-1].end_s
            start_index = bisect_left(event_times_s, start_s)
            stop_index = bisect_right(event_times_s, end_s + _DETECTION_TOLERANCE_S)
            segment_events = [
                event
                for event in events[start_index:stop_index]
                if event.label != self._allowed_label
            ]
            expected = Counter(annotation.label for annotation in annotations)
            detected = Counter(event.label for event in segment_events)
            wrong_label_count += sum(event.label not in expected for event in segment_events)
            duplicate_count += any(detected[label] > count for label, count in expected.items())
            if expected.keys() == detected.keys() and expected <= detected:
                true_positive_count += 1
                # Latency is measured from the end of a keyword, and otherwise from the onset.
                reference_s = end_s if is_utterance else start_s
                last_label = annotations[-1].label
                times_s = [event.at_s for event in segment_events if event.label == last_label]
                latencies_s.append(times_s[expected[last_label] - 1] - reference_s)
        median_latency_s = round(median(latencies_s or [0]), 3)
        return DetectionCounts(
            len(segments), true_positive_count, wrong_label_count, duplicate_count, median_latency_s
        )

    def get_calibration_windows(self) -> tuple[Probabilities, NDArray[np.intp]]:
        """Return the probabilities and target class indices of the windows in calibration spans.

        The shapes are (windows, classes) and (windows,).
        """
        hop_indices: list[int] = []
        targets: list[int] = []
        for offset_s, annotations in self.segments:
            for annotation in annotations:
                start_hop, stop_hop = (
                    int((offset_s + time_s) / self._card.hop_s)
                    for time_s in annotation.calibration_span_s
                )
                hop_indices += range(start_hop, stop_hop)
                targets += [self._card.labels.index(annotation.label)] * (stop_hop - start_hop)
        return self.probabilities[hop_indices], np.array(targets, np.intp)


def _rechunk_audio(recordings: Iterable[Samples], block_samples: int) -> Iterator[Samples]:
    """Yield the concatenated `recordings` in blocks of `block_samples`, then the remainder."""
    buffer = NO_SAMPLES
    for recording in recordings:
        buffer = np.concatenate((buffer, recording))
        while len(buffer) >= block_samples:
            yield buffer[:block_samples]
            buffer = buffer[block_samples:]
    yield buffer


class ClipRanking(NamedTuple):
    """The classification outcome of one clip."""

    true_label: str
    predicted_label: str
    rank: int  # One-based rank of `true_label` among the predictions.


def get_labeled_clips(model: Model, corpus: Corpus) -> list[Clip]:
    """Return the clips for the model's task. Raise AudioError if none has one of its labels."""
    clips = corpus.get_clips(LABELED_ROLE_BY_TASK[model.card.task])
    if {clip.label for clip in clips}.isdisjoint(model.card.event_labels):
        raise AudioError(
            f"No held-out clip has a label of {model.name}. "
            "Add clips with its labels that are not in its training data."
        )
    return clips


def evaluate_clips(model: Model, corpus: Corpus) -> ClipResults:
    """Score the clips that have an event label, without the background clips that a suite adds."""
    clips = (
        (clip.label, clip.get_samples())
        for clip in get_labeled_clips(model, corpus)
        if clip.label in model.card.event_labels
    )
    return compute_clip_results(rank_clips(model, clips), model.labels)


def rank_clips(model: Model, clips: Iterable[tuple[str, Samples]]) -> Iterator[ClipRanking]:
    """Classify each (true label, audio at `RATE_HZ`) pair with `Model.classify`."""
    for true_label, audio in clips:
        predictions = model.classify(audio, rate_hz=RATE_HZ, top_k=len(model.labels)).top
        ranked_labels = [prediction.label for prediction in predictions]
        yield ClipRanking(true_label, ranked_labels[0], ranked_labels.index(true_label) + 1)


def compute_clip_results(rankings: Iterable[ClipRanking], labels: Sequence[str]) -> ClipResults:
    """Aggregate `rankings`. Accuracy and the CMC curve are macro-averaged over classes."""
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    ranks_by_label: dict[str, list[int]] = defaultdict(list)
    for true_label, predicted_label, rank in rankings:
        confusion[true_label][predicted_label] += 1
        ranks_by_label[true_label].append(rank - 1)
    prediction_counts = sum(confusion.values(), Counter[str]())
    class_curves = [
        np.bincount(ranks, minlength=len(labels)).cumsum() / len(ranks)
        for ranks in ranks_by_label.values()
    ]
    cmc = np.mean(class_curves, axis=0).round(4).tolist()
    true_labels = [label for label in labels if label in ranks_by_label]
    return ClipResults(
        accuracy=cmc[0],
        classes={
            label: Proportion(confusion[label][label], len(ranks_by_label[label]))
            for label in true_labels
        },
        precision={
            label: Proportion(confusion[label][label], prediction_counts[label])
            for label in labels
            if prediction_counts[label]
        },
        confusion={label: dict(confusion[label].most_common()) for label in true_labels},
        cmc=cmc,
    )
