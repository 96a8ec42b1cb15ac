"""NumPy noise sources, and the transforms of evaluation's conditions. Training uses `simulator`.

All audio is mono float32 at `RATE_HZ`, with shape (samples,).
"""

import numpy as np
import soxr
from numpy import fft
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.datasets.corpus import Clip, ClipSampler

_FADE_RAMP = np.linspace(0, 1, 160, dtype=np.float32)
_MAX_RIR_SAMPLES = RATE_HZ // 2
_PRE_PEAK_SAMPLES = 16  # A cropped RIR starts this many samples before its peak.
_MAINS_PERIOD_SAMPLES = (320, 267)  # 50 Hz and 60 Hz.
_NARROWBAND_RATE_HZ = 8000


def compute_rms(samples: Samples) -> float:
    """Return the RMS amplitude plus 1e-9, so that it is a safe divisor."""
    return float(np.sqrt(np.dot(samples, samples) / max(len(samples), 1))) + 1e-9


def convert_db_to_gain(decibels: float) -> float:
    """Return the linear amplitude ratio for `decibels`."""
    return float(10 ** (decibels / 20))


def sample_gain(min_db: float, max_db: float, rng: Generator) -> float:
    """Return a linear gain that is uniformly distributed in dB."""
    return convert_db_to_gain(rng.uniform(min_db, max_db))


def sample_excerpt(clip: Clip, sample_count: int, rng: Generator) -> Samples:
    """Return `sample_count` samples from a random offset in `clip`, looped if it is shorter."""
    start = int(rng.integers(max(1, len(clip.pcm) - sample_count)))
    samples = clip.get_samples(start, start + sample_count)
    return samples if len(samples) == sample_count else np.resize(samples, sample_count)


def apply_fades(samples: Samples) -> Samples:
    """Apply a 10 ms linear fade-in and fade-out in place, and return `samples`."""
    fade_samples = min(len(_FADE_RAMP), len(samples))
    samples[:fade_samples] *= _FADE_RAMP[:fade_samples]
    samples[len(samples) - fade_samples :] *= _FADE_RAMP[:fade_samples][::-1]
    return samples


def change_speed(samples: Samples, duration_factor: float) -> Samples:
    """Resample to `duration_factor` times the length. A factor above 1 also lowers the pitch."""
    resampled: Samples = soxr.resample(samples, 1, duration_factor, quality="QQ")
    return resampled


def add_reverberation(samples: Samples, rir_clip: Clip) -> Samples:
    """Convolve with a room impulse response (RIR), preserving onset, length and RMS."""
    rir = rir_clip.get_samples()
    start = max(0, int(np.abs(rir).argmax()) - _PRE_PEAK_SAMPLES)
    rir = rir[start : start + _MAX_RIR_SAMPLES]
    reverberant = _convolve(samples, rir)
    return reverberant * np.float32(compute_rms(samples) / compute_rms(reverberant))


def _convolve(samples: Samples, response: Samples) -> Samples:
    """Return the first `len(samples)` samples of the convolution."""
    fft_size = 1 << (len(samples) + len(response)).bit_length()
    output: Samples = fft.irfft(fft.rfft(samples, fft_size) * fft.rfft(response, fft_size))
    return output[: len(samples)]


def _apply_one_pole_filter(samples: Samples, pole: float) -> Samples:
    """Return y[n] = x[n] + pole * y[n - 1]. Each pass doubles the impulse response's length."""
    output, lag = samples.copy(), 1
    while (gain := pole**lag) > 1e-8:
        output[lag:] += np.float32(gain) * output[:-lag]
        lag *= 2
    return output


def generate_colored_noise(sample_count: int, rng: Generator) -> Samples:
    """Return white to brown noise with an RMS of 1. Mains hum is added with probability 0.15."""
    white_noise = rng.random(sample_count, np.float32) - np.float32(0.5)
    pole = 1 - 10 ** rng.uniform(-2.3, 0)
    noise = _apply_one_pole_filter(white_noise, pole)
    noise = noise / compute_rms(noise) + white_noise * np.float32(10 ** rng.uniform(-2, 0.5))
    if rng.random() < 0.15:
        period = rng.choice(_MAINS_PERIOD_SAMPLES)
        sine = np.sin(np.linspace(0, 2 * np.pi, period, endpoint=False, dtype=np.float32))
        hum = np.tanh(sine * np.float32(rng.uniform(0.1, 8)))
        noise += np.resize(hum, sample_count) * np.float32(rng.uniform(1, 20))
    normalized: Samples = noise / compute_rms(noise)
    return normalized


def generate_mains_hum(sample_count: int, rng: Generator) -> Samples:
    """Return 50 Hz or 60 Hz hum with up to 120 random harmonics and an RMS of 1."""
    period, harmonic_count = rng.choice(_MAINS_PERIOD_SAMPLES), round(120 ** rng.random())
    amplitudes = np.arange(1, harmonic_count + 1) ** -rng.uniform(0.2, 2)
    harmonics = rng.normal(size=(harmonic_count, 2)) @ (1, 1j) * amplitudes
    cycle: Samples = fft.irfft(np.pad(harmonics, (1, 0)), int(period)).astype(np.float32)
    return np.resize(cycle / np.float32(compute_rms(cycle)), sample_count)


def add_noise(
    samples: Samples, noise_sampler: ClipSampler, noise_rms: float, rng: Generator
) -> Samples:
    """Add a random excerpt at `noise_rms`, or colored noise if `noise_sampler` is empty."""
    if noise_sampler:
        noise = sample_excerpt(noise_sampler.sample_clip(rng), len(samples), rng)
    else:
        noise = generate_colored_noise(len(samples), rng)
    return samples + noise * np.float32(noise_rms / compute_rms(noise))


def generate_room_tone(sample_count: int, rng: Generator) -> Samples:
    """Return room tone and microphone self-noise at -80 to -50 dBFS, quantized to 16 bits."""
    noise = generate_colored_noise(sample_count, rng)
    return quantize_to_16_bits(noise * np.float32(sample_gain(-80, -50, rng)))


def apply_narrowband_filter(samples: Samples) -> Samples:
    """Simulate a headset by resampling to 8 kHz and back, which removes all energy above 4 kHz."""
    downsampled = soxr.resample(samples, RATE_HZ, _NARROWBAND_RATE_HZ)
    upsampled: Samples = soxr.resample(downsampled, _NARROWBAND_RATE_HZ, RATE_HZ)
    return np.resize(upsampled, len(samples))


def digitize_at_peak(samples: Samples, *, peak_db: float) -> Samples:
    """Scale the peak to `peak_db` dBFS and quantize to 16 bits. A positive `peak_db` clips."""
    gain = convert_db_to_gain(peak_db) / (float(np.abs(samples).max()) + 1e-9)
    return quantize_to_16_bits(samples * np.float32(gain))


def quantize_to_16_bits(samples: Samples) -> Samples:
    """Round and clip to 16-bit PCM values. The result is float32 in [-1, 1)."""
    quantized: Samples = np.round(samples * np.float32(32768)).clip(-32768, 32767)
    return quantized / np.float32(32768)
