"""Template matching for enrolled models: streaming dynamic time warping (DTW) and label scoring.

An encoder outputs one unit-norm embedding per hop. A keyword template has two frames per hop, so
that it matches at any alignment with the hop boundaries. A sound or scene template is one frame.

`export` copies this file, so it imports only NumPy.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Frames = NDArray[np.float32]

TEMPLATE_FRAMES_PER_HOP = 2
# Template frames that a path may advance per hop: from twice to half the enrolled speaking rate.
_STRIDES = np.array([4, 3, 2, 1], np.float32)[:, None]
_STRIDE_COSTS = np.array([1.2, 0.3, 0, 0.15], np.float32)[:, None]
_MAX_STRIDE = len(_STRIDES)
_REJECTION_COST = np.float32(1e4)  # Above any path's total similarity.
# Below the knee, a keyword frame's similarity has slope 1 + _KNEE_EXTRA_SLOPE. Without this
# penalty, half of a phrase would score almost as high as the complete phrase.
_KNEE_SIMILARITY, _KNEE_EXTRA_SLOPE = 0.5, 2.0
# A partial label match raises the activity probability, so that it is not reported as silence
# just after the speech or sound has ended.
_LABEL_ACTIVITY_GAIN = 3


def normalize_vectors(vectors: NDArray[np.floating]) -> Frames:
    """Scale `vectors` to unit L2 norm along the last axis, as float32."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    normalized: Frames = (vectors / (norms[..., None] + 1e-9)).astype(np.float32, copy=False)
    return normalized


class TemplateBank:
    """Templates (frames, embedding_size) as a trie of DTW nodes, so equal prefixes are shared.

    Node 0 is the root, where every path begins. With `min_pair_similarity`, no path has a lower
    mean similarity on two consecutive hops, so one wrong phoneme rejects a phrase of any length.
    """

    def __init__(
        self,
        templates: Sequence[Frames],
        knee_extra_slope: float = _KNEE_EXTRA_SLOPE,
        min_pair_similarity: float | None = None,
    ) -> None:
        self.min_pair_similarity = min_pair_similarity
        self.templates, self.knee_extra_slope = templates, knee_extra_slope
        self.lengths = np.array([len(template) for template in templates], np.float32)
        node_by_edge: dict[tuple[int, bool, bytes], int] = {}  # (parent, is_keyword, frame)
        rows, end_nodes = [np.zeros_like(templates[0][0])], []
        for template in templates:
            node = 0
            for frame in template:
                edge = node, len(template) > 1, frame.tobytes()
                if (node := node_by_edge.setdefault(edge, len(rows))) == len(rows):
                    rows.append(frame)
            end_nodes.append(node)
        self.embeddings, self.end_nodes = np.array(rows, np.float32), np.array(end_nodes)
        parents, is_keyword = np.array([(0, False), *(edge[:2] for edge in node_by_edge)]).T
        self.knees = np.where(is_keyword, _KNEE_SIMILARITY, -1).astype(np.float32)
        ancestors = [np.arange(len(rows))]
        for _ in range(_MAX_STRIDE):
            ancestors.append(parents[ancestors[-1]])
        self.predecessors = np.array(ancestors[:0:-1])  # (strides, nodes), as in `_STRIDES`.
        # Forbid a stride that would pass the root. A path may begin in either half of a hop.
        costs = np.where(np.array(ancestors[-2::-1]) > 0, _STRIDE_COSTS, np.inf)
        costs[-1, parents == 0] = 0
        self.transition_costs = costs.astype(np.float32)


class DtwMatcher:
    """Subsequence DTW state for one stream, or for a batch of `batch_shape`, which has one axis."""

    def __init__(self, templates: TemplateBank, *batch_shape: int) -> None:
        self._templates, batch_axes = templates, (..., *[None] * len(batch_shape))
        self._knees, self._strides = templates.knees[batch_axes], _STRIDES[batch_axes]
        self._transition_costs = templates.transition_costs[batch_axes]
        # The best cumulative similarity at each node. Trailing batch axes make gathers contiguous.
        self._path_scores = np.zeros((len(templates.knees), *batch_shape), np.float32)
        self.candidate_scores = np.zeros((_MAX_STRIDE, *self._path_scores.shape), np.float32)
        self.reset()

    def reset(self) -> None:
        self._path_scores[1:] = -np.inf
        self._previous_similarities = np.ones_like(self._path_scores)

    def __call__(self, frames: Frames) -> Frames:
        """Map embeddings (hops, ..., embedding_size) to scores (hops, ..., templates) in [-1, 1].

        A score is the mean cosine similarity, less penalties, of the best path ending at that hop.
        """
        templates, path_scores = self._templates, self._path_scores
        candidate_scores = self.candidate_scores
        scores = np.empty((*frames.shape[:-1], len(templates.end_nodes)), np.float32)
        for frame, hop_scores in zip(frames, scores, strict=True):
            similarities = templates.embeddings @ frame.T
            path_scores.take(templates.predecessors, axis=0, out=candidate_scores, mode="clip")
            if templates.min_pair_similarity is not None:
                previous = self._previous_similarities.take(templates.predecessors, axis=0)
                is_rejected = previous < 2 * templates.min_pair_similarity - similarities
                candidate_scores -= _REJECTION_COST * is_rejected
                self._previous_similarities[1:] = similarities[1:]
            similarities += templates.knee_extra_slope * np.minimum(similarities - self._knees, 0)
            candidate_scores -= self._transition_costs
            candidate_scores += similarities * self._strides
            np.maximum.reduce(candidate_scores, axis=0, out=path_scores)
            path_scores[0] = 0
            hop_scores[:] = path_scores.take(templates.end_nodes, axis=0).T
        scores /= templates.lengths
        return np.maximum(scores, -1, out=scores)


