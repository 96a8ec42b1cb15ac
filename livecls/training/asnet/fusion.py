"""Regularized kernel CCA in two stages: RMS with ZCR, then their variates with MFCC.

Each view is mapped into its kernel's feature space through landmarks (the Nyström method), where
linear CCA is solved. When every row is a landmark, this equals the paper's eigenproblem.
"""

from typing import NamedTuple

import numpy as np

from livecls.arrays import Array, Arrays
from livecls.models.asnet.classifier import compute_kernel, compute_time_variates

_MAX_LANDMARK_COUNT = 400
_VARIATE_COUNT = 16


class KernelConfig(NamedTuple):
    """Kernel CCA hyperparameters."""

    relative_gamma: float = 1.0  # γ times the mean squared distance between rows.
    degree: int = 0  # The polynomial degree, or 0 for a Gaussian kernel.
    regularization: float = 0.03  # A fraction of the view's total variance.


def fit_fusion(descriptors: Arrays, config: KernelConfig) -> dict[str, Array]:
    """Fit both stages to `descriptors`, each (windows, features). Return the arrays by npz key."""
    arrays = _fit_kernel_cca({view: descriptors[view] for view in ("rms", "zcr")}, config)
    second_views = {"time": compute_time_variates(descriptors, arrays), "mfcc": descriptors["mfcc"]}
    return arrays | _fit_kernel_cca(second_views, config)


def _fit_kernel_cca(views: Arrays, config: KernelConfig) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    whitened_views, transforms = [], []
    for view, rows in views.items():
        centered = rows - (center := rows.mean(axis=0))
        landmark_indices = np.random.default_rng(0).permutation(len(rows))[:_MAX_LANDMARK_COUNT]
        # Round to float16 first, so that the projection is fitted to the stored landmarks.
        landmarks = centered[landmark_indices].astype(np.float16).astype(np.float32)
        gamma = float(config.relative_gamma / (2 * centered.var(axis=0).sum() + 1e-12))
        landmarks_float64 = landmarks.astype(float)
        landmark_kernel = compute_kernel(landmarks_float64, landmarks_float64, gamma, config.degree)
        feature_map = _compute_whitening_matrix(landmark_kernel, min_eigenvalue_ratio=1e-5)
        similarity = compute_kernel(centered, landmarks, gamma, config.degree).astype(float)
        features = (similarity - (mean := similarity.mean(axis=0))) @ feature_map
        covariance = features.T @ features / len(rows)
        covariance += config.regularization * np.trace(covariance) * np.eye(len(covariance))
        whitening = _compute_whitening_matrix(covariance, min_eigenvalue_ratio=0)
        whitened_views.append(features @ whitening)
        transforms.append(feature_map @ whitening)
        view_arrays: dict[str, Array] = {
            "centre": center,
            "landmarks": landmarks,
            "mean": mean,
            "kernel": np.array([gamma, config.degree]),
        }
        arrays |= {f"{view}.{name}": array for name, array in view_arrays.items()}
    left, _, right = np.linalg.svd(whitened_views[0].T @ whitened_views[1], full_matrices=False)
    for view, transform, directions in zip(views, transforms, (left, right.T), strict=True):
        arrays[f"{view}.projection"] = transform @ directions[:, :_VARIATE_COUNT]
    return arrays


def _compute_whitening_matrix(matrix: Array, *, min_eigenvalue_ratio: float) -> Array:
    """Return M with Mᵀ·matrix·M = I, omitting eigenvalues up to that ratio of the largest."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.astype(float))
    mask = eigenvalues > min_eigenvalue_ratio * eigenvalues[-1]
    whitening: Array = eigenvectors[:, mask] / np.sqrt(eigenvalues[mask])
    return whitening
