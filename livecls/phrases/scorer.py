"""Probabilities of typed phrases. `export` copies this file, so it imports only NumPy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

HOLD_HOPS = 4  # A score peaks only at its phrase's end, so it is max-pooled over this many hops.
_MAX_LOSER_LOGIT = -2.0


class PhraseScorer:
    """Adds one stream's phrase probabilities to those of a model's classes.

    A template's log odds are `logit_slope` times its score, plus its entry of `logit_offsets`. A
    phrase has the highest of its `template_counts` consecutive templates. Only the phrase with the
    highest log odds times its entry of `weights` keeps high odds, so similar ones cannot fire
    together. The classes share the remaining probability, each in its entry of `class_columns`.
    """

    def __init__(
        self,
        *,
        logit_slope: float,
        logit_offsets: Sequence[float],
        template_counts: Sequence[int],
        weights: Sequence[float],
        class_columns: Sequence[int],
        label_count: int,
    ) -> None:
        self._logit_slope, self._logit_offsets = logit_slope, np.array(logit_offsets)
        self._first_template_indices = np.cumsum([0, *template_counts[:-1]])
        self._class_matrix = np.equal.outer(class_columns, np.arange(label_count)).astype(float)
        self._weights, self._history = np.array(weights), np.empty((HOLD_HOPS - 1, len(weights)))
        self.reset()

    def reset(self) -> None:
        """Return to the initial state."""
        self._history.fill(-np.inf)

    def __call__(
        self, classes: NDArray[np.float32], scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Map `scores` (hops, templates) to (hops, label_count), whose last columns are phrases."""
        logits = self._logit_offsets + self._logit_slope * scores
        logits = np.maximum.reduceat(logits, self._first_template_indices, axis=1)
        history = np.concatenate((self._history, logits))
        self._history = history[len(scores) :]
        for offset in range(HOLD_HOPS - 1):
            np.maximum(logits, history[offset : offset + len(scores)], out=logits)
        winners = np.arange(len(logits)), (logits * self._weights).argmax(axis=1)
        phrase_odds = np.exp(np.minimum(logits, _MAX_LOSER_LOGIT))
        phrase_odds[winners] = np.exp(logits[winners])
        odds = classes @ self._class_matrix
        odds[:, -phrase_odds.shape[1] :] += phrase_odds
        odds /= 1 + phrase_odds.sum(axis=1, keepdims=True)
        probabilities: NDArray[np.float32] = odds.astype(np.float32)
        return probabilities
