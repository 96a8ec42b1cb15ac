"""Per-class clip samplers and class sampling weights."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.corpus import (
    Clip,
    ClipSampler,
    Corpus,
    compute_total_duration_s,
    group_by_label,
)
from livecls.datasets.specification import DatasetConfig
from livecls.labels import SILENCE, UNKNOWN
from livecls.training.recipe import Recipe
from livecls.training.registry import TRAINING_TASKS

_FULL_WEIGHT_DURATION_S = 120


def create_class_samplers(corpus: Corpus, recipe: Recipe) -> dict[str, ClipSampler]:
    """Return a sampler for each class that has clips.

    Clips whose label is not in `recipe.labels` are assigned to a background class.
    """
    groups: dict[str, list[tuple[float, list[Clip]]]] = defaultdict(list)
    labels, task = set(recipe.labels), TRAINING_TASKS[recipe.task]
    for dataset, clips in corpus.get_datasets(LABELED_ROLE_BY_TASK[recipe.task]):
        for label, label_clips in group_by_label(clips).items():
            if label in labels:
                groups[label].append(_create_weighted_group(dataset, label_clips))
        unknown_clips = [clip for clip in clips if clip.label not in labels]
        groups[UNKNOWN].append(_create_weighted_group(dataset, unknown_clips))
    for dataset, clips in corpus.get_datasets("speech", "music", "other_words", "noise"):
        role = dataset.role
        if role == "noise":
            label = task.noise_label
        else:
            label = role if task.uses_roles_as_labels and role in labels else UNKNOWN
        groups[label].append(_create_weighted_group(dataset, clips))
    if not task.has_unknown_class:
        groups[SILENCE] = groups[UNKNOWN]
    return {label: sampler for label in recipe.classes if (sampler := ClipSampler(groups[label]))}


def _create_weighted_group(dataset: DatasetConfig, clips: list[Clip]) -> tuple[float, list[Clip]]:
    """Scale `dataset.weight` down for a short total duration, to avoid oversampling a few clips."""
    duration_scale = min(1, compute_total_duration_s(clips) / _FULL_WEIGHT_DURATION_S)
    return dataset.weight * duration_scale, clips


def compute_cumulative_class_weights(
    labels: Iterable[str], recipe: Recipe, default_weights: Mapping[str, float] | None = None
) -> NDArray[np.float64]:
    """Return cumulative weights with shape (labels,), for `sample_weighted_index`.

    A weight comes from `training.class_weights`, then `default_weights`, and is otherwise 1. It
    does not depend on the clip count.
    """
    weights = {**(default_weights or {}), **recipe.training.class_weights}
    return np.cumsum([weights.get(label, 1.0) for label in labels], dtype=float)
