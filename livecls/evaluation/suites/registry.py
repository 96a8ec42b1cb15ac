"""Per-task settings for evaluation and threshold tuning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.random import Generator

from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import Role
from livecls.evaluation.conditions import MAIN_CONDITIONS, Suite
from livecls.evaluation.suites import keywords, scenes, sounds
from livecls.model_format.card import Card


class EvaluationTask(NamedTuple):
    """The suite factory and the threshold tuning settings of one task."""

    create_suite: Callable[[Corpus, Sequence[str], Generator], Suite]
    negative_roles: tuple[Role, ...]  # Dataset roles on which tuning counts false positives.
    min_threshold: float  # Lower bound of the threshold at the default sensitivity.
    # Whether any event on signal-free or negative audio is an error. For scenes, it is a label.
    requires_rejection: bool = True
    tuning_conditions: tuple[str, ...] = MAIN_CONDITIONS  # For calibration and thresholds.


EVALUATION_TASKS = {
    # No tune split is long enough to estimate the keyword false positive rate below 0.7.
    "keywords": EvaluationTask(
        keywords.create_suite,
        ("speech", "music", "sounds"),
        min_threshold=0.7,
        tuning_conditions=(*MAIN_CONDITIONS, "over talk"),
    ),
    "sounds": EvaluationTask(sounds.create_suite, ("speech", "music"), min_threshold=0.5),
    "scenes": EvaluationTask(
        scenes.create_suite, ("speech", "music"), min_threshold=0.5, requires_rejection=False
    ),
}
# Maximum streamed duration per dataset and condition, by preset. A `paper` model recomputes its
# full window at every hop, which is about 30 times slower.
_MAX_STREAMED_DURATION_S = {"live": 3 * 3600, "paper": 180}


def subsample_for_streaming(corpus: Corpus, card: Card) -> Corpus:
    """Limit each dataset of `corpus` to the streamed duration for `card.preset`.

    For a `live` model, a `negatives_only` dataset has no limit.
    """
    roles = get_args(Role)
    subsampled = corpus.subsample(_MAX_STREAMED_DURATION_S[card.preset]).get_datasets(*roles)
    return Corpus(
        (config, clips if config.negatives_only and card.preset == "live" else subsampled_clips)
        for (config, clips), (_, subsampled_clips) in zip(
            corpus.get_datasets(*roles), subsampled, strict=True
        )
    )


def create_model_suite(card: Card, corpus: Corpus) -> Suite:
    """Create a seeded suite that classifies every clip and streams a subsample of `corpus`."""
    full_suite, subsampled_suite = (
        EVALUATION_TASKS[card.task].create_suite(source, card.labels, np.random.default_rng(0))
        for source in (corpus, subsample_for_streaming(corpus, card))
    )
    return subsampled_suite._replace(
        clips=full_suite.clips, standard_unknown_clips=full_suite.standard_unknown_clips
    )
