"""Probability calibration on the tune split."""

import numpy as np
from scipy import optimize, special

from livecls.datasets.corpus import Corpus
from livecls.evaluation.scoring import Trial
from livecls.evaluation.suites.registry import (
    EVALUATION_TASKS,
    create_model_suite,
)
from livecls.labels import is_background
from livecls.model_format.heads import Calibration
from livecls.runtime.model import Model


def fit_calibration(model: Model, corpus: Corpus) -> Calibration:
    """Fit the temperature and background bias of an uncalibrated `model`.

    Minimizes the Brier score on windows that contain a complete word or sound, in the task's
    tuning conditions.
    """
    suite = create_model_suite(model.card, corpus)
    conditions = EVALUATION_TASKS[model.card.task].tuning_conditions
    streams = [
        segments
        for name, segments in (*suite.positives.items(), *suite.calibration_distractors.items())
        if name in conditions
    ]
    trials = [Trial(model, segments) for segments in (*streams, *suite.distractors.values())]
    windows = [trial.get_calibration_windows() for trial in trials]
    uncalibrated = np.concatenate([probabilities for probabilities, _ in windows])
    logits = np.log(uncalibrated.astype(float) + 1e-30)
    targets = np.concatenate([trial_targets for _, trial_targets in windows])
    background_mask = np.array([is_background(label) for label in model.labels])
    # Label smoothing by Laplace's rule of succession: 100% accuracy on a few clips does not
    # justify a probability of 1.
    smoothing = 1 / (len(trials[0].segments) + 2)

    # With log loss, a few mislabeled clips would make all other windows underconfident.
    def compute_brier_score(parameters: tuple[float, float]) -> float:
        temperature, bias = parameters
        probabilities = special.softmax(logits / temperature + bias * background_mask, axis=1)
        target_probabilities = probabilities[np.arange(len(targets)), targets]
        off_target_term = smoothing * (1 - target_probabilities) / (len(background_mask) - 1)
        cross_term = (1 - smoothing) * target_probabilities + off_target_term
        return float((np.square(probabilities).sum(axis=1) - 2 * cross_term).mean())

    # Without background targets, the optimal bias would suppress background labels entirely.
    max_bias = 4 if background_mask[targets].any() else 0
    temperature, bias = optimize.minimize(
        compute_brier_score, (1, 0), bounds=((0.05, 4), (-max_bias, max_bias))
    ).x
    return Calibration(round(float(temperature), 3), round(float(bias), 3))
