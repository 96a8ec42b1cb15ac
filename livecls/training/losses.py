"""Loss terms. Each maps the logits of every head and a batch of targets to a scalar."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

type Batch = Mapping[str, Tensor]

TEACHER_LOGITS_KEY = "teacher_logits"
_BACKGROUND_CLASS_COUNT = 2  # SILENCE and UNKNOWN precede the keywords.
_DISTILLATION_TEMPERATURE = 2.0
_SOUND_LABEL_SMOOTHING = 0.02


class LossTerm(NamedTuple):
    """One summand of the training loss. Logits are (batch, frames, classes), in float32."""

    weight: float
    compute: Callable[[Sequence[Tensor], Batch], Tensor]


def compute_partial_label_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the mean cross-entropy of the total probability of the classes in `target_mask`."""
    return _compute_hop_losses(logits[0], batch["target_mask"]).mean()


def compute_miss_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the mean cross-entropy of the hops that require a keyword."""
    mask = batch["target_mask"]
    is_required = ~mask[..., :_BACKGROUND_CLASS_COUNT].any(-1)
    losses = _compute_hop_losses(logits[0], mask) * is_required
    return losses.sum() / is_required.sum().clamp(min=1)


def compute_false_positive_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the mean over streams of the highest keyword loss in a hop that allows no keyword."""
    is_negative = ~batch["target_mask"][..., _BACKGROUND_CLASS_COUNT:].any(-1)
    losses = -logits[0].log_softmax(-1)[..., :_BACKGROUND_CLASS_COUNT].logsumexp(-1)
    return (losses * is_negative).amax(1).mean()


def compute_phoneme_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the second head's CTC loss per phoneme. Outside `phoneme_mask`, it emits blanks."""
    log_probabilities, mask = logits[1].log_softmax(-1), batch["phoneme_mask"]
    stream_count, frame_count, label_count = log_probabilities.shape
    blank = functional.pad(log_probabilities.new_zeros(1), (0, label_count - 1), value=-30)
    frame_mask = mask.repeat_interleave(frame_count // mask.shape[1], 1)[..., None]
    lengths = batch["phoneme_count"].cpu()
    loss = functional.ctc_loss(
        torch.where(frame_mask, log_probabilities, blank).transpose(0, 1),
        batch["phonemes"][:, : max(1, int(lengths.max()))],
        torch.full((stream_count,), frame_count),
        lengths,
        reduction="sum",
        zero_infinity=True,
    )
    # The lower bound keeps a batch with few transcripts from dominating the gradient.
    return loss / max(int(lengths.sum()), 10 * stream_count)


def compute_distillation_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the primary head's mean KL divergence from the teacher's, at a temperature of 2."""
    student, teacher = (
        (head_logits / _DISTILLATION_TEMPERATURE).log_softmax(-1)
        for head_logits in (logits[0], batch[TEACHER_LOGITS_KEY])
    )
    return (teacher.exp() * (teacher - student)).sum(-1).mean()


def compute_soft_label_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the smoothed cross-entropy of `soft_targets`, averaged with `hop_weights`."""
    log_probabilities, weights = logits[0].log_softmax(-1), batch["hop_weights"]
    cross_entropy = -(batch["soft_targets"] * log_probabilities).sum(-1)
    losses = cross_entropy - _SOUND_LABEL_SMOOTHING * log_probabilities.mean(-1)
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def compute_last_hop_loss(logits: Sequence[Tensor], batch: Batch) -> Tensor:
    """Return the cross-entropy of `class_index` at the last hop."""
    return functional.cross_entropy(logits[0][:, -1], batch["class_index"])


def _compute_hop_losses(logits: Tensor, target_mask: Tensor) -> Tensor:
    return -logits.log_softmax(-1).masked_fill(~target_mask, -1e4).logsumexp(-1)
