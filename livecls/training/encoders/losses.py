"""Cosine-softmax losses with learned target embeddings, for the word and sound encoders."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from livecls.datasets.corpus import Clip, Corpus
from livecls.labels import SILENCE, UNKNOWN
from livecls.phrases.generator import CONTEXT_SIZE, LEFT_CONTEXT_SIZE, PAUSE_INDEX
from livecls.training.embedding_loss import WORD_OUTPUT_SIZE
from livecls.training.encoders.alignments import Phone
from livecls.training.losses import Batch, LossTerm
from livecls.training.objectives import Objective
from livecls.training.recipe import Recipe
from livecls.training.synthesis import sounds, speech
from livecls.training.synthesis.speech import SpeechStreamGenerator

_PHONE_EMBEDDING_SIZE = 256
_WORD_LOGIT_SCALE, _PAUSE_WEIGHT, _VOICE_LOSS_WEIGHT = 16.0, 0.4, 0.5

SOUND_OUTPUT_SIZE = 160
_HOPS_PER_SOUND_COLUMN = 8
_IGNORE_INDEX = -1
_SOUND_LOGIT_SCALE, _LABEL_SMOOTHING, _RECORDING_LOSS_WEIGHT = 14.0, 0.05, 0.4
_HOP_STRIDE = 3  # Adjacent hops are redundant: they average almost the same audio.


class WordEncoderLoss(nn.Module):
    """Classifies each hop's phone context among those in the batch, and its voice activity.

    Context embeddings are computed from phone indices alone, so they are independent of speaker
    and room acoustics. `places` is the embedding table, indexed by context column and phone, and
    `direction` projects a sum of its rows. Both names are checkpoint keys.
    """

    def __init__(self, recipe: Recipe, alignments: Mapping[bytes, list[list[Phone]]]) -> None:
        super().__init__()
        self._recipe, self._alignments = recipe, alignments
        self._phone_count = len(recipe.labels) + 1  # Includes the pause.
        row_count = CONTEXT_SIZE * self._phone_count
        self.places = nn.Parameter(torch.randn(row_count, _PHONE_EMBEDDING_SIZE) * 0.3)
        self.direction = nn.Sequential(
            nn.GELU(), nn.Linear(_PHONE_EMBEDDING_SIZE, WORD_OUTPUT_SIZE - 1)
        )

    def create_objective(self) -> Objective:
        """Return the objective of a network with `WORD_OUTPUT_SIZE` outputs."""
        return Objective(
            lambda corpus, rng: SpeechStreamGenerator(corpus, self._recipe, self._alignments, rng),
            {
                "contexts": LossTerm(1, self._compute_context_loss),
                "voice": LossTerm(_VOICE_LOSS_WEIGHT, _compute_voice_loss),
            },
            speech.AUGMENTATION,
            uses_tracks=True,
        )

    def _compute_context_loss(self, outputs: Sequence[Tensor], batch: Batch) -> Tensor:
        contexts, hop_weights = batch["contexts"].flatten(0, 1), batch["hop_weights"].flatten()
        is_speech = contexts[:, LEFT_CONTEXT_SIZE] != PAUSE_INDEX
        unique_contexts, targets = contexts.unique(dim=0, return_inverse=True)
        row_offsets = self._phone_count * torch.arange(CONTEXT_SIZE, device=contexts.device)
        row_sums = functional.embedding_bag(unique_contexts + row_offsets, self.places, mode="sum")
        context_embeddings = functional.normalize(self.direction(row_sums), dim=-1)
        audio_embeddings = functional.normalize(outputs[0].flatten(0, 1)[:, :-1], dim=-1)
        logits = _WORD_LOGIT_SCALE * audio_embeddings @ context_embeddings.T
        hop_losses = functional.cross_entropy(logits, targets, reduction="none")
        hop_weights = hop_weights * torch.where(is_speech, 1, _PAUSE_WEIGHT)
        return (hop_losses * hop_weights).sum() / hop_weights.sum().clamp(min=1)


def _compute_voice_loss(outputs: Sequence[Tensor], batch: Batch) -> Tensor:
    is_speech = batch["contexts"][..., LEFT_CONTEXT_SIZE] != PAUSE_INDEX
    return functional.binary_cross_entropy_with_logits(
        outputs[0][..., -1], is_speech.float(), batch["hop_weights"]
    )


class SoundEncoderLoss(nn.Module):
    """Classifies each sound by class and by source recording (instance discrimination).

    With class targets alone, the encoder would discard the features that separate unseen classes.
    """

    def __init__(self, corpus: Corpus, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        clips = corpus.get_clips("sounds", "noise", "music")
        self._index_by_clip_id = {id(clip): index for index, clip in enumerate(clips)}
        self.classes = nn.Parameter(torch.randn(len(recipe.classes), SOUND_OUTPUT_SIZE) * 0.2)
        self.recordings = nn.Parameter(torch.randn(len(clips), SOUND_OUTPUT_SIZE) * 0.05)

    def create_objective(self) -> Objective:
        """Return the objective of a network with `SOUND_OUTPUT_SIZE` outputs."""
        class_loss = partial(_compute_cosine_softmax_loss, self.classes, "class_indices")
        recording_loss = partial(_compute_cosine_softmax_loss, self.recordings, "recording_indices")
        return Objective(
            lambda corpus, rng: _InstanceStreamGenerator(
                corpus, self._recipe, self._index_by_clip_id, rng
            ),
            {
                "classes": LossTerm(1, class_loss),
                "recordings": LossTerm(_RECORDING_LOSS_WEIGHT, recording_loss),
            },
            sounds.AUGMENTATION,
        )


def _compute_cosine_softmax_loss(
    prototypes: Tensor, target_key: str, outputs: Sequence[Tensor], batch: Batch
) -> Tensor:
    """`batch[target_key]` (batch, columns) maps each column of `soft_targets` to a prototype."""
    embeddings, targets = (
        functional.normalize(outputs[0][:, ::_HOP_STRIDE], dim=-1),
        batch[target_key],
    )
    weights = (batch["soft_targets"] * batch["hop_weights"][..., None])[:, ::_HOP_STRIDE]
    with torch.autocast(embeddings.device.type, torch.bfloat16):
        similarities = embeddings @ functional.normalize(prototypes, dim=-1).T
    log_probabilities = (_SOUND_LOGIT_SCALE * similarities.float()).log_softmax(-1)
    weights = weights * (targets != _IGNORE_INDEX)[:, None]
    log_likelihoods = log_probabilities.gather(-1, targets.clamp(min=0)[:, None].expand_as(weights))
    smoothed = log_likelihoods + _LABEL_SMOOTHING * log_probabilities.mean(-1, keepdim=True)
    return -(weights * smoothed).sum() / weights.sum().clamp(min=1)


class _InstanceStreamGenerator(sounds.SoundStreamGenerator):
    """Assigns one target column per sound, with its `class_indices` and `recording_indices`."""

    def __init__(
        self, corpus: Corpus, recipe: Recipe, index_by_clip_id: dict[int, int], rng: Generator
    ) -> None:
        super().__init__(corpus, recipe, rng=rng)
        self._index_by_clip_id, self._recipe_classes = index_by_clip_id, recipe.classes
        column_count = recipe.training.stream_hops // _HOPS_PER_SOUND_COLUMN
        self._classes = [SILENCE, UNKNOWN, *map(str, range(column_count))]
        self._column_labels: list[tuple[int, int]] = []

    def generate_example(self) -> dict[str, Any]:
        self._column_labels = [
            (self._recipe_classes.index(label), _IGNORE_INDEX) for label in (SILENCE, UNKNOWN)
        ]
        example = super().generate_example()
        padding = [(_IGNORE_INDEX, _IGNORE_INDEX)] * (len(self._classes) - len(self._column_labels))
        class_indices, recording_indices = np.array(self._column_labels + padding).T
        return example | {"class_indices": class_indices, "recording_indices": recording_indices}

    def _assign_column(self, label: str, clip: Clip | None) -> int:
        if len(self._column_labels) == len(self._classes):  # Excess sounds share an ignored column.
            self._column_labels[-1] = _IGNORE_INDEX, _IGNORE_INDEX
            return len(self._classes) - 1
        # UNKNOWN clips are unrelated to each other, so they must not share a class prototype.
        is_unknown_clip = label == UNKNOWN and clip is not None
        class_index = _IGNORE_INDEX if is_unknown_clip else self._recipe_classes.index(label)
        recording_index = self._index_by_clip_id.get(id(clip), _IGNORE_INDEX)
        self._column_labels.append((class_index, recording_index))
        return len(self._column_labels) - 1
