"""Distillation of a word encoder's output on the dry foreground, into a network that gets the mix.

The targets describe the phones around every hop, and need no transcript. To match them, the network
must also separate the foreground from reverberation, noise and competing speech.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from livecls.errors import SettingsError
from livecls.inference.protocols import EMBEDDINGS_OUTPUT
from livecls.inference.template_engine import open_encoder
from livecls.model_format.archive import ModelFile
from livecls.training.losses import Batch, LossTerm

WORD_OUTPUT_SIZE = 64 + 1  # The embedding, then the voice activity logit.
EMBEDDING_TERM = "embeddings"
_WEIGHT, _VOICE_WEIGHT, _PAUSE_WEIGHT = 1.5, 0.5, 0.3
_LOGIT_SCALE, _NEGATIVE_COUNT = 12.0, 512
# Later in a pause, a network cannot distinguish background speech from a quieter foreground.
_MAX_PAUSE_HOPS = 4


def create_embedding_loss(teacher_path: str) -> LossTerm:
    """Return a contrastive loss (InfoNCE) of the last head, plus a voice activity loss.

    A regression would blur uncertain hops toward a mean that resembles every template.
    """
    file = ModelFile.read(Path(teacher_path))
    if not (file.card.is_enrolled and file.card.task == "keywords"):
        raise SettingsError(
            f"embedding_teacher must be a word encoder or a taught keyword model, got "
            f"{file.card.name}. Create one with `python scripts/make_encoder.py word-teacher DATA`."
        )
    with file.open_arrays() as arrays:
        stepper = open_encoder(file, arrays).create_stepper()

    def encode_stream(audio: Tensor) -> np.ndarray:
        stepper.reset()
        return stepper(audio.numpy())[EMBEDDINGS_OUTPUT]

    def compute_loss(outputs: Sequence[Tensor], batch: Batch) -> Tensor:
        student = outputs[-1]
        teacher = student.new_tensor(
            np.stack([*map(encode_stream, batch["foreground_audio"].cpu())])
        )
        voice = teacher[..., -1]
        padded_voice = functional.pad(voice, (_MAX_PAUSE_HOPS, 0))
        is_recent = padded_voice.unfold(1, _MAX_PAUSE_HOPS + 1, 1).amax(-1) > 0.5
        weights = (is_recent | ~batch["has_background_voices"][:, None]) * voice.clamp(
            _PAUSE_WEIGHT
        )
        embeddings, targets = functional.normalize(student[..., :-1], dim=-1), teacher[..., :-1]
        negatives = targets.flatten(0, 1)[:: max(1, voice.numel() // _NEGATIVE_COUNT)]
        positive_similarities = (embeddings * targets).sum(-1, keepdim=True)
        logits = _LOGIT_SCALE * torch.cat((positive_similarities, embeddings @ negatives.T), -1)
        voice_losses = functional.binary_cross_entropy_with_logits(
            student[..., -1], voice, reduction="none"
        )
        losses = logits.logsumexp(-1) - logits[..., 0] + _VOICE_WEIGHT * voice_losses
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    return LossTerm(_WEIGHT, compute_loss)
