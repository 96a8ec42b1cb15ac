"""False positive trials on signal-free input: zeros, hiss, mains hum and cold starts."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy import fft
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation.acoustics import compute_rms, convert_db_to_gain, quantize_to_16_bits
from livecls.evaluation.conditions import TrialSegment
from livecls.evaluation.scoring import Trial
from livecls.runtime.model import Model

_MAX_MINUTES, _MAX_COLD_START_COUNT = 60, 100
_MINUTE_SAMPLES, _COLD_START_SAMPLES = 60 * RATE_HZ, 4 * RATE_HZ
_LEVEL_RANGE_DB = (-75, -25)


def run_no_signal_trials(model: Model, duration_s: float) -> dict[str, Trial]:
    """Run one trial per input type, for `duration_s` rounded up to minutes and at most one hour.

    A segment is one minute long, except in "cold starts", which has two short segments per minute.
    """
    minutes, rng = min(_MAX_MINUTES, math.ceil(duration_s / 60)), np.random.default_rng(0)
    cold_start_count = min(_MAX_COLD_START_COUNT, 2 * minutes)
    cold_starts = (TrialSegment(_generate_cold_start(rng)) for _ in range(cold_start_count))
    return {
        "zeros": Trial(model, [TrialSegment(np.zeros(_MINUTE_SAMPLES, np.float32))] * minutes),
        "hiss": Trial(model, _generate_noise_segments(_generate_hiss, minutes, rng)),
        "hum": Trial(model, _generate_noise_segments(_generate_hum, minutes, rng)),
        "cold starts": Trial(model, cold_starts, cold_start=True),
    }


def _generate_noise_segments(
    generate_noise: Callable[[int, Generator], Samples], segment_count: int, rng: Generator
) -> Iterator[TrialSegment]:
    for _ in range(segment_count):
        yield TrialSegment(_scale_and_quantize(generate_noise(_MINUTE_SAMPLES, rng), rng))


def _generate_cold_start(rng: Generator) -> Samples:
    """Simulate device startup: optional leading zeros, then noise with a decaying DC offset."""
    generate_noise = (_generate_hiss, _generate_hum)[rng.integers(2)]
    audio = _scale_and_quantize(generate_noise(_COLD_START_SAMPLES, rng), rng)
    sample_indices = np.arange(_COLD_START_SAMPLES)
    dc_offset = rng.uniform(-0.05, 0.05) * np.exp(-sample_indices / rng.uniform(50, 5000))
    zero_count = int(rng.integers(RATE_HZ) * rng.integers(2))
    return np.pad(audio + dc_offset.astype(np.float32), (zero_count, 0))[:_COLD_START_SAMPLES]


def _generate_hiss(sample_count: int, rng: Generator) -> Samples:
    """Return white, pink or brown noise, chosen at random."""
    frequencies_hz = fft.rfftfreq(sample_count, 1 / RATE_HZ).astype(np.float32).clip(20)
    spectrum = fft.rfft(rng.standard_normal(sample_count, np.float32))
    noise: Samples = fft.irfft(spectrum * frequencies_hz ** np.float32(-rng.integers(3) / 2))
    return noise


def _generate_hum(sample_count: int, rng: Generator) -> Samples:
    """Return 50 or 60 Hz mains hum with a random number of harmonics."""
    harmonics = np.arange(1, rng.choice((2, 4, 12, 40)))[:, None]
    phase = 2 * np.pi * rng.choice((50, 60)) * np.arange(RATE_HZ // 10) / RATE_HZ
    sinusoids = np.sin(harmonics * phase + rng.uniform(0, 2 * np.pi, harmonics.shape))
    waveform = (sinusoids * rng.uniform(0.2, 1, harmonics.shape) / harmonics).sum(axis=0)
    return np.resize(waveform.astype(np.float32), sample_count)


def _scale_and_quantize(audio: Samples, rng: Generator) -> Samples:
    gain = convert_db_to_gain(rng.uniform(*_LEVEL_RANGE_DB)) / compute_rms(audio)
    return quantize_to_16_bits(audio * np.float32(gain))
