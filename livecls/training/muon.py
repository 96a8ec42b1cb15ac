"""The Muon optimizer. Unlike torch's, it takes convolution kernels and batches equal shapes."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_UPDATE_RMS = 0.2  # About that of AdamW, so that both can share a learning rate.


class MuonAdamW(torch.optim.AdamW):
    """Orthogonalized Nesterov momentum for groups with `use_muon`, and AdamW for the others.

    All parameters of a Muon group must have the same shape. Do not pass `fused`: GradScaler would
    leave it to the AdamW kernel to skip a step with an overflow.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update all parameters. The gradients of Muon groups are consumed."""
        for group in self.param_groups:
            if group.get("use_muon"):
                _update_group(group)
        super().step()


def _update_group(group: dict[str, Any]) -> None:
    parameters = group["params"]
    gradients = torch.stack([parameter.grad for parameter in parameters]).flatten(2)
    momentum = group.get("momentum", torch.zeros(())).to(gradients).lerp(gradients, 1 - _MOMENTUM)
    group["momentum"] = momentum
    updates = _orthogonalize(gradients.lerp_(momentum, _MOMENTUM))
    step_size = group["lr"] * _UPDATE_RMS * max(updates.shape[1:]) ** 0.5
    decay = 1 - group["lr"] * group["weight_decay"]
    for parameter, update in zip(parameters, updates, strict=True):
        parameter.mul_(decay).add_(update.reshape_as(parameter), alpha=-step_size)
        parameter.grad = None


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Map the singular values of each of (count, rows, columns) to approximately 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if is_tall else x).float()
