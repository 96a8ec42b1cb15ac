"""The inter-layer memory of the paper's equations 8 and 9, as one vector per hop."""

import torch
from torch import Tensor, nn

from livecls.models.layers import TrailingMean
from livecls.models.state import StreamingState
from livecls.models.vqccm.cosine import CosineConv

_AVERAGED_HOPS = 6


class MemoryWriter(nn.Module):
    """Computes a layer's additive memory update: the 0.48 s moving average of tanh(cosine conv).

    It maps (..., hops * frames_per_hop, channels) to (..., hops, memory_size).
    """

    def __init__(self, name: str, channels: int, memory_size: int, *, frames_per_hop: int) -> None:
        super().__init__()
        kernel_size = max(2, frames_per_hop)
        self.conv = CosineConv(
            f"{name}_conv", channels, memory_size, kernel_size=kernel_size, stride=frames_per_hop
        )
        self.mean = TrailingMean(name, memory_size, hops=_AVERAGED_HOPS)

    def forward(self, frames: Tensor, state: StreamingState) -> Tensor:
        update: Tensor = self.mean(torch.tanh(self.conv(frames, state)), state)
        return update


class MemoryReader(nn.Module):
    """Gates frames (..., hops, channels), one per hop, by 1 + tanh(linear(memory))."""

    def __init__(self, channels: int, memory_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(memory_size, channels)

    def forward(self, frames: Tensor, memory: Tensor) -> Tensor:
        return frames * (1 + torch.tanh(self.linear(memory)))
