"""BCNN's `paper` preset: 8 kHz, a mel spectrogram resized to 96 x 96, four beads and a softmax."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.models.bcnn.bead import Bead
from livecls.models.bcnn.mel import LogMelSpectrogram
from livecls.models.network import WindowedNetwork
from livecls.models.state import StreamingState

_RATE_HZ, _IMAGE_SIZE = 8000, 96
# The paper does not specify these values.
_CHANNELS = (16, 32, 64, 128)
_BAND_COUNT, _STRIDE_SAMPLES, _STRIDES_PER_FRAME = 128, 100, 4
_LOG_DYNAMIC_RANGE = math.log(1e8)  # The image covers 80 dB below the clip's peak.


class PaperBcnn(WindowedNetwork):
    """BCNN for clips of `seconds`. `width` multiplies the channels; `normed` adds batch norm."""

    # Resize matrices for the two axes of the spectrogram.
    across_time: Tensor
    across_bands: Tensor

    def __init__(
        self, class_count: int, *, seconds: int = 1, width: float = 1.0, normed: bool = False
    ) -> None:
        super().__init__(rate_hz=_RATE_HZ, seconds=seconds)
        self.mel = LogMelSpectrogram(
            rate_hz=_RATE_HZ, fft_size=_STRIDE_SAMPLES * _STRIDES_PER_FRAME, band_count=_BAND_COUNT
        )
        frame_count = seconds * _RATE_HZ // _STRIDE_SAMPLES
        self.register_buffer("across_time", _create_resize_matrix(frame_count).T, persistent=False)
        self.register_buffer("across_bands", _create_resize_matrix(_BAND_COUNT), persistent=False)
        self.beads, in_channels = nn.ModuleList(), 1
        for index, channels in enumerate(_CHANNELS, start=1):
            out_channels = 4 * max(1, round(channels * width / 4))
            self.beads.append(
                Bead(
                    f"bead{index}",
                    in_channels,
                    out_channels,
                    bottleneck_channels=max(8, out_channels // 4),
                    batch_norm=normed,
                )
            )
            in_channels = out_channels
        self.head = nn.Linear(in_channels * (_IMAGE_SIZE >> len(_CHANNELS)) ** 2, class_count)

    def compute_spectrogram_image(self, clips: Tensor) -> Tensor:
        """Map (clips, samples) to log mel images (clips, 96 frames, 96 bands) in [0, 1]."""
        blocks = clips.unflatten(-1, (-1, _STRIDE_SAMPLES))
        frames = StreamingState({}).extract_windows("audio", blocks, kernel_size=_STRIDES_PER_FRAME)
        log_power = self.mel(frames)
        peak = log_power.amax(dim=(1, 2), keepdim=True)
        normalized: Tensor = ((log_power - peak) / _LOG_DYNAMIC_RANGE + 1).clamp(min=0)
        return self.across_time @ normalized @ self.across_bands

    def compute_clip_logits(self, clips: Tensor) -> Tensor:
        features = self.compute_spectrogram_image(clips)[..., None].permute(0, 3, 1, 2)
        for bead in self.beads:
            features = functional.avg_pool2d(bead(features, None), 2)
        logits: Tensor = self.head(features.flatten(1))
        return logits


def _create_resize_matrix(length: int) -> Tensor:
    """Return the (length, _IMAGE_SIZE) matrix of an antialiased bilinear resize."""
    identity = torch.eye(length)[None, None]
    resized: Tensor = functional.interpolate(
        identity, (length, _IMAGE_SIZE), mode="bilinear", antialias=True
    )
    return resized[0, 0]
