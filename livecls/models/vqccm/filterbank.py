"""Layer 1: the log envelopes of a bank of cosine filters with learned frequencies."""

import math

import torch
from torch import Tensor, nn

from livecls.audio.samples import RATE_HZ
from livecls.models.layers import FRAME_SAMPLES, POWER_FLOOR
from livecls.models.state import StreamingState

_TAP_COUNT = 2 * FRAME_SAMPLES
_MAX_SHIFTS_PER_BAND = 4
_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ = 60.0, 7600.0


class CosineFilterbank(nn.Module):
    """Band envelopes from quadrature (cosine and sine) filter pairs.

    This replaces the paper's max pooling of each filter's output, which also gives its envelope.
    Each filter has a Hann window whose length matches its mel bandwidth. A window much shorter than
    the 10 ms frame would skip most samples, so it is applied at several time shifts and the powers
    are averaged.
    """

    band: Tensor  # The band index of each shifted filter.
    tapers: Tensor  # Hann windows, (taps, filters).
    averaging: Tensor  # Averages the powers over shifts, (2 * filters, bands).

    def __init__(self, band_count: int) -> None:
        super().__init__()
        min_mel, max_mel = (math.log1p(hz / 700) for hz in (_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ))
        edges_hz = 700 * torch.expm1(torch.linspace(min_mel, max_mel, band_count + 2))
        self.frequency = nn.Parameter(2 * math.pi * edges_hz[1:-1] / RATE_HZ)
        window_lengths = (3.4 * RATE_HZ / (edges_hz[2:] - edges_hz[:-2])).clamp(max=_TAP_COUNT)
        shift_counts = (2 * FRAME_SAMPLES / window_lengths).round()
        shift_counts = shift_counts.clamp(1, _MAX_SHIFTS_PER_BAND).long()
        band_indices = torch.repeat_interleave(shift_counts)
        shifts = torch.cat(
            [(torch.arange(count) + 0.5) / count - 0.5 for count in shift_counts.tolist()]
        )
        offsets = torch.arange(_TAP_COUNT)[:, None] - (_TAP_COUNT - 1) / 2 - shifts * FRAME_SAMPLES
        relative_offsets = (offsets / window_lengths[band_indices]).clamp(-0.5, 0.5)
        tapers = torch.cos(math.pi * relative_offsets).square()
        tapers[tapers < 1e-9] = 0
        averaging = nn.functional.one_hot(band_indices) / shift_counts / POWER_FLOOR
        self.register_buffer("band", band_indices, persistent=False)
        self.register_buffer("tapers", tapers / tapers.sum(0), persistent=False)
        self.register_buffer("averaging", torch.cat((averaging, averaging)), persistent=False)

    def compute_filters(self) -> Tensor:
        """Return the weights (taps, 2 * filters): all cosine filters, then all sine filters."""
        tap_indices = torch.arange(_TAP_COUNT, device=self.band.device)[:, None]
        phase = tap_indices * self.frequency[self.band]
        return torch.cat((self.tapers * phase.cos(), self.tapers * phase.sin()), dim=1)

    def forward(self, audio: Tensor, state: StreamingState) -> Tensor:
        """Map audio (..., samples) to log(1 + power / POWER_FLOOR), (..., frames, bands)."""
        frames = audio.reshape(*audio.shape[:-1], -1, FRAME_SAMPLES)
        windows = state.extract_windows("audio", frames, kernel_size=2)
        # conv2d is twice as fast as matmul on AMD CPUs.
        if self.training and windows.dim() == 3 and windows.is_cpu:
            inputs, kernels = windows.mT[..., None], self.compute_filters().T[..., None, None]
            filtered = nn.functional.conv2d(inputs, kernels)[..., 0].mT
        else:
            filtered = windows @ self.compute_filters()
        ones = torch.ones_like(self.frequency)
        return torch.log(nn.functional.linear(filtered * filtered, self.averaging.T, ones))
