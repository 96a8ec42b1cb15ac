"""Quality checks on enrollment samples: input level, outliers and confusable labels."""

from collections.abc import Iterator
from itertools import combinations
from statistics import median

import numpy as np

from livecls.audio.samples import Samples
from livecls.enrollment.label_model import LabelTemplate
from livecls.enrollment.model_builder import ModelBuilder
from livecls.enrollment.samples import EnrollmentSample
from livecls.labels import casefold_label

OUTLIER_WARNING = "unlike the others"
_CLIPPING_AMPLITUDE = 0.985
_MAX_CLIPPED_FRACTION = 0.002
_MIN_PEAK_AMPLITUDE = 10 ** (-40 / 20)
_MIN_SAMPLES_FOR_OUTLIERS = 3
_MAX_COMPARED_SAMPLES = 5
_CONFUSION_MARGIN = 0.06
_BACKGROUND_SYNONYMS = {"background", "negative", "negatives", "noise", "none", "other", "unknown"}


def get_level_warning(audio: Samples) -> str | None:
    """Return "problem: advice" if `audio` (full scale 1) is clipped or peaks below -40 dBFS."""
    amplitudes = np.abs(audio)
    clipped_count = np.count_nonzero(amplitudes >= _CLIPPING_AMPLITUDE)
    if clipped_count > _MAX_CLIPPED_FRACTION * len(amplitudes):
        return "clipped: move back a little"
    if amplitudes.max(initial=0) < _MIN_PEAK_AMPLITUDE:
        return "too quiet: move closer"
    return None


def find_outliers(builder: ModelBuilder) -> Iterator[EnrollmentSample]:
    """Yield samples whose leave-one-out score is `outlier_margin` below their label's median."""
    for label in builder.labels.values():
        if len(label.samples) >= _MIN_SAMPLES_FOR_OUTLIERS and label.median_score is not None:
            for sample, score in zip(label.samples, label.leave_one_out_scores, strict=True):
                if score < label.median_score - builder.task.outlier_margin:
                    yield sample


def get_label_warnings(builder: ModelBuilder, *, only_label: str | None = None) -> Iterator[str]:
    """Yield warnings for confusable, misnamed or inconsistent labels, or for `only_label` alone."""
    labels = builder.labels

    def matches_samples(label: LabelTemplate, other: LabelTemplate) -> bool:
        cross_score = median(
            builder.task.score_sample(label.template, sample.frames)
            for sample in other.samples[:_MAX_COMPARED_SAMPLES]
        )
        return cross_score > other.expected_score - _CONFUSION_MARGIN

    for (name, label), (other_name, other) in combinations(labels.items(), 2):
        if only_label in (None, name, other_name) and (
            matches_samples(label, other) or matches_samples(other, label)
        ):
            yield f"{name!r} and {other_name!r} sound alike, and may be confused. Change one."
    for name, label in labels.items():
        if only_label not in (None, name):
            continue
        if casefold_label(name) in _BACKGROUND_SYNONYMS:
            yield f"The label {name!r} triggers events. For background audio, name it _{name}_."
        if (label.median_score or 1) < label.compute_threshold(len(labels)):
            yield f"The recordings of {name!r} vary too much to be detected. Record them again."
