"""The spectrogram of a clip, for display."""

import numpy as np

from livecls.audio.samples import Samples

ROW_COUNT = 128  # static/review.js has the same value.
_WINDOW_SAMPLES, _HOP_SAMPLES, _RANGE_DB = 512, 128, 70


def compute_spectrogram(samples: Samples) -> bytes:
    """Return (ROW_COUNT, frames) levels of 0 to 255, highest frequency first, on a warped axis."""
    padded = np.pad(samples, _WINDOW_SAMPLES // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW_SAMPLES)))
    start_bins = 1 + np.linspace(0, 1, ROW_COUNT, endpoint=False) ** 1.6 * (_WINDOW_SAMPLES // 2)
    levels_db = 20 * np.log10(np.maximum.reduceat(magnitudes, start_bins.astype(int), 1) + 1e-6)
    fractions = np.clip(1 + (levels_db - max(levels_db.max(), -40)) / _RANGE_DB, 0, 1)
    return bytes((255 * fractions.T[::-1]).astype(np.uint8).tobytes())
