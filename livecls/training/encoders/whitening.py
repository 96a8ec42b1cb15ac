"""Within-class covariance normalization (WCCN), followed by PCA."""

from collections.abc import Sequence

import numpy as np

from livecls.arrays import Array


def fit_whitening(
    class_features: Sequence[Array], *, output_size: int, shrinkage: float
) -> tuple[Array, Array]:
    """Return `mean` (features,) and `projection` (features, output_size).

    Apply them as `(x - mean) @ projection`. `class_features` has one (examples, features) array
    per class. `shrinkage` is the fraction of the mean eigenvalue that is added to each eigenvalue.
    """
    mean = np.mean([features.mean(axis=0) for features in class_features], axis=0)
    centered = [features - features.mean(axis=0) for features in class_features]
    residuals = np.vstack(centered).astype(float)
    covariance = residuals.T @ residuals / len(residuals)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    whitening = eigenvectors / np.sqrt(eigenvalues + shrinkage * eigenvalues.mean())
    whitened = (np.vstack(class_features) - mean) @ whitening
    principal_components = np.linalg.eigh(whitened.T @ whitened)[1][:, -output_size:]
    return mean, whitening @ principal_components
