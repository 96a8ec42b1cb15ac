"""Evaluation on a user's unmodified recordings: each error, and a threshold for each label."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from livecls.audio.samples import RATE_HZ
from livecls.datasets.corpus import Clip
from livecls.detection.thresholds import Thresholds
from livecls.evaluation.conditions import TrialSegment, generate_noise_floor
from livecls.evaluation.scoring import Trial
from livecls.labels import WILDCARD_LABEL, casefold_label
from livecls.runtime.model import Model

_CANDIDATE_THRESHOLDS = (
    0.1,
    0.2,
    0.3,
    0.4,
    0.5,
    0.6,
    0.7,
    0.8,
    0.9,
    0.95,
    0.98,
    0.99,
    0.995,
    0.999,
)
_BLOCK_SAMPLES = 60 * RATE_HZ
_LEAD_IN_S = 0.64  # It covers the warm-up, in which a tightly cropped word would give no event.


class DetectionError(Struct, frozen=True):
    """A miss, at its label's highest probability in `file`, or a false positive event."""

    kind: Literal["miss", "false positive"]
    label: str
    file: str
    at_s: float
    confidence: float


class ErrorCounts(Struct, frozen=True):
    """One label's errors at `threshold`."""

    threshold: float
    misses: int
    false_positives: int


class LabelReport(Struct, frozen=True):
    """One label's errors at its default threshold, and at the one with the fewest."""

    recordings: int
    current: ErrorCounts
    suggested: ErrorCounts


class RecordingResults(Struct, frozen=True):
    """The results on `hours` of recordings, with `labels` keyed by label."""

    hours: float
    labels: dict[str, LabelReport]
    errors: list[DetectionError]


class _Recording(NamedTuple):
    path: Path
    label: str
    duration_s: float
    trial: Trial


def evaluate_recordings(model: Model, clips: Iterable[tuple[Path, Clip]]) -> RecordingResults:
    """Stream each clip separately. It should give an event with its own label, and no other."""
    label_by_key = {casefold_label(label): label for label in model.card.event_labels}
    recordings = [
        _Recording(
            path,
            label_by_key.get(casefold_label(clip.label.strip("_")), ""),
            len(clip.pcm) / RATE_HZ,
            Trial(model, _iterate_segments(clip)),
        )
        for path, clip in clips
    ]
    thresholds = Thresholds()
    errors = list(_find_errors(recordings, thresholds))
    counts_by_threshold = {
        value: _count_errors(
            _find_errors(recordings, Thresholds(confidence_overrides={WILDCARD_LABEL: value}))
        )
        for value in _CANDIDATE_THRESHOLDS
    }
    current_counts, reports = _count_errors(errors), {}
    recording_counts = Counter(recording.label for recording in recordings)
    for label, threshold in zip(
        model.labels, thresholds.compute_label_thresholds(model.card), strict=True
    ):
        current = _select_counts(current_counts, label, threshold)
        if recording_counts[label] or current.false_positives:
            candidates = [
                _select_counts(counts, label, value)
                for value, counts in counts_by_threshold.items()
            ]
            reports[label] = LabelReport(
                recording_counts[label], current, _select_best(current, candidates)
            )
    hours = round(sum(recording.duration_s for recording in recordings) / 3600, 4)
    return RecordingResults(hours, reports, errors)


def _iterate_segments(clip: Clip) -> Iterator[TrialSegment]:
    yield TrialSegment(generate_noise_floor(round(_LEAD_IN_S * RATE_HZ), np.random.default_rng(0)))
    for start in range(0, len(clip.pcm), _BLOCK_SAMPLES):
        yield TrialSegment(clip.get_samples(start, start + _BLOCK_SAMPLES))


def _find_errors(
    recordings: Sequence[_Recording], thresholds: Thresholds
) -> Iterator[DetectionError]:
    for path, label, duration_s, trial in recordings:
        events = trial.get_events(thresholds)
        is_missed = label and all(event.label != label for event in events)
        for event in [*([trial.find_peak(label)] if is_missed else []), *events]:
            if is_missed or event.label != label:
                yield DetectionError(
                    "miss" if event.label == label else "false positive",
                    event.label,
                    str(path),
                    round(min(max(event.at_s - _LEAD_IN_S, 0), duration_s), 2),
                    round(event.confidence, 4),
                )


def _count_errors(errors: Iterable[DetectionError]) -> Counter[tuple[str, str]]:
    return Counter((error.label, error.kind) for error in errors)


def _select_counts(counts: Counter[tuple[str, str]], label: str, threshold: float) -> ErrorCounts:
    return ErrorCounts(threshold, counts[label, "miss"], counts[label, "false positive"])


def _select_best(current: ErrorCounts, candidates: Sequence[ErrorCounts]) -> ErrorCounts:
    """Return the counts with the fewest errors, at the threshold nearest to the current one."""
    return min(
        [current, *candidates],
        key=lambda counts: (
            counts.misses + counts.false_positives,
            abs(counts.threshold - current.threshold),
        ),
    )
