"""Frame features that complement MFCCs: band levels, spectral flatness, tonality and kurtosis."""

import numpy as np

from livecls.arrays import Array

_LEVEL_BAND_COUNT = 8
_OCTAVE_EDGES = np.array([0, 16, 32, 64, 128, 256])  # In FFT bins of 31.25 Hz.
_BINS = np.arange(_OCTAVE_EDGES[-1])
_OCTAVE_WEIGHTS = np.diff(_BINS[:, None] < _OCTAVE_EDGES, axis=1) / np.diff(_OCTAVE_EDGES)
_NEIGHBOR_MASK = abs(_BINS[:, None] - _BINS) <= 4
# Subtracts the local mean from a log spectrum, which leaves its fine structure.
_DETRENDING = (np.eye(len(_BINS)) - _NEIGHBOR_MASK / _NEIGHBOR_MASK.sum(axis=0)).astype(np.float32)
# Frames at this lag barely overlap, so only a sustained tone correlates their fine structure.
_TONALITY_LAG = 2
_POWER_FLOOR = 1e-10
TEXTURE_FEATURE_COUNT = _LEVEL_BAND_COUNT + 2 * _OCTAVE_WEIGHTS.shape[1] + 2


def compute_texture(frames: Array, power_spectrum: Array, mel_spectrum: Array) -> Array:
    """Return (frames, TEXTURE_FEATURE_COUNT). Each argument has a row per frame, at least three."""
    band_powers = mel_spectrum.reshape(len(mel_spectrum), _LEVEL_BAND_COUNT, -1).mean(axis=2)
    levels = np.log(band_powers + _POWER_FLOOR)
    log_power = np.log(power_spectrum[:, 1:] + _POWER_FLOOR, dtype=np.float32)
    log_octave_power = np.log(power_spectrum[:, 1:] @ _OCTAVE_WEIGHTS + _POWER_FLOOR)
    negative_log_flatness = log_octave_power - log_power @ _OCTAVE_WEIGHTS
    detrended = log_power @ _DETRENDING
    covariance = (detrended[_TONALITY_LAG:] * detrended[:-_TONALITY_LAG]) @ _OCTAVE_WEIGHTS
    tonality = covariance[np.maximum(np.arange(len(frames)) - _TONALITY_LAG, 0)]
    kurtoses = _compute_log_kurtosis(frames), _compute_log_kurtosis(np.diff(frames, axis=1))
    return np.column_stack((levels, negative_log_flatness, tonality, *kurtoses))


def _compute_log_kurtosis(frames: Array) -> Array:
    """Digital silence gives log(3), the value for Gaussian noise."""
    squares = frames * frames
    fourth_moment = np.einsum("ij,ij->i", squares, squares) / frames.shape[1]
    log_kurtosis: Array = np.log(
        (fourth_moment + 3 * _POWER_FLOOR**2) / (squares.mean(axis=1) ** 2 + _POWER_FLOOR**2)
    )
    return log_kurtosis
