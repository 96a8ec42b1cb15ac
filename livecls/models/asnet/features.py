"""ASNet's frame features: MFCCs, RMS in dB, the zero-crossing rate (ZCR), and texture."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livecls.arrays import Array, Arrays
from livecls.models.asnet.texture import TEXTURE_FEATURE_COUNT, compute_texture

FRAME_SAMPLES, STRIDE_SAMPLES = 512, 250
FRAMES_PER_HOP = 16
HOP_SAMPLES = FRAMES_PER_HOP * STRIDE_SAMPLES
MFCC_COUNT = 20
# The feature columns that drive each reservoir.
SEQUENCE_COLUMNS = {
    "mfcc": slice(0, MFCC_COUNT),
    "rms": slice(MFCC_COUNT, MFCC_COUNT + 1),
    "zcr": slice(MFCC_COUNT + 1, MFCC_COUNT + 2),
}
FEATURE_COUNT = MFCC_COUNT + 2 + TEXTURE_FEATURE_COUNT
_POWER_FLOOR = 1e-10


def compute_frame_features(audio: Array, arrays: Arrays) -> Array:
    """Return (frames, FEATURE_COUNT): MFCCs, RMS and ZCR, then the texture features.

    The first three match librosa's with `center=False`.
    """
    frames = sliding_window_view(audio, FRAME_SAMPLES)[::STRIDE_SAMPLES]
    spectrum = np.fft.rfft(frames * arrays["taper"])
    power_spectrum = spectrum.real**2 + spectrum.imag**2
    mel_spectrum = power_spectrum @ arrays["mel"]
    mfccs = _convert_power_to_db(mel_spectrum) @ arrays["dct"]
    rms_db = _convert_power_to_db(np.einsum("ij,ij->i", frames, frames) / FRAME_SAMPLES)
    is_negative = frames < -1e-10
    crossing_counts = np.count_nonzero(is_negative[:, 1:] != is_negative[:, :-1], axis=1)
    texture = compute_texture(frames, power_spectrum, mel_spectrum)
    return np.column_stack((mfccs, rms_db, crossing_counts / FRAME_SAMPLES, texture))


def _convert_power_to_db(power: Array) -> Array:
    power_db: Array = 10 * np.log10(np.maximum(power, _POWER_FLOOR))
    return power_db
