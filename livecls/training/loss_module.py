"""The forward pass from a batch to its loss, as a module that DistributedDataParallel can wrap."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from livecls.augmentation.simulator import mask_features
from livecls.models.network import Network, WindowedNetwork
from livecls.models.state import InitialState
from livecls.models.vqccm.quantizer import Quantizer
from livecls.training.losses import TEACHER_LOGITS_KEY, Batch, LossTerm


class ForwardPass:
    """Maps audio (batch, samples) to each head's float32 logits, from the start of a stream.

    The front end runs in float32, and the remaining layers in `autocast_dtype` unless it is None.
    """

    def __init__(
        self, network: Network, autocast_dtype: torch.dtype | None, *, use_compile: bool = False
    ) -> None:
        self._network, self._dtype, self._use_compile = network, autocast_dtype, use_compile
        self._compute_logits = torch.compile(
            self._run_backbone, dynamic=False, disable=not use_compile
        )

    def __call__(self, audio: Tensor, mask_probability: float = 0.0) -> list[Tensor]:
        if isinstance(self._network, WindowedNetwork):
            frames = audio[:, None]
        else:
            frames = self._network.extract_features(audio, InitialState())
            frames = mask_features(frames, mask_probability) if mask_probability else frames
            frames = frames.to(self._dtype)
        if self._use_compile and self._network.training:
            frames.requires_grad_()  # Freezing the front end would otherwise cause a recompilation.
        with torch.autocast(audio.device.type, self._dtype, enabled=self._dtype is not None):
            return self._compute_logits(frames)

    def _run_backbone(self, frames: Tensor) -> list[Tensor]:
        head_logits = self._network.compute_head_logits(frames, InitialState())
        return [logits.float() for logits in head_logits]


class LossModule(nn.Module):
    """Computes the weighted sum of `terms`, plus the loss of each vector quantizer.

    `teacher` adds its primary logits to the batch.
    """

    def __init__(
        self,
        network: Network,
        terms: Mapping[str, LossTerm],
        forward_pass: ForwardPass,
        teacher: ForwardPass | None = None,
    ) -> None:
        super().__init__()
        self.network, self._terms = network, terms
        self._forward_pass, self._teacher = forward_pass, teacher
        self._quantizers = [module for module in network.modules() if isinstance(module, Quantizer)]

    def forward(self, batch: Batch, mask_probability: float) -> Tensor:
        """Return the scalar loss. SpecAugment applies to each example with `mask_probability`."""
        if self._teacher:
            with torch.no_grad():
                batch = {**batch, TEACHER_LOGITS_KEY: self._teacher(batch["audio"])[0]}
        logits = self._forward_pass(batch["audio"], mask_probability)
        weighted = [term.weight * term.compute(logits, batch) for term in self._terms.values()]
        return torch.stack(weighted).sum() + sum(quantizer.loss for quantizer in self._quantizers)


def select_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit float type that `device` supports natively, or None."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    has_bfloat16 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_bfloat16 else None
