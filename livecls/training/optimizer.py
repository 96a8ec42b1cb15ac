"""Optimizer parameter groups and the learning rate schedule."""

import re

import torch

from livecls.models.network import Network
from livecls.models.vqccm.filterbank import CosineFilterbank
from livecls.training.muon import MuonAdamW
from livecls.training.recipe import TrainingConfig

_WARM_UP_FRACTION = 0.03
_ADAM_BETAS = (0.9, 0.98)
_HIDDEN_LAYER_PREFIXES, _HEAD_PREFIXES = ("convs.", "beads."), ("head.", "auxiliary_heads.")
_FILTERBANK_PARAMETER_NAME, _FILTERBANK_LEARNING_RATE = "filterbank.frequency", 2e-5
# The filterbank frequencies converge early. Freezing them afterwards makes a step 25% faster.
_FILTERBANK_FREEZE_FRACTION = 0.05
# The `paper` memory's linear layers have weights as small as 0.014 RMS, which one Adam step at the
# cosine amplitudes' rate of 0.02 would exceed.
_PAPER_MEMORY_LINEAR_NAME = re.compile(r"(readers|writers)\.\d+\.linear\.")
_PAPER_MEMORY_RATE_FACTOR = 0.05


def create_optimizer(network: Network, config: TrainingConfig) -> torch.optim.Optimizer:
    """Return `config.optimiser`, with one parameter group per learning rate and weight decay.

    Groups are assigned by parameter name, so renaming a parameter can change its hyperparameters.
    """
    grouped_parameters: dict[tuple[float, float, torch.Size | None], list[torch.Tensor]] = {}
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        peak_rate = config.learning_rate
        if name == _FILTERBANK_PARAMETER_NAME:
            peak_rate = _FILTERBANK_LEARNING_RATE
        elif "frequency" in name:
            peak_rate *= config.frequency_rate_share
        elif _PAPER_MEMORY_LINEAR_NAME.match(name):
            peak_rate *= _PAPER_MEMORY_RATE_FACTOR
        has_weight_decay = name.endswith("amplitude") or parameter.dim() > 2
        is_hidden_matrix = has_weight_decay and name.startswith(_HIDDEN_LAYER_PREFIXES)
        muon_shape = parameter.shape if is_hidden_matrix and config.optimiser == "muon" else None
        group_key = peak_rate, config.weight_decay * has_weight_decay, muon_shape
        grouped_parameters.setdefault(group_key, []).append(parameter)
    parameter_groups = [
        {"params": parameters, "lr": peak_rate, "peak": peak_rate, "weight_decay": weight_decay}
        | ({"use_muon": True} if muon_shape else {})
        for (peak_rate, weight_decay, muon_shape), parameters in grouped_parameters.items()
    ]
    if config.optimiser == "adadelta":
        return torch.optim.Adadelta(parameter_groups, rho=0.95)
    if config.optimiser == "muon":
        return MuonAdamW(parameter_groups, betas=_ADAM_BETAS)
    return torch.optim.AdamW(parameter_groups, betas=_ADAM_BETAS, fused=True)


@torch.no_grad()
def scale_head_weights(network: Network) -> None:
    """Make an untrained backbone's outputs nearly uniform: its residual sums have a large RMS."""
    for name, parameter in network.named_parameters():
        if name.startswith(_HEAD_PREFIXES) and name.endswith(("weight", "amplitude")):
            parameter.mul_(0.1)


def set_learning_rates(optimizer: torch.optim.Optimizer, network: Network, progress: float) -> None:
    """Apply the schedule at `progress` in (0, 1]: linear warm-up, plateau, then linear decay.

    Adadelta adapts its step size, so its learning rate stays constant.
    """
    filterbank = getattr(network, "filterbank", None)
    if isinstance(filterbank, CosineFilterbank) and progress > _FILTERBANK_FREEZE_FRACTION:
        filterbank.requires_grad_(False)
    if isinstance(optimizer, torch.optim.AdamW):
        rate_scale = min(progress / _WARM_UP_FRACTION, 1, (1.005 - progress) / 0.8)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * rate_scale
