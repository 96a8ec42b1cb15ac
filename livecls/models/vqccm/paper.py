"""VQCCM's `paper` preset, as published. Feature maps are (clips, channels, 1, time)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.audio.samples import RATE_HZ
from livecls.models.network import WindowedNetwork
from livecls.models.vqccm.cosine import CosineFilters
from livecls.models.vqccm.fast_convolution import (
    convolve_and_pool_waveform,
    convolve_by_fft,
    is_cpu_batch,
)
from livecls.models.vqccm.quantizer import KMeansQuantizer

_CHANNELS, _KERNEL_SIZES, _POOL_SIZES = (32, 64, 128, 256), (100, 50, 12, 6, 3), (10, 8, 4, 4)
# The paper does not specify these values.
_FRONT_CHANNELS, _FRONT_KERNEL_SIZE, _MEMORY_KERNEL_SIZE = 4, 6, 3
_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ = 100, 7000
_MIN_FAST_KERNEL_SIZE = 12  # `conv2d` is faster for shorter kernels.


class UnconstrainedFilters(nn.Module):
    """Filters with one weight per tap, for the standard CNN baseline."""

    def __init__(self, in_channels: int, out_channels: int, *, kernel_size: int) -> None:
        super().__init__()
        weight = torch.randn(out_channels, kernel_size, in_channels)
        self.weight = nn.Parameter(weight / math.sqrt(2 * in_channels))

    def compute_filters(self) -> Tensor:
        """Return the weights (out_channels, kernel_size, in_channels)."""
        return self.weight


class ClipConv(nn.Module):
    """A convolution without bias, zero-padded to preserve its length.

    `plain` selects unconstrained filters instead of cosine filters.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: int,
        plain: bool,
        has_waveform_input: bool = False,
    ) -> None:
        super().__init__()
        filter_class = UnconstrainedFilters if plain else CosineFilters
        self.bank = filter_class(in_channels, out_channels, kernel_size=kernel_size)
        # Waveforms have low amplitude. Later inputs span tanh's range, so an unscaled long filter
        # would saturate the next tanh.
        self.scale = 1.0 if has_waveform_input else 1 / math.sqrt(kernel_size)
        if has_waveform_input and isinstance(self.bank, CosineFilters):
            frequencies_hz = torch.logspace(
                math.log10(_MIN_FREQUENCY_HZ), math.log10(_MAX_FREQUENCY_HZ), out_channels
            )
            self.bank.frequency.data[:] = 2 * math.pi * frequencies_hz[:, None] / RATE_HZ

    def forward(self, features: Tensor, pool_size: int = 1) -> Tensor:
        """Return the convolution of `features`, max-pooled by `pool_size`."""
        weight = (self.bank.compute_filters() * self.scale).transpose(1, 2)[:, :, None]
        kernel_size = weight.shape[-1]
        padded = functional.pad(features, ((kernel_size - 1) // 2, kernel_size // 2))
        use_fast_path = is_cpu_batch(features) and kernel_size >= _MIN_FAST_KERNEL_SIZE
        if use_fast_path and features.shape[1] == 1 and not features.requires_grad:
            return convolve_and_pool_waveform(padded, weight, pool_size)
        convolve = convolve_by_fft if use_fast_path else functional.conv2d
        filtered = convolve(padded, weight).contiguous(memory_format=torch.channels_last)
        return functional.max_pool2d(filtered, (1, pool_size)) if pool_size > 1 else filtered


class ClipMemoryReader(nn.Module):
    """Equation 8: gates the features f as f ⊙ tanh(CCL(tanh(F_R(MEM))))."""

    def __init__(self, channels: int, frame_count: int, memory_size: int, *, plain: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(memory_size, frame_count)
        self.conv = ClipConv(1, channels, kernel_size=_MEMORY_KERNEL_SIZE, plain=plain)
        # Initialize the gate near 1: a random gate would corrupt the features early in training.
        self.linear.bias.data.fill_(1)
        for name, parameter in self.conv.named_parameters():
            parameter.data.fill_(0.3 if name.endswith("frequency") else 1)

    def forward(self, features: Tensor, memory: Tensor) -> Tensor:
        return features * torch.tanh(self.conv(torch.tanh(self.linear(memory))[:, None, None]))


class ClipMemoryWriter(nn.Module):
    """Equation 9's additive memory update, tanh(F_W(GAP(tanh(CCL(f))))): (clips, memory_size)."""

    def __init__(self, channels: int, frame_count: int, memory_size: int, *, plain: bool) -> None:
        super().__init__()
        self.conv = ClipConv(channels, channels, kernel_size=_MEMORY_KERNEL_SIZE, plain=plain)
        self.linear = nn.Linear(frame_count, memory_size)

    def forward(self, features: Tensor) -> Tensor:
        return torch.tanh(self.linear(torch.tanh(self.conv(features)).mean(dim=(1, 2))))


class PaperVqccm(WindowedNetwork):
    """VQCCM for clips of `seconds`.

    `codebook` and `memory` are sizes; with both 0 this is CosCovNN. If `plain` is also set, it is
    the paper's standard CNN baseline.
    """

    def __init__(
        self,
        class_count: int,
        *,
        seconds: int = 1,
        codebook: int = 256,
        memory: int = 100,
        dropout: float = 0.5,
        plain: bool = False,
    ) -> None:
        super().__init__(rate_hz=RATE_HZ, seconds=seconds)
        self.seconds, self.dropout = seconds, dropout
        self.front, in_channels, frame_count = None, 1, RATE_HZ
        if seconds > 1:
            in_channels = _FRONT_CHANNELS
            self.front = ClipConv(
                1, in_channels, kernel_size=_FRONT_KERNEL_SIZE, plain=plain, has_waveform_input=True
            )
        self.convs, self.readers, self.writers = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        layers = zip((*_CHANNELS, class_count), _KERNEL_SIZES, (*_POOL_SIZES, 1), strict=True)
        for index, (channels, kernel_size, pool_size) in enumerate(layers):
            self.convs.append(
                ClipConv(
                    in_channels,
                    channels,
                    kernel_size=kernel_size,
                    plain=plain,
                    has_waveform_input=index == 0 and self.front is None,
                )
            )
            in_channels, frame_count = channels, frame_count // pool_size
            if memory and index > 0:
                self.readers.append(ClipMemoryReader(channels, frame_count, memory, plain=plain))
            if memory and index < len(_POOL_SIZES):
                self.writers.append(ClipMemoryWriter(channels, frame_count, memory, plain=plain))
        self.first_memory = nn.Parameter(torch.zeros(memory))
        codeword_length = RATE_HZ // _POOL_SIZES[0]
        self.quantiser = (
            KMeansQuantizer(codebook, codeword_length=codeword_length) if codebook else None
        )

    def compute_clip_logits(self, clips: Tensor) -> Tensor:
        features, memory = clips[:, None, None], self.first_memory[None]
        if self.front is not None:
            features = torch.tanh(self.front(features, self.seconds))
        for index, conv in enumerate(self.convs):
            # tanh is monotonic, so max pooling first gives the same result with fewer operations.
            is_hidden_layer = index < len(_POOL_SIZES)
            features = (
                conv(features, _POOL_SIZES[index]).tanh() if is_hidden_layer else conv(features)
            )
            if self.readers and index:
                features = self.readers[index - 1](features, memory)
            if self.writers and is_hidden_layer:
                memory = memory + self.writers[index](features)
            if self.quantiser is not None and index == 0:
                features = self.quantiser(features.contiguous())
            if is_hidden_layer:
                features = functional.dropout2d(features, self.dropout, self.training)
                features = features.contiguous(memory_format=torch.channels_last)
        return features.mean(dim=(2, 3))
