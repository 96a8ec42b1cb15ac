"""Random rooms, noise floors and microphones, applied to batches of audio on any device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from livecls.audio.samples import RATE_HZ
from livecls.datasets.corpus import Clip

_RIR_SAMPLES, _PRE_PEAK_SAMPLES, _DIRECT_PATH_SAMPLES = 12_000, 32, 96
_RESPONSE_POINT_COUNT, _EQUALIZER_BAND_COUNT = 1025, 9
_HUM_HARMONIC_COUNT = 60
_PACKET_SAMPLES, _GAIN_CONTROL_PACKETS = 320, 40
_NARROWBAND_STOP_HZ, _NARROWBAND_TRANSITION_HZ = 4000, 350


class AugmentationConfig(NamedTuple):
    """The probability of each effect for one example, and the range of output levels.

    Levels are in dB relative to an RMS of 1, that of the foreground's active regions.
    """

    reverberation: float = 0.55
    background_reverberation: float = 0.5
    synthetic_rir: float = 0.2  # Given reverberation. Unless 0, it is 1 if there are no `rirs`.
    noise_floor: float = 0.8
    noise_floor_range_db: tuple[float, float] = (-70, -10)
    hum: float = 0.08
    tone: float = 0.08
    filtering: float = 1.0  # The next three effects apply only to this fraction of examples.
    equalization: float = 0.75
    high_pass: float = 0.35
    low_pass: float = 0.2
    max_equalization_db: float = 6  # The largest standard deviation of the band gains.
    gain_control: float = 0.12
    packet_loss: float = 0.1
    clipping: float = 0.06
    narrowband: float = 0.0  # Capture at 8 kHz: not even quantization noise is above 4 kHz.
    level_range_db: tuple[float, float] = (-74, -12)
    # The mode of a triangular distribution of levels. By default, higher levels are more probable.
    level_mode_db: float | None = None


# Measured rooms and mild filters, for tasks whose generator adds every background itself.
NOISELESS_AUGMENTATION = AugmentationConfig(
    background_reverberation=0,
    synthetic_rir=0,
    noise_floor=0,
    hum=0,
    tone=0,
    filtering=0.6,
    equalization=1,
    high_pass=0.5,
    low_pass=0.2,
    max_equalization_db=3,
    gain_control=0,
    packet_loss=0,
)


class RecordingSimulator:
    """Converts dry audio with shape (batch, samples) to 16-bit recordings of the same shape.

    The output depends only on the input and the seed.
    """

    def __init__(
        self, rirs: Sequence[Clip], config: AugmentationConfig, device: torch.device
    ) -> None:
        self._config, self._device, self._generator = config, device, torch.Generator(device)
        self._rirs = torch.stack([_crop_rir(clip) for clip in rirs]).to(device) if rirs else None
        self._frequencies_hz = torch.linspace(0, RATE_HZ / 2, _RESPONSE_POINT_COUNT, device=device)
        warped = torch.log1p(self._frequencies_hz / 400)
        centers = torch.arange(_EQUALIZER_BAND_COUNT, device=device)[:, None]
        distances = (warped / warped[-1] * (_EQUALIZER_BAND_COUNT - 1) - centers).abs()
        self._equalizer_basis = (1 - distances).clamp(min=0)

    def simulate(
        self, foreground: Tensor, background: Tensor, seed: int, rms_db: Tensor | None = None
    ) -> Tensor:
        """Mix the inputs, each with its own reverberation, and apply the other effects.

        `rms_db` (batch,) sets the RMS of each output in dBFS, instead of a random level.
        """
        self._generator.manual_seed(seed)
        config, (count, sample_count) = self._config, foreground.shape
        fft_size = 2 * next_fast_len(-(-(sample_count + _RIR_SAMPLES) // 2), real=True)
        spectrum = self._reverberate(foreground, config.reverberation, fft_size)
        spectrum += self._reverberate(background, config.background_reverberation, fft_size)
        if config.noise_floor or config.hum or config.tone:
            spectrum += self._generate_noise_spectrum(count, fft_size)
        spectrum *= _resize_rows(self._generate_microphone_response(count), spectrum.shape[1])
        audio: Tensor = torch.fft.irfft(spectrum, fft_size)[:, :sample_count]
        if config.gain_control or config.packet_loss:
            audio = self._apply_gain_control_and_packet_loss(audio)
        if rms_db is None:
            level_db = self._draw_level_db(count)
        else:
            power = audio.square().mean(1, keepdim=True)
            level_db = rms_db[:, None] - 10 * torch.log10(power + 1e-18)
        audio = quantize_at_level(audio, level_db)
        if config.narrowband and (rows := self._draw_mask(count, config.narrowband)[:, 0]).any():
            audio[rows] = _apply_narrowband_filter(audio[rows], fft_size)
        return audio

    def _draw_level_db(self, count: int) -> Tensor:
        min_db, max_db = self._config.level_range_db
        if (mode_db := self._config.level_mode_db) is None:
            level_db = max_db - (max_db - min_db) * self._draw_uniform(count) ** 1.4
        else:  # This combination of two sorted uniform values has a triangular distribution.
            low, high = self._draw_uniform(count, width=2).aminmax(dim=1, keepdim=True)
            level_db = min_db + (mode_db - min_db) * high + (max_db - mode_db) * low
        is_clipped = self._draw_mask(count, self._config.clipping)
        return torch.where(is_clipped, self._draw_uniform(count, -12, 4), level_db)

    def _draw_uniform(self, count: int, low: float = 0, high: float = 1, width: int = 1) -> Tensor:
        values = torch.empty(count, width, device=self._device)
        return values.uniform_(low, high, generator=self._generator)

    def _draw_mask(self, count: int, probability: float) -> Tensor:
        return self._draw_uniform(count) < probability

    def _draw_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def _draw_rows(self, count: int, probability: float) -> Tensor:
        """Return row indices, each with `probability`, so that an effect skips the other rows.

        Their count is `count * probability` rounded up or down, which needs no synchronization.
        """
        dither = self._generator.initial_seed() % 1009 / 1009
        permutation = torch.randperm(count, generator=self._generator, device=self._device)
        return permutation[: int(count * probability + dither)]

    def _generate_rirs(self, count: int) -> Tensor:
        """Return measured RIRs, some with the source moved further away, and synthetic ones."""
        time_s = torch.arange(_RIR_SAMPLES, device=self._device) / RATE_HZ
        decay = _convert_db_to_gain(-60 * time_s / self._draw_uniform(count, 0.15, 1.0))
        synthetic = functional.normalize(self._draw_normal(count, _RIR_SAMPLES) * decay)
        synthetic *= _convert_db_to_gain(self._draw_uniform(count, -10, 8))
        synthetic[:, 0] = 1
        if self._rirs is None:
            return synthetic
        indices = self._draw_uniform(count, 0, len(self._rirs))[:, 0].long()
        measured = self._rirs[indices.clamp(max=len(self._rirs) - 1)]
        measured[:, :_DIRECT_PATH_SAMPLES] *= self._draw_uniform(count, 0.2, 1.8).clamp(max=1)
        return torch.where(self._draw_mask(count, self._config.synthetic_rir), synthetic, measured)

    def _reverberate(self, audio: Tensor, probability: float, fft_size: int) -> Tensor:
        """Return the spectrum of the reverberant audio, at the energy of the dry audio."""
        spectrum: Tensor = torch.fft.rfft(audio, fft_size)
        has_rirs = self._rirs is not None or self._config.synthetic_rir > 0
        if has_rirs and len(rows := self._draw_rows(len(audio), probability)):
            dry = spectrum[rows]
            wet = dry * torch.fft.rfft(self._generate_rirs(len(rows)), fft_size)
            dry_norm, wet_norm = (torch.view_as_real(x).flatten(1).norm(dim=1) for x in (dry, wet))
            spectrum[rows] = wet * (dry_norm / (wet_norm + 1e-6))[:, None]
        return spectrum

    def _generate_noise_spectrum(self, count: int, fft_size: int) -> Tensor:
        """Return the spectrum of white to brown noise, with mains hum or a steady tone in some."""
        config, bin_count = self._config, fft_size // 2 + 1
        slopes = functional.normalize((self._frequencies_hz + 60) ** -self._draw_uniform(count))
        gain = self._draw_gain(count, config.noise_floor, *config.noise_floor_range_db)
        gain *= math.sqrt(_RESPONSE_POINT_COUNT / bin_count)
        magnitudes = _resize_rows(slopes * gain, bin_count)
        harmonics = torch.arange(1, _HUM_HARMONIC_COUNT + 1, device=self._device)
        hum = self._draw_uniform(count, width=_HUM_HARMONIC_COUNT) ** 2
        hum = functional.normalize(hum * harmonics ** -self._draw_uniform(count, 0.2, 2))
        hum_hz = torch.where(self._draw_mask(count, 0.5), 50, 60) * harmonics
        for frequencies_hz, amplitudes in (
            (hum_hz, hum * self._draw_gain(count, config.hum, -40, -3)),
            (self._draw_uniform(count, 300, 6000), self._draw_gain(count, config.tone, -40, -10)),
        ):
            magnitudes.scatter_add_(1, (frequencies_hz * (fft_size / RATE_HZ)).long(), amplitudes)
        # Rows are frequency shifts of one spectrum, since normal variates are slow on a CPU.
        noise = torch.view_as_complex(self._draw_normal(bin_count + count - 1, 2))
        return noise.unfold(0, bin_count, 1) * magnitudes.mul_(fft_size / 2)

    def _draw_gain(self, count: int, probability: float, min_db: float, max_db: float) -> Tensor:
        """Return a gain that is uniform in dB with `probability`, and otherwise 0."""
        gain = _convert_db_to_gain(self._draw_uniform(count, min_db, max_db))
        return gain * self._draw_mask(count, probability)

    def _generate_microphone_response(self, count: int) -> Tensor:
        """Return magnitudes (count, frequencies). Half of the low-pass filters are narrowband."""
        config, frequencies_hz = self._config, self._frequencies_hz
        spread_db = self._draw_uniform(count, 0, config.max_equalization_db)
        spread_db *= self._draw_mask(count, config.equalization)
        gains_db = self._draw_normal(count, _EQUALIZER_BAND_COUNT) * spread_db
        high_pass_hz = self._draw_uniform(count, 60, 400) * self._draw_mask(count, config.high_pass)
        low_pass_hz = torch.where(
            self._draw_mask(count, 0.5),
            self._draw_uniform(count, 3400, 4000),
            self._draw_uniform(count, 4000, 7800),
        )
        low_pass_hz = torch.where(self._draw_mask(count, config.low_pass), low_pass_hz, RATE_HZ)
        response = (
            _convert_db_to_gain(gains_db @ self._equalizer_basis)
            * torch.rsqrt(1 + (high_pass_hz / (frequencies_hz + 1)) ** 4)
            * torch.sigmoid((low_pass_hz - frequencies_hz) / 40)
        )
        return torch.where(self._draw_mask(count, config.filtering), response, 1)

    def _apply_gain_control_and_packet_loss(self, audio: Tensor) -> Tensor:
        """Gain control has a time constant of 40 to 400 ms. Lost packets are 20 ms of zeros."""
        config, (count, sample_count) = self._config, audio.shape
        audio = functional.pad(audio, (0, -sample_count % _PACKET_SAMPLES))
        packets = audio.unflatten(1, (-1, _PACKET_SAMPLES))
        if len(rows := self._draw_rows(count, config.gain_control)):
            lags = torch.arange(1 - _GAIN_CONTROL_PACKETS, 1, device=self._device)
            weights = (lags / self._draw_uniform(len(rows), 2, 20)).softmax(1)
            powers = functional.pad(packets[rows].square().mean(-1), (_GAIN_CONTROL_PACKETS - 1, 0))
            power = (powers.unfold(1, _GAIN_CONTROL_PACKETS, 1) * weights[:, None]).sum(-1)
            noise_power = _convert_db_to_gain(self._draw_uniform(len(rows), -40, -17)) ** 2
            gain = (power + noise_power) ** (-0.5 * self._draw_uniform(len(rows), 0.4, 1))
            audio[rows] *= _resize_rows(gain, audio.shape[1])
        loss_rate = self._draw_uniform(count, 0.02, 0.15)
        loss_rate *= self._draw_mask(count, config.packet_loss)
        packets *= (self._draw_uniform(count, width=packets.shape[1]) >= loss_rate)[..., None]
        return audio[:, :sample_count]


def quantize_at_level(audio: Tensor, level_db: Tensor | float) -> Tensor:
    """Apply a gain of `level_db`, then round and clip to 16-bit values in [-1, 1)."""
    return (audio * (10 ** (level_db / 20) * 32768)).round_().clamp_(-32768, 32767).div_(32768)


def mask_features(frames: Tensor, probability: float) -> Tensor:
    """Apply SpecAugment to each example of (batch, frames, bands) with `probability`.

    It masks two ranges of up to 16% of the bands, and 3% of 40 ms blocks.
    """
    (count, frame_count, band_count), device = frames.shape, frames.device
    is_selected = torch.rand(count, 1, 1, device=device) < probability
    center, width = torch.rand(2, count, 2, 1, device=device)
    distance = (torch.arange(band_count, device=device) / band_count - center).abs()
    band_mask = (distance < width * 0.08).any(1, keepdim=True)
    block_mask = torch.rand(count, frame_count // 4, 1, device=device) < 0.03
    mask = (band_mask | block_mask.repeat_interleave(4, 1)) & is_selected
    return torch.where(mask, frames.mean(-1, keepdim=True), frames)


def _apply_narrowband_filter(audio: Tensor, fft_size: int) -> Tensor:
    """Apply a raised-cosine low-pass filter, like that of a resampler from 8 kHz."""
    frequencies_hz = torch.linspace(0, RATE_HZ / 2, fft_size // 2 + 1, device=audio.device)
    ramp = ((_NARROWBAND_STOP_HZ - frequencies_hz) / _NARROWBAND_TRANSITION_HZ).clamp(0, 1)
    spectrum = torch.fft.rfft(audio, fft_size) * (ramp * (math.pi / 2)).sin().square()
    filtered: Tensor = torch.fft.irfft(spectrum, fft_size)[:, : audio.shape[1]]
    return filtered


def _convert_db_to_gain(decibels: Tensor) -> Tensor:
    return torch.exp(decibels * (math.log(10) / 20))


def _resize_rows(values: Tensor, length: int) -> Tensor:
    resized: Tensor = functional.interpolate(values[:, None], length, mode="linear")
    return resized[:, 0]


def _crop_rir(clip: Clip) -> Tensor:
    """Return `_RIR_SAMPLES` from just before the direct path, with a peak of 1."""
    samples = torch.from_numpy(clip.get_samples())
    rir = samples[max(0, int(samples.abs().argmax()) - _PRE_PEAK_SAMPLES) :][:_RIR_SAMPLES]
    return functional.pad(rir / (rir.abs().max() + 1e-9), (0, _RIR_SAMPLES - len(rir)))
