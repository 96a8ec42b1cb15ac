"""Accuracy of ASNet and its ablations, by nested cross-validation.

All parameters are fitted on the training folds, and all hyperparameters are selected by
cross-validation among them. A descriptor has one row per augmented view of each clip, and all
views of a clip are in that clip's fold.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import signal

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.models.asnet import classifier
from livecls.models.asnet.extractor import FeatureExtractor, stack_descriptors
from livecls.models.asnet.features import HOP_SAMPLES, MFCC_COUNT, SEQUENCE_COLUMNS
from livecls.training.asnet.frontend import create_frontend_arrays
from livecls.training.asnet.fusion import KernelConfig, fit_fusion
from livecls.training.asnet.heads import fit_head

RIDGE_PENALTIES, RELATIVE_GAMMAS, REGULARIZATIONS = (0.01, 0.1), (0.5, 2.0), (0.003, 0.03)
DYNAMIC_FRACTIONS = (0.1, 0.3)
SPEED_FACTORS, CROP_COUNT, FILTERED_VIEW_COUNT = (0.88, 1.13), 4, 2
LOW_PASS_FILTERS = [
    signal.ellip(8, 1, 80, cutoff_hz, fs=RATE_HZ, output="sos")
    for cutoff_hz in (3400, 3800, 3800, 5500, 7000)
]


def apply_random_filter(samples: Samples, rng: Generator) -> Samples:
    """Simulate a low-cost microphone's frequency response with a random biquad.

    A high-pass filter follows with probability 0.5, and a low-pass filter with probability 0.2.
    """
    sections = [np.concatenate(([1, *rng.uniform(-0.4, 0.4, 2)], [1, *rng.uniform(-0.4, 0.4, 2)]))]
    if rng.random() < 0.5:
        pole = np.exp(-2 * np.pi * rng.uniform(40, 350) / RATE_HZ)
        sections.append(np.array([1, -2, 1, 1, -2 * pole, pole**2]))
    if rng.random() < 0.2:
        sections.extend(LOW_PASS_FILTERS[rng.integers(len(LOW_PASS_FILTERS))])
    filtered: Samples = signal.sosfilt(np.array(sections), samples).astype(np.float32)
    return filtered


class Variant(NamedTuple):
    """An ablation of ASNet. The defaults are the full model."""

    use_readouts: bool = True
    kernel_degree: int | None = 0  # Fusion kernel: 0 is Gaussian, and None disables fusion.
    use_reservoir_kernel: bool = True


class FeatureTable(NamedTuple):
    """The descriptors of a dataset, with one row per view."""

    descriptors: dict  # Keyed by ridge penalty.
    clip_indices: np.ndarray  # The source clip of each row.
    test_time_mask: np.ndarray  # Whether the row contributes to its clip's prediction.


def generate_views(samples, rng):
    """Yield (audio, is used at test time) for each view of a clip.

    The views are the original, speed perturbations, half-length crops and, for training only,
    random microphone responses. They were selected on the 40 ESC-50 classes outside ESC-10.
    """
    yield samples, True
    yield from ((acoustics.change_speed(samples, factor), True) for factor in SPEED_FACTORS)
    trimmed = samples[: np.flatnonzero(np.abs(samples) > 1e-4).max(initial=0) + 1]
    crop_length = min(len(trimmed), len(samples) // 2)
    for _ in range(CROP_COUNT):
        offsets = rng.integers(len(trimmed) - crop_length + 1, size=2)
        crops = (trimmed[offset : offset + crop_length] for offset in offsets)
        yield max(crops, key=acoustics.compute_rms), True
    for _ in range(FILTERED_VIEW_COUNT):
        resampled = acoustics.change_speed(samples, np.exp(rng.uniform(-0.1, 0.1)))
        filtered = apply_random_filter(resampled, rng)
        yield filtered * acoustics.convert_db_to_gain(rng.uniform(-10, 10)), False


def extract_features(clips, train_mask, *, augment):
    """Return the FeatureTable of `clips`, with the front end fitted on `train_mask` only."""
    rng = np.random.default_rng(0)
    window_hops = round(np.median([len(clip.pcm) for clip in clips]) / HOP_SAMPLES)
    train_audio = (clips[index].get_samples() for index in np.flatnonzero(train_mask))
    frontend = create_frontend_arrays(train_audio, rng)
    rows_by_ridge, clip_indices, test_time_mask = {ridge: [] for ridge in RIDGE_PENALTIES}, [], []
    for clip_index, clip in enumerate(clips):
        samples = clip.get_samples()
        for view, is_test_view in generate_views(samples, rng) if augment else [(samples, True)]:
            extractor = FeatureExtractor(frontend, window_hops=window_hops)
            extractor.process_audio(np.resize(view, window_hops * HOP_SAMPLES))
            clip_indices.append(clip_index)
            test_time_mask.append(is_test_view)
            for ridge in RIDGE_PENALTIES:
                rows_by_ridge[ridge].append(extractor.compute_descriptor(ridge))
    descriptors = {ridge: stack_descriptors(rows) for ridge, rows in rows_by_ridge.items()}
    return FeatureTable(descriptors, np.array(clip_indices), np.array(test_time_mask))


def remove_reservoir_weighting(descriptor):
    """Undo the reservoir kernel's scaling of the readout weights W relative to the bias d."""
    unweighted = dict(descriptor)
    for name, columns in SEQUENCE_COLUMNS.items():
        unweighted[name] = descriptor[name].copy()
        unweighted[name][:, : -len(range(MFCC_COUNT + 2)[columns])] *= np.sqrt(3)
    return unweighted