def find_best_path(template: Frames, frames: Frames) -> list[tuple[int, int]]:
    """Return the (hop index, template frame index) pairs of the best alignment within `frames`."""
    matcher, scores, strides = DtwMatcher(TemplateBank([template])), [], []
    for frame in frames:
        scores.append(matcher(frame[None]).item())
        strides.append(_MAX_STRIDE - matcher.candidate_scores.argmax(axis=0))
    hop_index, node, path = int(np.argmax(scores)), len(template), []
    while node > 0 and hop_index >= 0:
        path.append((hop_index, node - 1))
        hop_index, node = hop_index - 1, node - strides[hop_index][node]
    return path[::-1]


class ScoringConfig(NamedTuple):
    """How match scores become probabilities. Temperatures are in units of cosine similarity."""

    threshold_temperature: float  # Scales the sigmoid of a label's score minus its threshold.
    label_temperature: float  # Scales the softmax over labels.
    # Scores are max-pooled over this many hops, because a keyword's score peaks only at its end,
    # and competing templates may peak one or two hops apart.
    hold_hops: int


class ScoringRules:
    """An enrolled model's templates and thresholds, read from the "rules.*" arrays.

    The first templates are the labels'. The others are competitors: hard negatives and common
    background sounds.
    """

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        threshold_temperature, label_temperature, hold_hops = arrays["rules.manner"].tolist()
        self.config = ScoringConfig(threshold_temperature, label_temperature, int(hold_hops))
        self.thresholds: NDArray[np.float32] = arrays["rules.floors"]
        self.prefix_penalties: NDArray[np.float32] = arrays["rules.haste"]
        frames = arrays["rules.frames"].astype(np.float32)
        self.templates = TemplateBank(np.split(frames, arrays["rules.lengths"].cumsum()[:-1]))
        # (competitors, labels), added to competitor scores. -inf disables a competitor for a label.
        self.competitor_offsets = arrays["rules.handicaps"]


class ActivityScorer:
    """The scorer of a model that has only typed phrases: (hops, 2), `_silence_` and `_unknown_`."""

    def reset(self) -> None:
        """Do nothing: there is no state."""

    def __call__(self, encoder_output: Frames) -> NDArray[np.float32]:
        activity = encoder_output[:, -1:]
        return np.concatenate((1 - activity, activity), axis=1)


class TemplateScorer:
    """Converts one stream's encoder output into label probabilities."""

    def __init__(self, rules: ScoringRules) -> None:
        self._rules, self._matcher = rules, DtwMatcher(rules.templates)
        self.reset()

    def reset(self) -> None:
        self._matcher.reset()
        shape = self._rules.config.hold_hops - 1, 2 * len(self._rules.thresholds) + 1
        self._history = np.full(shape, -1, np.float32)

    def __call__(self, encoder_output: Frames) -> NDArray[np.float32]:
        """Map (hops, embedding_size + 1) to probabilities (hops, 2 + labels).

        The last input column is the activity probability. The first two output columns are
        `_silence_` and `_unknown_`.
        """
        rules, hop_count = self._rules, len(encoder_output)
        thresholds, label_count = rules.thresholds, len(rules.thresholds)
        threshold_temperature, label_temperature, hold_hops = rules.config
        match_scores, activity = self._matcher(encoder_output[:, :-1]), encoder_output[:, -1:]
        # A keyword that is a prefix of another is penalized until speech activity ends.
        scores = match_scores[:, :label_count] - activity * rules.prefix_penalties
        if len(rules.competitor_offsets):
            competitor_scores = match_scores[:, label_count:, None] + rules.competitor_offsets
            thresholds = np.maximum(thresholds, competitor_scores.max(axis=1))
        pooled = np.concatenate((scores, scores - thresholds, activity), axis=1)
        history = np.concatenate((self._history, pooled))
        self._history = history[hop_count:]
        for offset in range(hold_hops - 1):
            pooled = np.maximum(pooled, history[offset : offset + hop_count])
        scores, margins = pooled[:, :label_count], pooled[:, label_count:-1]
        weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / label_temperature)
        sigmoid_denominators = 1 + np.exp(np.minimum(margins / -threshold_temperature, 60))
        denominators = sigmoid_denominators * weights.sum(axis=1, keepdims=True)
        probabilities = np.empty((hop_count, 2 + label_count), np.float32)
        label_total = np.divide(weights, denominators, out=probabilities[:, 2:]).sum(axis=1)
        activity = np.minimum(pooled[:, -1] + _LABEL_ACTIVITY_GAIN * label_total, 1)
        background_total = np.maximum(1 - label_total, 0)
        unknown = np.multiply(background_total, activity, out=probabilities[:, 1])
        probabilities[:, 0] = background_total - unknown
        return probabilities
