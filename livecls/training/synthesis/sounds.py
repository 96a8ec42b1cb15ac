"""Synthetic streams of overlapping sounds with a soft target for each hop.

The target of a hop is proportional to the peak RMS of each class over about the last second.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.augmentation.acoustics import convert_db_to_gain, sample_gain
from livecls.augmentation.simulator import NOISELESS_AUGMENTATION
from livecls.augmentation.tracks import Excerpt
from livecls.datasets.annotations import ACTIVITY_THRESHOLD_DB, compute_frame_rms
from livecls.datasets.corpus import Clip, ClipSampler, Corpus, sample_weighted_index
from livecls.labels import SILENCE, UNKNOWN
from livecls.training.recipe import Recipe
from livecls.training.synthesis.sampling import (
    compute_cumulative_class_weights,
    create_class_samplers,
)

# Levels are relative to the RMS of a sound's loudest hop. Nothing but the generator adds a loud
# background, since the targets depend on it.
AUGMENTATION = NOISELESS_AUGMENTATION._replace(
    reverberation=0.35,
    clipping=0,
    narrowband=0.05,
    level_range_db=(-52, 0),
    level_mode_db=-16,
)
_TARGET_WINDOW_HOPS = 14
_SILENCE_DELAY_HOPS = 22  # The target is background once no clip has played for this many hops.
# The class weight of speech and music, which dominate real audio, and of the equally diverse
# UNKNOWN class.
_BROAD_CLASS_WEIGHT = 3.0
_HARD_NEGATIVE_PROBABILITY, _SYNTHETIC_NOISE_PROBABILITY = 0.08, 0.03


class SoundStreamGenerator:
    """Generates dry streams by mixing up to two tracks of consecutive sounds.

    An example has these entries:
    - `foreground` and `backgrounds`: audio, and a list of audio.
    - `soft_targets`: (hops, classes), each class's fraction of the recent sound.
    - `hop_weights`: (hops,), 0 where the target is ambiguous.
    """

    def __init__(self, corpus: Corpus, recipe: Recipe, *, rng: Generator) -> None:
        self._rng, self._classes = rng, recipe.classes
        self._use_augmentation = recipe.training.augment
        self._hop_count = recipe.training.stream_hops
        self._noise_sampler = ClipSampler.from_corpus(corpus, "noise")
        self._hard_negative_sampler = ClipSampler([])
        self._class_samplers = create_class_samplers(corpus, recipe)
        self._labels = list(self._class_samplers)
        broad_roles = (dataset.role for dataset, _ in corpus.get_datasets("speech", "music"))
        self._cumulative_weights = compute_cumulative_class_weights(
            self._labels, recipe, dict.fromkeys((UNKNOWN, *broad_roles), _BROAD_CLASS_WEIGHT)
        )

    def set_hard_negatives(self, hard_negatives: Sequence[tuple[str, Excerpt]]) -> None:
        """Replace the clips from which hard negatives are sampled."""
        clips = [
            Clip(role, excerpt.clip.pcm[excerpt.start : excerpt.end], 0, 0)
            for role, excerpt in hard_negatives
        ]
        self._hard_negative_sampler = ClipSampler([(1, clips)])

    def generate_example(self) -> dict[str, Any]:
        """Return a random stream's audio and targets."""
        audio = np.zeros(self._hop_count * HOP_SAMPLES, np.float32)
        class_rms = np.zeros((self._hop_count, len(self._classes)), np.float32)
        source_rms = np.zeros(self._hop_count, np.float32)
        track_count = min(self._rng.choice(3, p=(0.05, 0.61, 0.34)), 1 + self._use_augmentation)
        for _ in range(track_count):
            self._add_track(audio, class_rms, source_rms)
        peak_rms = _compute_sliding_max(class_rms, _TARGET_WINDOW_HOPS)
        total_rms = peak_rms.sum(axis=1)
        # The first two hops of a sound, and a clip's room tone, are ambiguous and get weight 0.
        is_active = (total_rms > 0) & (np.pad(total_rms, (2, 0))[:-2] > 0)
        is_silent = _compute_sliding_max(source_rms, _SILENCE_DELAY_HOPS) == 0
        soft_targets = peak_rms / np.maximum(total_rms, 1e-9)[:, None]
        background, has_loud_background = self._generate_background(audio)
        background_label = UNKNOWN if has_loud_background else SILENCE
        soft_targets[is_silent, self._classes.index(background_label)] = 1
        hop_weights = (is_active | is_silent).astype(np.float32)
        return {
            "foreground": audio,
            "backgrounds": [background],
            "soft_targets": soft_targets.astype(np.float32),
            "hop_weights": hop_weights,
        }

    def _add_track(
        self, audio: Samples, class_rms: NDArray[np.float32], source_rms: NDArray[np.float32]
    ) -> None:
        """Add consecutive sounds to `audio`, and accumulate their levels, in place.

        `class_rms` (hops, classes) gets the scaled RMS of hops above ACTIVITY_THRESHOLD_DB.
        `source_rms` (hops,) gets the unscaled RMS of all hops.
        """
        rng, hop = self._rng, 0
        while (hop := hop + int(rng.integers(30) * (rng.random() < 0.35))) < self._hop_count - 8:
            hop_count = min(int(rng.integers(20, 62)), self._hop_count - hop)
            column, samples = self._sample_sound(hop_count * HOP_SAMPLES)
            frame_rms = compute_frame_rms(samples)
            peak_rms = float(frame_rms.max()) + 1e-7
            gain = sample_gain(-9, 3, rng) / peak_rms
            audio[hop * HOP_SAMPLES :][: len(samples)] += samples * np.float32(gain)
            hop_range = slice(hop, hop + len(frame_rms))
            is_active = frame_rms >= peak_rms * convert_db_to_gain(ACTIVITY_THRESHOLD_DB)
            class_rms[hop_range, column] += gain * frame_rms * is_active
            source_rms[hop_range] += frame_rms
            hop += len(frame_rms)

    def _sample_sound(self, sample_count: int) -> tuple[int, Samples]:
        """Return a random sound's target column, and up to `sample_count` samples of it."""
        rng = self._rng
        selector = rng.random()
        if selector < _SYNTHETIC_NOISE_PROBABILITY and self._use_augmentation:
            noise_functions = acoustics.generate_colored_noise, acoustics.generate_mains_hum
            noise = noise_functions[rng.integers(2)](sample_count, rng)
            return self._assign_column(UNKNOWN, None), noise
        use_hard_negative = selector < _SYNTHETIC_NOISE_PROBABILITY + _HARD_NEGATIVE_PROBABILITY
        if use_hard_negative and self._hard_negative_sampler:
            clip = self._hard_negative_sampler.sample_clip(rng)
            label = clip.label if clip.label in self._class_samplers else UNKNOWN
        else:
            label = self._labels[sample_weighted_index(self._cumulative_weights, rng)]
            clip = self._class_samplers[label].sample_clip(rng)
        return self._assign_column(label, clip), self._sample_active_excerpt(clip, sample_count)

    def _assign_column(self, label: str, clip: Clip | None) -> int:
        """Return the target column for a sound. `clip` is None for synthetic noise."""
        return self._classes.index(label)

    def _sample_active_excerpt(self, clip: Clip, sample_count: int) -> Samples:
        """Crop `clip` around a frame that is sampled in proportion to its power."""
        rng = self._rng
        source = acoustics.sample_excerpt(clip, min(len(clip.pcm), 5 * RATE_HZ), rng)
        if len(source) < HOP_SAMPLES:
            source = np.pad(source, (0, HOP_SAMPLES - len(source)))
        power = np.square(compute_frame_rms(source), dtype=float) + 1e-20
        duration_factor = float(np.exp(rng.uniform(-0.22, 0.22) * self._use_augmentation))
        crop_samples = round(sample_count / duration_factor)
        anchor_index = rng.choice(len(power), p=power / power.sum()) * HOP_SAMPLES
        start = anchor_index - round(crop_samples * rng.uniform(0.05, 0.7))
        start = max(0, min(start, len(source) - crop_samples))
        excerpt = acoustics.change_speed(source[start : start + crop_samples], duration_factor)
        return acoustics.apply_fades(excerpt[:sample_count])

    def _mix_noise_clips(self, sample_count: int) -> Samples:
        """Mix two noise clips and perturb the speed, to diversify a small noise set. RMS is 1."""
        if not self._noise_sampler:
            return acoustics.generate_colored_noise(sample_count, self._rng)
        duration_factor = float(np.exp(self._rng.uniform(-0.4, 0.4)))
        noise = np.zeros(round(sample_count / duration_factor) + 2, np.float32)
        for noise_rms in 1, self._rng.random() ** 2:
            noise = acoustics.add_noise(noise, self._noise_sampler, noise_rms, self._rng)
        resampled = np.resize(acoustics.change_speed(noise, duration_factor), sample_count)
        return resampled / np.float32(acoustics.compute_rms(noise))

    def _generate_background(self, foreground: Samples) -> tuple[Samples, bool]:
        """Return hum and noise, and whether that includes recorded noise above -30 dB."""
        rng, sample_count = self._rng, len(foreground)
        background = np.zeros(sample_count, np.float32)
        if not self._use_augmentation:
            return background, False
        if rng.random() < (0.12 if foreground.any() else 0.5):
            # The hum starts mid-stream with probability 0.5.
            onset = max(0, int(rng.integers(-sample_count, sample_count - 1)))
            hum = acoustics.generate_mains_hum(sample_count - onset, rng)
            background[onset:] = hum * sample_gain(-45, -12, rng)
        if rng.random() < 0.55 or not foreground.any():
            noise = acoustics.generate_colored_noise(sample_count, rng)
            background += noise * sample_gain(-60, -18, rng)
        if rng.random() >= 0.4:
            return background, False
        noise_db = rng.triangular(-40, -17, -11)
        background += self._mix_noise_clips(sample_count) * convert_db_to_gain(noise_db)
        return background, bool(self._noise_sampler) and noise_db > -30


def _compute_sliding_max(values: NDArray[np.float32], window_hops: int) -> NDArray[np.float32]:
    """Return the causal maximum over `window_hops` along axis 0, with the shape of `values`."""
    padded = np.concatenate((np.zeros((window_hops - 1, *values.shape[1:]), values.dtype), values))
    maxima: NDArray[np.float32] = sliding_window_view(padded, window_hops, axis=0).max(axis=-1)
    return maxima
