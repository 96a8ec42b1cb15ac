"""Creates a `FeatureExtractor`'s arrays: filterbanks, feature statistics and reservoir weights."""

from collections.abc import Iterable

import librosa
import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from livecls.arrays import Array
from livecls.audio.samples import RATE_HZ, Samples
from livecls.models.asnet.features import (
    FRAME_SAMPLES,
    MFCC_COUNT,
    SEQUENCE_COLUMNS,
    compute_frame_features,
)

MEL_BAND_COUNT = 64
_UNIT_COUNT, _CONNECTION_DENSITY, _SPECTRAL_RADIUS = 50, 0.2, 0.9
_INPUT_SCALE = 0.7


def create_frontend_arrays(training_clips: Iterable[Samples], rng: Generator) -> dict[str, Array]:
    """Return the arrays by npz key. `training_clips` set each feature's mean and deviation."""
    mel_filters = librosa.filters.mel(
        sr=RATE_HZ, n_fft=FRAME_SAMPLES, n_mels=MEL_BAND_COUNT, dtype=float
    )
    arrays = {
        "taper": signal.get_window("hann", FRAME_SAMPLES),
        "mel": mel_filters.T,
        "dct": fft.dct(np.eye(MEL_BAND_COUNT), norm="ortho")[:, :MFCC_COUNT],
    }
    frames = np.concatenate([compute_frame_features(clip, arrays) for clip in training_clips])
    arrays |= {"frame.mean": frames.mean(axis=0), "frame.spread": frames.std(axis=0) + 1e-6}
    for name, columns in SEQUENCE_COLUMNS.items():
        input_count, shape = frames[:, columns].shape[1], (_UNIT_COUNT, _UNIT_COUNT)
        recurrent_weights = rng.normal(size=shape) * (rng.random(shape) < _CONNECTION_DENSITY)
        spectral_radius = np.abs(np.linalg.eigvals(recurrent_weights)).max()
        arrays[f"{name}.recurrent"] = recurrent_weights * _SPECTRAL_RADIUS / spectral_radius
        input_std = _INPUT_SCALE / np.sqrt(input_count)
        arrays[f"{name}.inward"] = rng.normal(0, input_std, (input_count, _UNIT_COUNT))
    return arrays