def count_correct(variant, features, ridge, kernel, targets, train_mask, test_mask, heads):
    """Return the correct test clip count for each (dynamic fraction, use forest) in `heads`."""
    descriptor = features.descriptors[ridge]
    if not variant.use_reservoir_kernel:
        descriptor = remove_reservoir_weighting(descriptor)
    train_rows = train_mask[features.clip_indices]
    test_rows = test_mask[features.clip_indices] & features.test_time_mask
    train_descriptor, test_descriptor = (
        {name: values[rows] for name, values in descriptor.items()}
        for rows in (train_rows, test_rows)
    )
    if kernel:
        fusion = fit_fusion(train_descriptor, kernel)
    else:
        fusion = {"unfused": 1} if variant.use_readouts else {}
    train_classes, train_targets = np.unique(
        targets[features.clip_indices[train_rows]], return_inverse=True
    )
    correct_counts = []
    for fraction, use_forest in heads:
        head = fit_head(
            train_descriptor, train_targets, fusion, forest=use_forest, dynamic_fraction=fraction
        )
        row_scores = classifier.compute_scores(test_descriptor, fusion | head)
        clip_scores = np.zeros((len(targets), len(train_classes)))
        np.add.at(clip_scores, features.clip_indices[test_rows], row_scores)
        correct_counts.append(np.sum((train_classes[clip_scores.argmax(1)] == targets)[test_mask]))
    return np.array(correct_counts)


def evaluate_fold(variant, features, targets, folds, test_fold):
    """Return the correct clip counts of the SVM and the random forest on `test_fold`.

    Hyperparameters are selected for the SVM, and the forest reuses them.
    """
    kernels = [None]
    if variant.kernel_degree is not None:
        kernels = [
            KernelConfig(gamma, variant.kernel_degree, regularization)
            for gamma, regularization in product(RELATIVE_GAMMAS, REGULARIZATIONS)
        ]
    svm_heads, validation_counts = [(fraction, False) for fraction in DYNAMIC_FRACTIONS], {}
    inner_masks = [
        (~np.isin(folds, (test_fold, validation_fold)), folds == validation_fold)
        for validation_fold in sorted(set(folds) - {test_fold})
    ]
    for ridge, kernel in product(RIDGE_PENALTIES, kernels):
        counts = sum(
            count_correct(variant, features, ridge, kernel, targets, *masks, svm_heads)
            for masks in inner_masks
        )
        for fraction, count in zip(DYNAMIC_FRACTIONS, counts, strict=True):
            validation_counts[ridge, kernel, fraction] = count
    ridge, kernel, fraction = max(validation_counts, key=validation_counts.get)
    heads, test_mask = ((fraction, False), (fraction, True)), folds == test_fold
    return count_correct(variant, features, ridge, kernel, targets, ~test_mask, test_mask, heads)


def measure_accuracies(clips, folds, variants, *, augment=False):
    """Return the SVM and random forest accuracies pooled over all folds, shape (variants, 2)."""
    targets = np.unique([clip.label for clip in clips], return_inverse=True)[1]
    correct_counts = np.zeros((len(variants), 2))
    for fold in sorted(set(folds)):
        features = extract_features(clips, folds != fold, augment=augment)
        correct_counts += [
            evaluate_fold(variant, features, targets, folds, fold) for variant in variants
        ]
    return correct_counts / len(clips)
