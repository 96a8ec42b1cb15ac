"""Single-label training windows, for ASNet, the `paper` presets and scene models."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.augmentation.acoustics import compute_rms, sample_gain
from livecls.augmentation.simulator import NOISELESS_AUGMENTATION, RecordingSimulator
from livecls.datasets.corpus import Clip, ClipSampler, Corpus, sample_weighted_index
from livecls.labels import QUIET, SILENCE
from livecls.training.recipe import Recipe
from livecls.training.registry import TRAINING_TASKS
from livecls.training.synthesis.sampling import (
    compute_cumulative_class_weights,
    create_class_samplers,
)

# Each window has its own background and output level, since both can define its class.
AUGMENTATION = NOISELESS_AUGMENTATION._replace(
    reverberation=0.25,
    narrowband=0.12,
)
_CLIP_LEVEL_RANGE_DB = (-56, -16)


class DryWindow(NamedTuple):
    """The inputs of `RecordingSimulator` for one window. Unaugmented, the first is final."""

    foreground: Samples
    background: Samples
    rms_db: float


class WindowSynthesizer:
    """Synthesizes fixed-length audio for each class in `labels`."""

    def __init__(self, corpus: Corpus, recipe: Recipe, rng: Generator) -> None:
        self._rng, self._recipe, self._use_augmentation = rng, recipe, recipe.training.augment
        self._task = TRAINING_TASKS[recipe.task]
        self._class_samplers = create_class_samplers(corpus, recipe)
        self._rirs = corpus.get_clips("rooms")
        self._noise_sampler = ClipSampler.from_corpus(corpus, "noise")
        # SILENCE and QUIET need no clips. Some SILENCE windows are synthetic even if it has clips.
        self.labels = [
            label
            for label in recipe.classes
            if label in self._class_samplers or label in (SILENCE, QUIET)
        ]

    @cached_property
    def _simulator(self) -> RecordingSimulator:
        return RecordingSimulator(self._rirs, AUGMENTATION, torch.device("cpu"))

    def synthesize_window(self, label: str, sample_count: int) -> Samples:
        """Return a simulated recording of class `label` at `RATE_HZ`, shape (sample_count,)."""
        window = self.synthesize_dry_window(label, sample_count)
        if not self._use_augmentation:
            return window.foreground
        foreground, background, rms_db = (torch.tensor(value)[None] for value in window)
        seed = int(self._rng.integers(2**63))
        recording: Samples = self._simulator.simulate(foreground, background, seed, rms_db).numpy()[
            0
        ]
        return recording

    def synthesize_dry_window(self, label: str, sample_count: int) -> DryWindow:
        """Return a window of class `label` before room and microphone simulation."""
        rng, sampler = self._rng, self._class_samplers.get(label)
        if sampler is None or (label == SILENCE and rng.random() < 0.3):
            if label == SILENCE and self._use_augmentation and rng.random() < 0.7:
                return _preserve_level(self._generate_switched_noise(sample_count))
            return _preserve_level(self._generate_noise_floor(sample_count))
        clip = sampler.sample_clip(rng)
        if not self._use_augmentation:
            audio = self._crop_clip(clip, sample_count)
            return _preserve_level(self._pad_at_random_offset(audio, sample_count))
        duration_factor = float(np.exp(rng.uniform(-0.15, 0.15)))
        audio = self._crop_clip(clip, round(sample_count / duration_factor))
        audio = acoustics.change_speed(audio, duration_factor)[:sample_count]
        if self._task.requires_whole_span:
            audio = self._pad_at_random_offset(audio, sample_count)
        else:
            audio = np.resize(audio, sample_count)
        short_event_probability = self._task.short_event_probability
        if short_event_probability and rng.random() < short_event_probability:
            audio = self._pad_at_random_offset(self._crop_around_peak(audio), sample_count)
        background = (
            self._generate_background(audio) if rng.random() < 0.5 else np.zeros_like(audio)
        )
        return DryWindow(audio, background, rng.uniform(*_CLIP_LEVEL_RANGE_DB))

    def _generate_noise_floor(self, sample_count: int) -> Samples:
        """Return room tone that changes mid-window with probability 0.5, as when a fan starts.

        Augmentation may add mains hum and up to 14 dB of gain.
        """
        rng = self._rng
        initial_noise, final_noise = (
            acoustics.generate_room_tone(sample_count, rng) * (rng.random() > 0.05)
            for _ in range(2)
        )
        change_point = max(0, int(rng.integers(-sample_count, sample_count)))
        audio = np.concatenate((initial_noise[:change_point], final_noise[change_point:]))
        if not self._use_augmentation or rng.random() < 0.5:
            return audio
        if rng.random() < 0.4:
            hum = acoustics.generate_mains_hum(sample_count, rng)
            audio = audio * sample_gain(-40, 0, rng) + hum * sample_gain(-78, -50, rng)
        return acoustics.quantize_to_16_bits(audio * np.float32(sample_gain(0, 14, rng)))

    def _generate_switched_noise(self, sample_count: int) -> Samples:
        """Return noise that starts or changes mid-window with probability 2/3.

        A decaying DC offset simulates a power-on transient with probability 0.3.
        """
        rng = self._rng
        initial_noise = self._generate_stationary_noise(sample_count) * (rng.random() < 0.5)
        final_noise = self._generate_stationary_noise(sample_count)
        if rng.random() < 0.3:
            amplitude, decay_samples = rng.normal(0, 0.03), 10 ** rng.uniform(1, 4)
            final_noise += amplitude * np.exp(-np.arange(sample_count) / decay_samples)
        change_point = max(0, int(rng.integers(-sample_count // 2, sample_count)))
        return np.concatenate(
            (initial_noise[:change_point], final_noise[: sample_count - change_point])
        )

    def _generate_stationary_noise(self, sample_count: int) -> Samples:
        """Return noise or hum at -70 to -20 dBFS, as negatives for classes such as rain or engine.

        A sum of several colored noises approximates pink noise.
        """
        rng = self._rng
        components = [
            acoustics.generate_colored_noise(sample_count, rng) for _ in range(rng.integers(1, 4))
        ]
        audio = np.sum(components, 0)
        if rng.random() < 0.5:
            hum = acoustics.generate_mains_hum(sample_count, rng)
            audio = hum + audio * sample_gain(-90, -20, rng)
        gain = sample_gain(-70, -20, rng) / compute_rms(audio)
        return acoustics.quantize_to_16_bits(audio * np.float32(gain))

    def _crop_clip(self, clip: Clip, max_samples: int) -> Samples:
        if len(clip.pcm) <= max_samples:
            return clip.get_samples()
        if self._task.requires_whole_span and clip.label in self._recipe.labels:
            max_shift = max(0, max_samples - (clip.end - clip.start))
            start = max(0, clip.start - int(self._rng.integers(max_shift + 1)))
            return clip.get_samples(start, start + max_samples)
        excerpt_count = self._task.excerpt_candidate_count
        excerpts = (
            acoustics.sample_excerpt(clip, max_samples, self._rng) for _ in range(excerpt_count)
        )
        return max(excerpts, key=compute_rms)

    def _pad_at_random_offset(self, audio: Samples, sample_count: int) -> Samples:
        offset = int(self._rng.integers(sample_count - len(audio) + 1))
        return np.pad(audio, (offset, sample_count - len(audio) - offset))

    def _crop_around_peak(self, audio: Samples) -> Samples:
        """Return 0.8 to 2.2 s around the peak amplitude, to simulate a short event."""
        crop_samples = min(len(audio), round(self._rng.uniform(0.8, 2.2) * RATE_HZ))
        peak_index = int(np.abs(audio).argmax())
        start = min(max(0, peak_index - crop_samples // 3), len(audio) - crop_samples)
        return acoustics.apply_fades(audio[start : start + crop_samples])

    def _generate_background(self, audio: Samples) -> Samples:
        """Return noise at an SNR of 5 to 25 dB, such as distant traffic in a nature scene.

        The SNR is computed on first differences, since low frequencies add little to loudness.
        """
        rng = self._rng
        sampler = self._noise_sampler if rng.random() < 0.6 else ClipSampler([])
        noise = acoustics.add_noise(np.zeros_like(audio), sampler, 1, rng)
        gain = sample_gain(-25, -5, rng) * compute_rms(np.diff(audio)) / compute_rms(np.diff(noise))
        return noise * np.float32(gain)


class WindowExampleGenerator:
    """Generates windows of `duration_s`, with one target for the last hop."""

    def __init__(
        self, corpus: Corpus, recipe: Recipe, *, rng: Generator, duration_s: float
    ) -> None:
        self._synthesizer, self._rng = WindowSynthesizer(corpus, recipe, rng), rng
        self._sample_count = round(duration_s * RATE_HZ)
        self._use_augmentation = recipe.training.augment
        self._classes, self._labels = recipe.classes, self._synthesizer.labels
        self._cumulative_weights = compute_cumulative_class_weights(self._labels, recipe)

    def generate_example(self) -> dict[str, Any]:
        """Return a window's audio, and its scalar `class_index` into `recipe.classes`."""
        label = self._labels[sample_weighted_index(self._cumulative_weights, self._rng)]
        window = self._synthesizer.synthesize_dry_window(label, self._sample_count)
        targets = {"class_index": np.int64(self._classes.index(label))}
        if not self._use_augmentation:
            return {"audio": window.foreground, **targets}
        return {
            "foreground": window.foreground,
            "backgrounds": [window.background],
            "rms_db": np.float32(window.rms_db),
            **targets,
        }


def _preserve_level(audio: Samples) -> DryWindow:
    """Return a window with no background, whose output has the RMS of `audio`."""
    return DryWindow(audio, np.zeros_like(audio), 20 * math.log10(compute_rms(audio)))
