"""Layers shared by the `live` networks, whose features are log band powers at a 10 ms stride."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.audio.samples import HOP_SAMPLES
from livecls.models.state import StreamingState

FRAMES_PER_HOP = 8
FRAME_SAMPLES = HOP_SAMPLES // FRAMES_PER_HOP
# Just above the 16-bit quantization noise power in one band. Features are log(1 + power / floor)
# rather than log(power + floor), because the ONNX exporter eliminates a near-zero addend.
POWER_FLOOR = 1e-11

_TYPICAL_LOG_POWER = 10.33
# Level is weighted less than spectral shape, because microphone gains differ by tens of dB.
_SHAPE_SCALE, _LEVEL_SCALE = 0.5, 0.175
_MAX_MATMUL_CHANNELS = 128


def normalize_log_power(
    log_power: Tensor, quantize: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Scale each frame's mean level and zero-mean spectral shape separately, and sum them.

    `log_power` and the result are (..., frames, bands). `quantize` is applied only to the shape,
    because a codebook covering a 100 dB range would have low resolution.
    """
    # Matrix products minimize the ONNX node count: per-node overhead rivals the arithmetic here.
    band_count = int(log_power.shape[-1])
    mean_matrix = log_power.new_full((band_count, band_count), 1 / band_count)
    centering_matrix = torch.eye(band_count, device=mean_matrix.device) - mean_matrix
    spectral_shape = log_power @ (centering_matrix * _SHAPE_SCALE)
    if quantize is not None:
        spectral_shape = quantize(spectral_shape)
    offset = log_power.new_full((band_count,), -_TYPICAL_LOG_POWER * _LEVEL_SCALE)
    return spectral_shape + functional.linear(log_power, mean_matrix * _LEVEL_SCALE, offset)


class TrailingMean(nn.Module):
    """Causal moving average over `hops` frames of shape (..., time, channels).

    A matrix product is fastest in ONNX Runtime, but its cost is quadratic in `channels`, so wide
    inputs use a mean reduction. `name` is the key of the layer's streaming state.
    """

    weights: Tensor | None

    def __init__(self, name: str, channels: int, *, hops: int) -> None:
        super().__init__()
        self.name, self.hops = name, hops
        use_matmul = channels <= _MAX_MATMUL_CHANNELS
        weights = torch.eye(channels).repeat(hops, 1) / hops if use_matmul else None
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, frames: Tensor, state: StreamingState) -> Tensor:
        if self.hops == 1:
            return frames
        windows = state.extract_windows(self.name, frames, kernel_size=self.hops)
        if self.weights is None:
            return windows.reshape(*windows.shape[:-1], self.hops, frames.shape[-1]).mean(-2)
        return windows @ self.weights
