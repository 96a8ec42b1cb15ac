"""The BCNN block ("bead") of the paper's Table 1.

Feature maps are (batch, channels, time, bands). With a `StreamingState`, the time axis is padded
causally from that state. With `state=None`, it is zero-padded on both sides.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.models.state import StreamingState


class ConvBlock(nn.Module):
    """A size-preserving square convolution, optional batch norm, and ReLU."""

    def __init__(
        self, name: str, in_channels: int, out_channels: int, *, kernel_size: int, batch_norm: bool
    ) -> None:
        super().__init__()
        self.name, self.kernel_size = name, kernel_size
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size, kernel_size))
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")
        self.bias = None if batch_norm else nn.Parameter(torch.zeros(out_channels))
        self.norm = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()

    def forward(self, features: Tensor, state: StreamingState | None) -> Tensor:
        features, padding = _prepare_padding(self.name, features, state, self.kernel_size)
        filtered = functional.conv2d(features, self.weight, self.bias, padding=padding)
        return torch.relu_(self.norm(filtered))


class BeadLayer(nn.Module):
    """One layer of Table 1: a 1x1 bottleneck, then a 3x3 or 5x5 convolution.

    With `kernel_size=0` it is 3x3 max pooling, then a 1x1 convolution.
    """

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: int,
        bottleneck_channels: int,
        batch_norm: bool,
    ) -> None:
        super().__init__()
        self.name = name
        entry_channels = bottleneck_channels if kernel_size else out_channels
        self.entry = ConvBlock(
            name, in_channels, entry_channels, kernel_size=1, batch_norm=batch_norm
        )
        self.wide: ConvBlock | None = None
        if kernel_size:
            self.wide = ConvBlock(
                name, entry_channels, out_channels, kernel_size=kernel_size, batch_norm=batch_norm
            )

    def forward(self, features: Tensor, state: StreamingState | None) -> Tensor:
        if self.wide is not None:
            filtered: Tensor = self.wide(self.entry(features, state), state)
            return filtered
        features, padding = _prepare_padding(self.name, features, state, 3)
        # On a CPU, max pooling takes twice as long in bfloat16 as in float32.
        use_float32 = features.dtype == torch.bfloat16 and features.is_cpu
        pool_input = features.float() if use_float32 else features
        pooled = functional.max_pool2d(pool_input, 3, stride=1, padding=padding)
        projected: Tensor = self.entry(pooled.to(features.dtype), state)
        return projected


class Bead(nn.Module):
    """Table 1's six layers and three concatenations. It preserves the time and band sizes."""

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        *,
        bottleneck_channels: int,
        batch_norm: bool,
    ) -> None:
        super().__init__()
        layer_inputs = (in_channels,) * 3 + (out_channels,) * 3
        layer_configs = zip(layer_inputs, (3, 5, 0, 5, 3, 0), strict=True)
        self.layers = nn.ModuleList(
            BeadLayer(
                f"{name}_layer{index}",
                channels,
                out_channels // 2,
                kernel_size=kernel_size,
                bottleneck_channels=bottleneck_channels,
                batch_norm=batch_norm,
            )
            for index, (channels, kernel_size) in enumerate(layer_configs, start=1)
        )

    def forward(self, features: Tensor, state: StreamingState | None) -> Tensor:
        layer1, layer2, layer3, layer4, layer5, layer6 = self.layers
        concat1 = _concatenate_channels(layer1(features, state), layer2(features, state))
        concat2 = _concatenate_channels(layer3(features, state), layer5(concat1, state))
        return _concatenate_channels(layer4(concat1, state), layer6(concat2, state))


def _prepare_padding(
    name: str, features: Tensor, state: StreamingState | None, kernel_size: int
) -> tuple[Tensor, tuple[int, int]]:
    """Return `features` with any streaming context, and the (time, band) zero padding to apply."""
    padding = kernel_size // 2
    if state is None:
        return features, (padding, padding)
    return state.prepend_context(name, features, context_length=kernel_size - 1), (0, padding)


def _concatenate_channels(first: Tensor, second: Tensor) -> Tensor:
    if first.requires_grad and first.is_cpu:
        # A slice of the concatenated gradient is not contiguous, which slows ReLU's backward pass.
        for tensor in (first, second):
            tensor.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
    return torch.cat((first, second), dim=1)
