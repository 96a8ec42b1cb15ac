"""The internal sample format (mono float32, full scale 1), with conversion and resampling."""

from numbers import Real

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from livecls.audio.mixer import Mixer
from livecls.audio.sanitize import MAX_FLOAT_PEAK
from livecls.errors import AudioError, SettingsError

type Samples = NDArray[np.float32]

NO_SAMPLES: Samples = np.zeros(0, np.float32)
RATE_HZ = 16_000  # The sample rate of the streaming models and of stored clips.
HOP_SAMPLES = 1280  # The hop size of the streaming networks.
MIN_RATE_HZ = 1_000
MAX_RATE_HZ = 768_000
MAX_CHANNELS = 64

_MAX_FADE_FRAMES = 8000
_MAX_OVERSHOOT = 1.25
_INT16 = np.dtype(np.int16)
_SCALES = {_INT16: np.float32(2**-15), np.dtype(np.int32): np.float32(2**-31)}


class SampleConverter:
    """Converts one stream's arrays, (frames,) or (frames, channels), to mono float32.

    It accepts int16, int32 and floats, and raises AudioError for an ambiguous scale or shape.
    """

    def __init__(self) -> None:
        self._mixer, self._exceeds_int16, self._int16_range_frames = Mixer(), False, 0

    def __call__(self, audio: ArrayLike) -> Samples:
        array = np.asarray(audio)
        if array.ndim == 1 and array.dtype == _INT16:
            scaled: Samples = np.multiply(array, _SCALES[_INT16], dtype=np.float32)
            return scaled
        if array.dtype.kind != "f" and array.dtype not in _SCALES:
            raise AudioError(
                f"Samples of type {array.dtype.name} have no known scale. Pass int16, or floats "
                "from -1 to 1; for raw bytes, use numpy.frombuffer(data, numpy.int16)."
            )
        samples = self._mixer(_reshape_to_frames(array))
        if array.dtype == np.int32 and not self._exceeds_int16:
            self._check_int32(array)
        return _check_peak(samples) if array.dtype.kind == "f" else samples * _SCALES[array.dtype]

    def _check_int32(self, array: NDArray[np.int32]) -> None:
        """Reject 16-bit values stored as int32.

        Real 32-bit audio at that level is either a brief fade-in or has a zero low byte.
        """
        peak = max(int(array.max(initial=0)), -int(array.min(initial=0)))
        if 2**10 <= peak <= 2**15 and (array & 255).any():
            self._int16_range_frames += len(array)
        if self._int16_range_frames > _MAX_FADE_FRAMES:
            raise AudioError(
                "int32 samples stay within 16 bits, where they are inaudible. Pass them as int16."
            )
        self._exceeds_int16 = peak > 2**15


def convert_to_samples(audio: ArrayLike) -> Samples:
    """Convert one complete array to mono float32. See `SampleConverter`."""
    return SampleConverter()(audio)


def _reshape_to_frames(array: NDArray[np.generic]) -> NDArray[np.generic]:
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or not array.shape[1]:
        raise AudioError(
            f"Samples of shape {array.shape} cannot be read. Pass (frames,) or (frames, channels)."
        )
    frame_count, channel_count = array.shape
    if channel_count > MAX_CHANNELS:
        is_transposed = 0 < frame_count <= MAX_CHANNELS
        fix = "If its channels come first, transpose it" if is_transposed else "Pass fewer channels"
        raise AudioError(
            f"An array of shape {array.shape} has {channel_count} channels, and the maximum is "
            f"{MAX_CHANNELS}. {fix}."
        )
    return array


def _check_peak(samples: Samples) -> Samples:
    if (peak := np.abs(samples).max(initial=0)) > MAX_FLOAT_PEAK:
        raise AudioError(
            f"Float samples reach {peak:.0f}, but full scale is 1. "
            "Divide them by 32768, or pass them as int16."
        )
    return samples


def check_channel(channel: int, channel_count: int, name: str) -> None:
    """Raise SettingsError unless `channel` is 0 (downmix) or in 1 to `channel_count`."""
    if not 0 <= channel <= channel_count:
        raise SettingsError(
            f"{name} has no channel {channel}. Choose from 1 to {channel_count}, or omit --channel."
        )


def convert_to_pcm(samples: Samples) -> NDArray[np.int16]:
    """Quantize `samples` to int16, clipping at full scale."""
    return np.clip(np.round(samples * 32768), -32768, 32767).astype(np.int16)


def get_pcm_divisor(samples: Samples) -> float:
    """Return the divisor that keeps `convert_to_pcm` from clipping `samples`.

    It is 1 up to the overshoot that lossy codecs and resampling add to full-scale audio.
    """
    peak = float(np.abs(samples).max(initial=0))
    return peak if peak > _MAX_OVERSHOOT else 1.0


def check_rate(rate_hz: float) -> None:
    """Raise AudioError unless `rate_hz` is a number in [MIN_RATE_HZ, MAX_RATE_HZ]."""
    if not isinstance(rate_hz, Real) or not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise AudioError(
            f"A sample rate of {rate_hz!r} Hz is out of range. "
            f"Use {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz, such as 16000."
        )


class Resampler:
    """A streaming resampler for mono audio. Its output is independent of chunk size."""

    def __init__(self, from_hz: float, to_hz: float) -> None:
        check_rate(from_hz)
        self._stream = None if from_hz == to_hz else soxr.ResampleStream(from_hz, to_hz, 1)

    def __call__(self, samples: Samples, *, last: bool = False) -> Samples:
        """Return the available output samples. `last` flushes the filter."""
        if self._stream is None:
            return samples
        resampled: Samples = self._stream.resample_chunk(samples, last=last)
        return resampled
