"""Fits ASNet's classifier with scikit-learn, and converts it to NumPy arrays."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from livecls.arrays import Array, Arrays
from livecls.models.asnet.classifier import compute_kernel, concatenate_features

_TREE_COUNT = 300
_EMPTY_CLASS_MARGIN = -3.0  # The constant SVM output for a class with no examples.


def fit_head(
    descriptors: Arrays,
    targets: Array,
    fusion_arrays: Arrays,
    *,
    forest: bool,
    dynamic_fraction: float,
    penalty: float = 10.0,
) -> dict[str, Array]:
    """Fit an SVM with C = `penalty`, or a random forest. Return the arrays by npz key.

    `targets` (windows,) are zero-based class indices. `dynamic_fraction` is the fraction of the
    SVM's squared distance that comes from the fused variates rather than the static features.
    """
    features = concatenate_features(descriptors, fusion_arrays)
    static_count = descriptors["static"].shape[1]
    scale = 1 / (features.std(axis=0) + 1e-6) / np.sqrt(static_count)
    if features.shape[1] > static_count:
        # All variates use one scale, so that weakly correlated variates stay small.
        total_std = np.sqrt(features[:, static_count:].var(axis=0).sum())
        scale[:static_count] *= np.sqrt(1 - dynamic_fraction)
        scale[static_count:] = np.sqrt(dynamic_fraction) / total_std
    arrays = {"joined.mean": features.mean(axis=0), "joined.scale": scale}
    features = (features - arrays["joined.mean"]) * scale
    if forest:
        return arrays | _fit_forest(features, targets)
    return arrays | _fit_svm(features, targets, penalty)


def _fit_svm(features: Array, targets: Array, penalty: float) -> dict[str, Array]:
    """Fit one-vs-rest SVMs, which give one margin per class for calibration."""
    gamma, class_count = 0.5, targets.max() + 1
    similarity = compute_kernel(features, features, gamma)
    weights = np.zeros((len(features), class_count))
    intercepts = np.full(class_count, _EMPTY_CLASS_MARGIN)
    for class_index in np.unique(targets):
        svm = SVC(C=penalty, kernel="precomputed").fit(similarity, targets == class_index)
        weights[svm.support_, class_index] = svm.dual_coef_[0]
        intercepts[class_index] = svm.intercept_[0]
    is_support_vector = weights.any(axis=1)
    return {
        "svm.vectors": features[is_support_vector].astype(np.float32),
        "svm.gamma": np.array(gamma),
        "svm.weights": weights[is_support_vector],
        "svm.intercepts": intercepts,
    }


def _fit_forest(features: Array, targets: Array) -> dict[str, Array]:
    forest = RandomForestClassifier(_TREE_COUNT, class_weight="balanced", random_state=0)
    forest.fit(features, targets)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        child_indices = np.column_stack((tree.children_left, tree.children_right))
        node_indices = np.arange(tree.node_count)[:, None]
        children.append(root + np.where(child_indices < 0, node_indices, child_indices))
    split_features = np.concatenate([tree.feature.clip(0) for tree in trees])
    votes = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "forest.roots": roots,
        "forest.depth": np.array(max(tree.max_depth for tree in trees)),
        "forest.children": np.concatenate(children).astype(np.int32),
        "forest.features": split_features.astype(np.int32),
        "forest.thresholds": np.concatenate([tree.threshold for tree in trees]),
        "forest.votes": (votes @ np.eye(targets.max() + 1)[forest.classes_]).astype(np.float16),
    }
