"""Generation of a phrase's templates from its phonemes, in a word encoder's embedding space."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from livecls.errors import ModelError
from livecls.model_format.archive import ModelFile
from livecls.models.templates import Frames, TemplateBank, normalize_vectors
from livecls.phrases.lexicon import PHONEME_LABELS, Pronunciation

GENERATOR_PREFIX = "encoder.phrases."  # The npz key prefix of the generator's arrays.
# A frame's context is the preceding phonemes, its own, the next one, and its third of its own.
LEFT_CONTEXT_SIZE, STATES_PER_PHONE = 3, 3
CONTEXT_SIZE = LEFT_CONTEXT_SIZE + 3
PAUSE_INDEX, WILDCARD_INDEX = 0, len(PHONEME_LABELS)  # The wildcard is any phoneme or a pause.
# Steeper than for a recording, so that one mismatched phoneme outweighs the rest of a phrase.
KNEE_EXTRA_SLOPE = 6.0
# On tune phrases, a higher value loses recall faster than it rejects near phrases.
_MIN_PAIR_SIMILARITY = 0.47


class Style(NamedTuple):
    """The context beyond a phrase's ends, and a factor on its phonemes' durations."""

    boundary_index: int
    duration_scale: float


# A phrase has one threshold for each: spoken deliberately between pauses, and inside a sentence.
STYLES = (Style(PAUSE_INDEX, 1.0), Style(WILDCARD_INDEX, 0.62))


class TemplateGenerator:
    """A network with one hidden layer, which maps a frame's context to its expected embedding.

    Attributes:
        logit_slope: The change in a phrase's log odds per unit of its score.
        confidence_thresholds: The calibrated confidence that each sensitivity requires.
    """

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        with file.open_arrays() as arrays:
            self._table, self._weight, self._bias, self._frame_counts, slope, thresholds = (
                arrays[GENERATOR_PREFIX + name].astype(np.float32)
                for name in ("table", "weight", "bias", "frame_counts", "logit_slope", "thresholds")
            )
        self.logit_slope: float = slope.item()
        self.confidence_thresholds = [round(value, 4) for value in map(float, thresholds)]

    @cached_property
    def reference_speech(self) -> Frames:
        """Embeddings of held-out speech, (hops, streams, embedding_size)."""
        with self._file.open_arrays() as arrays:
            return normalize_vectors(arrays[f"{GENERATOR_PREFIX}speech"].astype(np.float32))

    def generate_templates(self, phrases: Sequence[Sequence[Pronunciation]]) -> list[Frames]:
        """Return a template for each phrase, style and pronunciation, nested in that order."""
        contexts = [
            self._list_contexts(phonemes, style)
            for pronunciations in phrases
            for style in STYLES
            for phonemes in pronunciations
        ]
        # Computing each context once makes the frames of a common prefix exactly equal.
        unique, indices = np.unique(np.concatenate(contexts), axis=0, return_inverse=True)
        hidden = sum(table[column] for table, column in zip(self._table, unique.T, strict=True))
        frames = normalize_vectors(np.maximum(hidden, 0) @ self._weight.T + self._bias)
        return np.split(frames[indices], np.cumsum(list(map(len, contexts)))[:-1])

    def create_bank(
        self, phrases: Sequence[Sequence[Pronunciation]], *, rejects_near_phrases: bool = False
    ) -> TemplateBank:
        """Return the trie of `generate_templates(phrases)`. The rejection only lowers scores."""
        min_pair_similarity = _MIN_PAIR_SIMILARITY if rejects_near_phrases else None
        return TemplateBank(self.generate_templates(phrases), KNEE_EXTRA_SLOPE, min_pair_similarity)

    def _list_contexts(self, phonemes: Pronunciation, style: Style) -> list[list[int]]:
        if unknown_phonemes := set(phonemes).difference(PHONEME_LABELS):
            raise ModelError(
                f"The card of {self._file.card.name} has the unknown phoneme "
                f"{min(unknown_phonemes)!r}. Get a fresh copy."
            )
        indices, boundary = list(map(PHONEME_LABELS.index, phonemes)), [style.boundary_index]
        padded, contexts = boundary * LEFT_CONTEXT_SIZE + indices + boundary, []
        for position, index in enumerate(indices):
            frame_count = max(1, round(float(self._frame_counts[index]) * style.duration_scale))
            contexts += [
                [
                    *padded[position : position + LEFT_CONTEXT_SIZE + 2],
                    int(STATES_PER_PHONE * (frame_index + 0.5) / frame_count),
                ]
                for frame_index in range(frame_count)
            ]
        return contexts


def has_generator(file: ModelFile) -> bool:
    """Whether `file` is a word encoder, or a model of one, that can generate templates."""
    if not file.card.is_enrolled:
        return False
    with file.open_arrays() as arrays:
        return f"{GENERATOR_PREFIX}table" in arrays
