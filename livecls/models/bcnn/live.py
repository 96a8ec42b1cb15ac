"""BCNN's `live` preset: the paper's blocks with causal padding, so each frame is computed once."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.models.bcnn.bead import Bead
from livecls.models.bcnn.mel import LogMelSpectrogram
from livecls.models.layers import FRAME_SAMPLES, TrailingMean, normalize_log_power
from livecls.models.network import BackboneNetwork
from livecls.models.state import StreamingState


class _StageConfig(NamedTuple):
    channels: int
    bottleneck_channels: int
    pool_size: tuple[int, int]  # (time, bands)


_STAGES = (
    _StageConfig(32, 16, (1, 2)),
    _StageConfig(64, 16, (2, 2)),
    _StageConfig(96, 32, (1, 2)),
    _StageConfig(128, 32, (1, 1)),
)
_STEM_CHANNELS, _STEM_KERNEL_SIZE, _STEM_STRIDE = 32, (8, 5), (4, 2)
_BEAD_CONTEXT_FRAMES = 8


class LiveBcnn(BackboneNetwork):
    """Streaming BCNN over `bands` mel bands.

    `width` multiplies the channel counts. Embeddings are averaged over `pooled_hops` hops, and
    logits over `averaged_hops`.
    """

    rate_hz, hop_samples = RATE_HZ, HOP_SAMPLES

    def __init__(
        self,
        class_count: int,
        *,
        bands: int = 40,
        dropout: float = 0.05,
        width: float = 1.0,
        averaged_hops: int = 1,
        pooled_hops: int = 1,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.mel = LogMelSpectrogram(
            rate_hz=RATE_HZ, fft_size=2 * FRAME_SAMPLES, band_count=bands, min_hz=50
        )
        self.stem = nn.Sequential(
            nn.Conv2d(
                1, _STEM_CHANNELS, _STEM_KERNEL_SIZE, _STEM_STRIDE, padding=(0, 2), bias=False
            ),
            nn.BatchNorm2d(_STEM_CHANNELS),
            nn.ReLU(),
        )
        self.beads = nn.ModuleList()
        channels, band_count = _STEM_CHANNELS, -(-bands // _STEM_STRIDE[1])
        stride_frames, receptive_frames = _STEM_STRIDE[0], _STEM_KERNEL_SIZE[0] + 1
        for index, stage in enumerate(_STAGES, start=1):
            out_channels = max(_STEM_CHANNELS, 16 * round(stage.channels * width / 16))
            self.beads.append(
                Bead(
                    f"bead{index}",
                    channels,
                    out_channels,
                    bottleneck_channels=stage.bottleneck_channels,
                    batch_norm=True,
                )
            )
            time_pool_size, band_pool_size = stage.pool_size
            channels, band_count = out_channels, -(-band_count // band_pool_size)
            receptive_frames += (_BEAD_CONTEXT_FRAMES + time_pool_size - 1) * stride_frames
            stride_frames *= time_pool_size
        self.embedding_size = channels * band_count
        self.pool = TrailingMean("pool", self.embedding_size, hops=pooled_hops)
        self.head = nn.Linear(self.embedding_size, class_count)
        self.average = TrailingMean("average", class_count, hops=averaged_hops)
        receptive_frames += ((pooled_hops - 1) + (averaged_hops - 1)) * stride_frames
        self.window_s = receptive_frames * FRAME_SAMPLES / RATE_HZ

    def extract_features(self, audio: Tensor, state: StreamingState) -> Tensor:
        frames = audio.reshape(*audio.shape[:-1], -1, FRAME_SAMPLES)
        return normalize_log_power(self.mel(state.extract_windows("audio", frames, kernel_size=2)))

    def compute_embeddings(self, frames: Tensor, state: StreamingState) -> Tensor:
        features = frames[None, None] if frames.dim() == 2 else frames[:, None]
        context_length = _STEM_KERNEL_SIZE[0] - _STEM_STRIDE[0]
        features = self.stem(state.prepend_context("stem", features, context_length=context_length))
        if frames.dim() > 2:  # Training batches run faster in the channels-last memory format.
            features = features.contiguous(memory_format=torch.channels_last)
        for bead, stage in zip(self.beads, _STAGES, strict=True):
            residual = functional.dropout2d(bead(features, state), self.dropout, self.training)
            # With residual connections, the 18 layers converge in an hour of training.
            if added_channels := residual.shape[1] - features.shape[1]:
                features = functional.pad(features, (0, 0, 0, 0, 0, added_channels))
            features = residual + features
            if stage.pool_size != (1, 1):
                features = functional.avg_pool2d(features, stage.pool_size, ceil_mode=True)
        embedding_shape = *frames.shape[:-2], -1, self.embedding_size
        embeddings: Tensor = self.pool(features.permute(0, 2, 3, 1).reshape(embedding_shape), state)
        return embeddings

    def apply_primary_head(self, embeddings: Tensor, state: StreamingState) -> Tensor:
        logits: Tensor = self.average(self.head(embeddings), state)
        return logits
