"""The log mel spectrogram front end."""

import math

import torch
from torch import Tensor, nn

from livecls.models.layers import POWER_FLOOR


class LogMelSpectrogram(nn.Module):
    """Matches librosa's mel power with `htk=True, norm=None` and a Hann window that sums to 1."""

    taper: Tensor  # Hann window, (fft_size,).
    transform: Tensor  # Windowed DFT basis, (fft_size, 2 * bins): cosines, then sines.
    triangles: Tensor  # Mel filterbank, (bins, band_count).

    def __init__(
        self, *, rate_hz: int, fft_size: int, band_count: int, min_hz: float = 0.0
    ) -> None:
        super().__init__()
        min_mel, max_mel = (math.log1p(hz / 700) for hz in (min_hz, rate_hz / 2))
        edges_mel = torch.linspace(min_mel, max_mel, band_count + 2, dtype=torch.float64)
        edges_hz = 700 * torch.expm1(edges_mel)
        # The DC and Nyquist bins have zero weight in every band.
        bins = torch.arange(1, fft_size // 2, dtype=torch.float64)
        offsets_hz, widths_hz = bins[:, None] * rate_hz / fft_size - edges_hz, edges_hz.diff()
        rising, falling = offsets_hz[:, :-2] / widths_hz[:-1], -offsets_hz[:, 2:] / widths_hz[1:]
        filterbank = torch.minimum(rising, falling).clamp(min=0) / POWER_FLOOR
        window = torch.hann_window(fft_size, dtype=torch.float64) / (fft_size / 2)
        phase = torch.arange(fft_size)[:, None] * bins * (2 * math.pi / fft_size)
        dft_basis = window[:, None] * torch.cat((phase.cos(), phase.sin()), dim=1)
        for name, tensor in ("taper", window), ("transform", dft_basis), ("triangles", filterbank):
            self.register_buffer(name, tensor.float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Map frames (..., fft_size) to log(1 + power / POWER_FLOOR), (..., band_count)."""
        with torch.autocast(frames.device.type, enabled=False):
            if self.training:
                spectrum = torch.fft.rfft(frames * self.taper)[..., 1:-1]
                power = (spectrum.real.square() + spectrum.imag.square()) @ self.triangles
            else:  # ONNX Runtime's FFT is slower than its matrix product.
                spectrum = frames @ self.transform
                power = (spectrum * spectrum) @ self.triangles.repeat(2, 1)
            return torch.log(power + 1)
