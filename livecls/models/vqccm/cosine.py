"""Convolutions whose filters have the form θ1·cos(θ2·n)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.models.state import StreamingState


class CosineFilters(nn.Module):
    """One filter per channel pair, with amplitude θ1 and frequency θ2 in radians per tap."""

    origin: Tensor  # The tap index at which n = 0, for each filter.

    def __init__(self, in_channels: int, out_channels: int, *, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        shape = out_channels, in_channels
        self.amplitude = nn.Parameter(torch.randn(shape) / math.sqrt(in_channels))
        self.frequency = nn.Parameter(torch.rand(shape) * 3 * math.pi / max(kernel_size, 3))
        self.register_buffer("origin", torch.zeros(out_channels, 1, in_channels))

    def compute_filters(self) -> Tensor:
        """Return the weights (out_channels, kernel_size, in_channels), oldest tap first."""
        n = torch.arange(self.kernel_size, device=self.origin.device)[:, None] - self.origin
        return self.amplitude[:, None] * torch.cos(self.frequency[:, None] * n)


class CosineConv(CosineFilters):
    """A causal convolution over (..., time, channels), with optional batch norm.

    A cosine peaks at n = 0, so each filter has a fixed random `origin`: some filters then weight
    older frames most, and others newer frames. `name` is the key of the layer's streaming state.
    """

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: int,
        stride: int = 1,
        dilation: int = 1,
        batch_norm: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size=kernel_size)
        self.name, self.stride, self.dilation = name, stride, dilation
        self.preserves_shape = stride == 1 and in_channels == out_channels
        self.norm = nn.BatchNorm1d(out_channels) if batch_norm else None
        self.origin.random_(kernel_size)

    def forward(self, frames: Tensor, state: StreamingState) -> Tensor:
        windows = state.extract_windows(
            self.name,
            frames,
            kernel_size=self.kernel_size,
            stride=self.stride,
            dilation=self.dilation,
        )
        weight = self.compute_filters().flatten(1)
        if self.norm is None:
            return functional.linear(windows, weight)
        if self.training:
            filtered = functional.linear(windows, weight)
            normalized: Tensor = self.norm(filtered.flatten(0, -2))
            return normalized.view_as(filtered)
        # Batch norm is folded into the weights, so it adds no node to the exported graph.
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        scale = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        bias = self.norm.bias - self.norm.running_mean * scale
        return functional.linear(windows, weight * scale[:, None], bias)
