"""Class scores from window descriptors: two RKCCA stages, then an SVM or a random forest.

RKCCA is regularized kernel canonical correlation analysis. `descriptors` maps each view name to
an array (windows, features), and every result has one row per window.
"""

import numpy as np

from livecls.arrays import Array, Arrays
from livecls.models.asnet.features import SEQUENCE_COLUMNS


def compute_kernel(
    rows: Array,
    landmarks: Array,
    gamma: float,
    degree: int = 0,
    *,
    squared_norms: Array | None = None,
) -> Array:
    """Return the kernel matrix (rows, landmarks): Gaussian if `degree` is 0, else polynomial.

    `squared_norms` are the precomputed squared norms of `landmarks`.
    """
    rows = rows.astype(landmarks.dtype)
    products: Array = rows @ landmarks.T
    if degree:
        return (1 + gamma * products) ** degree
    products *= 2
    products -= _compute_squared_norms(rows)[:, None]
    products -= _compute_squared_norms(landmarks) if squared_norms is None else squared_norms
    products *= gamma
    return np.exp(products, out=products)


def prepare_arrays(stored_arrays: Arrays) -> dict[str, Array]:
    """Convert float16 arrays, which are slow in NumPy, to float32, and precompute squared norms."""
    arrays = {
        name: array.astype(np.float32) if array.dtype == np.float16 else array
        for name, array in stored_arrays.items()
    }
    return arrays | {
        f"{name.split('.')[0]}.squared_norms": _compute_squared_norms(array)
        for name, array in arrays.items()
        if name.endswith((".landmarks", ".vectors"))
    }


def compute_variates(view: str, rows: Array, arrays: Arrays) -> Array:
    """Project `rows` onto one view's canonical variates, through their kernel with landmarks."""
    gamma, degree = arrays[f"{view}.kernel"].tolist()
    centered, landmarks = rows - arrays[f"{view}.centre"], arrays[f"{view}.landmarks"]
    similarity = compute_kernel(
        centered, landmarks, gamma, int(degree), squared_norms=arrays.get(f"{view}.squared_norms")
    )
    variates: Array = (similarity - arrays[f"{view}.mean"]) @ arrays[f"{view}.projection"]
    return variates


def compute_time_variates(descriptors: Arrays, arrays: Arrays) -> Array:
    """Return the concatenated variates of the first RKCCA stage, which fuses RMS with ZCR."""
    return np.hstack([compute_variates(view, descriptors[view], arrays) for view in ("rms", "zcr")])


def concatenate_features(descriptors: Arrays, arrays: Arrays) -> Array:
    """Return the static features followed by the variates of the second RKCCA stage.

    Ablations omit the RKCCA arrays: they append the raw readouts if `arrays` has the key
    "unfused", and nothing otherwise.
    """
    features = [descriptors["static"]]
    if "time.kernel" in arrays:
        time_variates = compute_time_variates(descriptors, arrays)
        features.append(compute_variates("time", time_variates, arrays))
        features.append(compute_variates("mfcc", descriptors["mfcc"], arrays))
    elif "unfused" in arrays:
        features += [descriptors[name] for name in SEQUENCE_COLUMNS]
    return np.hstack(features)


def compute_scores(descriptors: Arrays, arrays: Arrays) -> Array:
    """Return uncalibrated scores (windows, classes): SVM margins or log forest probabilities."""
    features = concatenate_features(descriptors, arrays)
    features = (features - arrays["joined.mean"]) * arrays["joined.scale"]
    if "forest.roots" in arrays:
        return _compute_forest_scores(features, arrays)
    gamma, squared_norms = arrays["svm.gamma"].item(), arrays.get("svm.squared_norms")
    similarity = compute_kernel(features, arrays["svm.vectors"], gamma, squared_norms=squared_norms)
    margins: Array = similarity @ arrays["svm.weights"] + arrays["svm.intercepts"]
    return margins


def _compute_squared_norms(rows: Array) -> Array:
    squared_norms: Array = np.einsum("ij,ij->i", rows, rows)
    return squared_norms


def _compute_forest_scores(features: Array, arrays: Arrays) -> Array:
    """Traverse all trees in parallel to the maximum depth. Both children of a leaf are itself."""
    nodes = np.tile(arrays["forest.roots"], (len(features), 1))
    for _ in range(arrays["forest.depth"].item()):
        values = np.take_along_axis(
            features.astype(np.float32), arrays["forest.features"][nodes], axis=1
        )
        nodes = arrays["forest.children"][nodes, (values > arrays["forest.thresholds"][nodes]) * 1]
    log_probabilities: Array = np.log(arrays["forest.votes"][nodes].mean(axis=1) + 1e-3)
    return log_probabilities
