"""The items of speech training streams: commands and confusable negatives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ
from livecls.augmentation.tracks import Excerpt
from livecls.datasets.corpus import (
    MAX_UTTERANCE_SAMPLES,
    Clip,
    ClipSampler,
    Corpus,
    group_by_label,
    sample_weighted_index,
    seconds_to_samples,
)
from livecls.training.recipe import Recipe
from livecls.training.synthesis.sampling import compute_cumulative_class_weights

# A shorter active region is a click or a truncated word.
_MIN_WORD_SAMPLES, _MIN_SPEECH_SAMPLES = RATE_HZ // 10, RATE_HZ // 4
_ENERGY_FRAME_SAMPLES, _BOUNDARY_SEARCH_FRAMES = 160, 12


class Item(NamedTuple):
    """Consecutive excerpts that share one annotation."""

    excerpts: Sequence[Excerpt]
    gaps_s: Sequence[float] = ()  # Between the active regions of consecutive excerpts.
    command: str | None = None
    is_speech: bool = True
    may_have_vocals: bool = False
    phonemes: str = ""  # Empty if the item has no complete transcript.


class ItemSampler:
    """Samples items of each type. A type that has no clips falls back to a similar type."""

    def __init__(self, corpus: Corpus, recipe: Recipe, rng: Generator) -> None:
        self._rng, self._labels = rng, recipe.labels
        self._use_augmentation = recipe.training.augment
        self._max_sentence_samples = seconds_to_samples(recipe.training.stream_s - 1)
        self._cumulative_weights = compute_cumulative_class_weights(recipe.labels, recipe)
        word_datasets = [
            (dataset.weight, group_by_label(clips))
            for dataset, clips in corpus.get_datasets("words")
        ]
        self._command_samplers = {
            label: ClipSampler(
                [
                    (weight * len(clips_by_label[label]), _drop_short_words(clips_by_label[label]))
                    for weight, clips_by_label in word_datasets
                ]
            )
            for label in recipe.labels
        }
        self._unknown_word_sampler = ClipSampler(
            [
                (
                    dataset.weight,
                    [
                        clip
                        for clip in clips
                        if dataset.role == "other_words" or clip.label not in recipe.labels
                    ],
                )
                for dataset, clips in corpus.get_datasets("words", "other_words")
            ]
        )
        self.speech_sampler = ClipSampler(
            [
                (dataset.weight, [clip for clip in clips if len(clip.pcm) >= _MIN_SPEECH_SAMPLES])
                for dataset, clips in corpus.get_datasets("speech")
            ]
        )
        self.sound_sampler, self.noise_sampler, self.music_sampler = (
            ClipSampler.from_corpus(corpus, role) for role in ("sounds", "noise", "music")
        )
        self.hard_negatives: Sequence[tuple[str, Excerpt]] = ()  # With their dataset's role.

    def sample_command(self) -> Item:
        """Return a keyword, with its label sampled according to `training.class_weights`."""
        label = self._labels[sample_weighted_index(self._cumulative_weights, self._rng)]
        clip = self._command_samplers[label].sample_clip(self._rng)
        return Item([self._crop_word(clip)], command=label, phonemes=clip.phonemes)

    def sample_unknown_word(self) -> Item:
        """Return a non-keyword, time-reversed with probability 0.1, or else a reversed keyword."""
        if not self._unknown_word_sampler:
            return Item([self.sample_command().excerpts[0].reverse()])
        excerpt = self._crop_word(self._unknown_word_sampler.sample_clip(self._rng))
        if self._rng.random() < 0.1:
            return Item([excerpt.reverse()])
        return Item([excerpt], phonemes=excerpt.clip.phonemes)

    def sample_spliced_command(self) -> Item:
        """Splice half a keyword to half of another word, so that detection needs both halves."""
        rng = self._rng
        first, second = self.sample_command().excerpts[0], self.sample_unknown_word().excerpts[0]
        if rng.random() < 0.5:
            first, second = second, first
        head = _crop_fraction(first, 0, rng.uniform(0.35, 0.55))
        return Item([head, _crop_fraction(second, rng.uniform(0.4, 0.6), 1)], [0])

    def sample_command_in_sentence(self) -> Item:
        """Return a negative item: a keyword with adjacent speech on one or both sides."""
        rng, context_mode = self._rng, self._rng.integers(3)
        excerpts, gaps_s = list(self.sample_command().excerpts), []
        if context_mode != 0:
            excerpts.insert(0, self._sample_context())
            gaps_s.append(rng.uniform(-0.05, 0.1))
        if context_mode != 1:
            excerpts.append(self._sample_context())
            gaps_s.append(rng.uniform(-0.08, 0.04))
        return Item(excerpts, gaps_s)

    def sample_speech_fragment(self) -> Item:
        """Return a word or two of continuous speech, which supplies a large unknown vocabulary."""
        if not self.speech_sampler:
            return self.sample_unknown_word()
        clip = self.speech_sampler.sample_clip(self._rng)
        return Item([self._crop_speech(clip, self._rng.uniform(0.25, 0.9))])

    def sample_sentence(self) -> Item:
        """Return a complete utterance, or 1 to 5 s of one that is longer than a stream."""
        if not self.speech_sampler:
            return self.sample_unknown_word()
        clip = self.speech_sampler.sample_clip(self._rng)
        start, end = clip.active_span
        if end - start > self._max_sentence_samples:
            return Item([self._crop_speech(clip, self._rng.uniform(1, 5))])
        return Item([self._add_margins(clip, start, end)], phonemes=clip.phonemes)

    def sample_sound(self) -> Item:
        """Return 0.25 to 2.5 s of a non-speech sound."""
        return self._sample_non_speech(self.sound_sampler, 0.25 * 10 ** self._rng.random())

    def sample_music(self) -> Item:
        """Return 0.8 to 5 s of music."""
        item = self._sample_non_speech(self.music_sampler, self._rng.uniform(0.8, 5))
        return item._replace(may_have_vocals=True)

    def sample_noise(self) -> Item:
        """Return a noise burst of 0.6 to 3 s, whose onset and offset are also background."""
        return self._sample_non_speech(self.noise_sampler, self._rng.uniform(0.6, 3))

    def sample_hard_negative(self) -> Item:
        """Return a mined hard negative."""
        if not self.hard_negatives:
            return self.sample_sound()
        role, excerpt = self.hard_negatives[int(self._rng.integers(len(self.hard_negatives)))]
        excerpts = [replace(excerpt, speed=self._sample_speed())]
        return Item(excerpts, is_speech=role == "speech", may_have_vocals=role == "music")

    def _sample_non_speech(self, sampler: ClipSampler, duration_s: float) -> Item:
        """Select the higher-RMS excerpt of two, since some recordings are mostly padding."""
        clip = (sampler or self.noise_sampler).sample_clip(self._rng)
        length, speed = min(seconds_to_samples(duration_s), len(clip.pcm)), self._sample_speed(0.5)
        starts = (int(self._rng.random() * (len(clip.pcm) - length)) for _ in range(2))
        excerpts = (Excerpt(clip, start, start + length, speed=speed) for start in starts)
        return Item([max(excerpts, key=lambda excerpt: excerpt.rms)], is_speech=False)

    def _sample_context(self) -> Excerpt:
        use_word = self._rng.random() < 0.25
        return (self.sample_unknown_word if use_word else self.sample_speech_fragment)().excerpts[0]

    def _crop_word(self, clip: Clip) -> Excerpt:
        return self._add_margins(clip, clip.start, clip.end)

    def _add_margins(self, clip: Clip, start: int, end: int) -> Excerpt:
        leading, trailing = (int(300 + self._rng.random() * 5000) for _ in range(2))
        return Excerpt(clip, start, end, leading, trailing, self._sample_speed())

    def _crop_speech(self, clip: Clip, duration_s: float) -> Excerpt:
        """Crop continuous speech at energy minima, which approximate word boundaries.

        The start and end of an utterance are oversampled, since they most resemble a command.
        """
        first, last = clip.active_span
        length = min(seconds_to_samples(duration_s), last - first)
        fraction = min(1, max(0, self._rng.uniform(-0.2, 1.15)))
        if last - first > MAX_UTTERANCE_SAMPLES:  # A long recording has many utterances.
            fraction = self._rng.random()
        start = first + int(fraction * (last - first - length))
        search_samples = _BOUNDARY_SEARCH_FRAMES * _ENERGY_FRAME_SAMPLES
        end = _find_energy_minimum(clip, start + length)
        start = min(_find_energy_minimum(clip, max(0, start - search_samples)), end - 1)
        excerpt = Excerpt(clip, start, end, speed=self._sample_speed())
        # A crop of a pause keeps its low level.
        excerpt.rms = max(excerpt.rms, 0.4 * Excerpt(clip, first, min(last, first + 10**6)).rms)
        return excerpt

    def _sample_speed(self, max_log_speed: float = 0.24) -> float:
        if not self._use_augmentation or self._rng.random() < 0.25:
            return 1.0
        return math.exp(max_log_speed * (self._rng.random() - self._rng.random()))


def _drop_short_words(clips: list[Clip]) -> list[Clip]:
    """Remove words shorter than `_MIN_WORD_SAMPLES`, unless that would remove all `clips`."""
    return [clip for clip in clips if clip.end - clip.start >= _MIN_WORD_SAMPLES] or clips


def _crop_fraction(excerpt: Excerpt, start_fraction: float, end_fraction: float) -> Excerpt:
    """Return part of the active region, in playback order, at the gain of the whole."""
    if excerpt.speed < 0:
        start_fraction, end_fraction = 1 - end_fraction, 1 - start_fraction
    length = excerpt.end - excerpt.start
    start, end = (excerpt.start + int(length * part) for part in (start_fraction, end_fraction))
    return replace(excerpt, start=start, end=end)


def _find_energy_minimum(clip: Clip, start: int) -> int:
    """Return the start of the lowest-energy frame in the 120 ms from sample `start`."""
    samples = clip.pcm[start : start + _BOUNDARY_SEARCH_FRAMES * _ENERGY_FRAME_SAMPLES]
    if not (frame_count := len(samples) // _ENERGY_FRAME_SAMPLES):
        return start
    frames = samples[: frame_count * _ENERGY_FRAME_SAMPLES].reshape(frame_count, -1)
    return start + int(np.square(frames, dtype=np.float32).sum(1).argmin()) * _ENERGY_FRAME_SAMPLES
