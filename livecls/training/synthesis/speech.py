"""Synthetic streams of force-aligned speech, with the phone context of each hop as its target."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livecls.audio.samples import HOP_SAMPLES
from livecls.augmentation.simulator import AugmentationConfig
from livecls.augmentation.tracks import Excerpt, Track
from livecls.datasets.corpus import (
    Clip,
    ClipSampler,
    Corpus,
    sample_weighted_index,
    seconds_to_samples,
)
from livecls.phrases.generator import LEFT_CONTEXT_SIZE, PAUSE_INDEX, STATES_PER_PHONE
from livecls.training.encoders.alignments import ALIGNMENT_FRAME_SAMPLES, Phone
from livecls.training.recipe import Recipe
from livecls.training.synthesis.excerpts import ItemSampler

AUGMENTATION = AugmentationConfig(
    reverberation=0.5,
    background_reverberation=0,
    synthetic_rir=0,
    noise_floor=0.3,
    noise_floor_range_db=(-55, -15),
    hum=0.04,
    tone=0,
    equalization=0.5,
    high_pass=0.25,
    low_pass=0.1,
    gain_control=0,
    packet_loss=0,
    clipping=0.12,
    level_range_db=(-68, -16),
)
# A target describes the audio this long before its hop's end, which provides right context.
_LOOKAHEAD_SAMPLES = seconds_to_samples(0.1)
_MIN_PAUSE_SAMPLES, _PAUSE_STATE_SAMPLES = seconds_to_samples(0.06), seconds_to_samples(0.07)
_MARGIN_SAMPLES = seconds_to_samples(0.15)

# An excerpt, and a row (phone index, start, end) per phone, in output samples from its onset.
type _AlignedExcerpt = tuple[Excerpt, NDArray[np.int64]]


class BackgroundPlanner:
    """Plans noise or music at an SNR of 2 to 26 dB, and speech at an SNR of 11 to 26 dB."""

    def __init__(self, corpus: Corpus, rng: Generator) -> None:
        self._rng = rng
        self._noise_sampler = ClipSampler.from_corpus(corpus, "noise")
        self._music_sampler = ClipSampler.from_corpus(corpus, "music")
        self._speech_sampler = ClipSampler.from_corpus(corpus, "speech")

    def plan_tracks(self, sample_count: int) -> tuple[Track, Track]:
        """Return the noise track and the speech track. Either may have no segments."""
        rng, noise, speech = self._rng, Track(sample_count), Track(sample_count)
        if rng.random() < 0.6:
            sampler = self._music_sampler if rng.random() < 0.13 else self._noise_sampler
            noise.fill(sampler, -rng.triangular(2, 9, 26), rng)
        if rng.random() < 0.15:
            speech.fill(self._speech_sampler, -rng.uniform(11, 26), rng)
        return noise, speech


class SpeechStreamGenerator:
    """Plans streams of words, phrases and non-speech sounds.

    `recipe.labels` is the phone set. `alignments` maps a clip's content hash to its words' phones.
    """

    def __init__(
        self,
        corpus: Corpus,
        recipe: Recipe,
        alignments: Mapping[bytes, list[list[Phone]]],
        rng: Generator,
    ) -> None:
        self._rng, self._background_planner = rng, BackgroundPlanner(corpus, rng)
        self._hop_count = recipe.training.stream_hops
        self._phone_indices = {phone: index for index, phone in enumerate(recipe.labels, start=1)}
        self._words_by_clip_id = {
            id(clip): words
            for clip in corpus.get_clips("speech", "words")
            if (words := alignments.get(clip.content_hash))
        }
        speech_sampler, word_sampler = (
            ClipSampler(
                [
                    (dataset.weight, [clip for clip in clips if id(clip) in self._words_by_clip_id])
                    for dataset, clips in datasets
                ]
            )
            for datasets in (corpus.get_datasets("speech"), corpus.get_datasets("words"))
        )
        item_sampler, no_phones = ItemSampler(corpus, recipe, rng), np.zeros((0, 3), int)
        extract_words = self._extract_words
        probabilities: dict[Callable[[], _AlignedExcerpt], float] = {
            lambda: extract_words(word_sampler.sample_clip(rng), 1): 0.24,
            lambda: extract_words(speech_sampler.sample_clip(rng), 1): 0.16,
            lambda: extract_words(speech_sampler.sample_clip(rng), int(rng.integers(2, 5))): 0.27,
            lambda: extract_words(speech_sampler.sample_clip(rng), int(rng.integers(5, 12))): 0.25,
            lambda: (item_sampler.sample_sound().excerpts[0], no_phones): 0.06,
            lambda: (item_sampler.sample_music().excerpts[0], no_phones): 0.02,
        }
        self._excerpt_factories = list(probabilities)
        self._cumulative_weights = np.cumsum(list(probabilities.values()))

    def generate_example(self) -> dict[str, Any]:
        """Return tracks, `contexts` (hops, CONTEXT_SIZE) and `hop_weights` (hops,)."""
        rng, track = self._rng, Track(self._hop_count * HOP_SAMPLES)
        onset, stream_phones = seconds_to_samples(rng.uniform(0, 0.3)), []
        while onset < track.sample_count:
            factory_index = sample_weighted_index(self._cumulative_weights, rng)
            excerpt, phones = self._excerpt_factories[factory_index]()
            onset = round(track.append(excerpt, onset, rng.uniform(-5, 5)))
            stream_phones.append(phones + np.array((0, onset, onset)))
            onset = round(track.active_end) + seconds_to_samples(0.08 + rng.exponential(0.22))
        noise, speech = self._background_planner.plan_tracks(track.sample_count)
        contexts = compute_contexts(np.concatenate(stream_phones).tolist(), self._hop_count)
        # Background speech has no alignment, so pauses get weight 0 when it is present.
        hop_weights = (contexts[:, LEFT_CONTEXT_SIZE] != PAUSE_INDEX) | (not speech.segments)
        return {
            "foreground": track,
            "backgrounds": [noise, speech],
            "contexts": contexts,
            "hop_weights": hop_weights.astype(np.float32),
        }

    def _extract_words(self, clip: Clip, word_count: int) -> _AlignedExcerpt:
        """Crop up to `word_count` consecutive words at a random position, with speed perturbed."""
        rng, words = self._rng, self._words_by_clip_id[id(clip)]
        # For a single word, select the longest of 3 candidates, or most would be "the" and "of".
        candidate_count = 3 if word_count == 1 else 1
        candidates = rng.integers(max(1, len(words) - word_count + 1), size=candidate_count)
        start_word = max(candidates, key=lambda index: len(words[index]))
        end_word = min(start_word + word_count, len(words))
        phones = [phone for word in words[start_word:end_word] for phone in word]
        bounds = np.array([(phone.start, phone.end) for phone in phones]) * ALIGNMENT_FRAME_SAMPLES
        bounds = bounds.clip(0, len(clip.pcm))
        min_start, max_end = 0, len(clip.pcm)
        if start_word > 0:
            min_start = words[start_word - 1][-1].end * ALIGNMENT_FRAME_SAMPLES
        if end_word < len(words):
            max_end = words[end_word][0].start * ALIGNMENT_FRAME_SAMPLES
        start, end = int(bounds[0, 0]), int(bounds[-1, 1])
        leading, trailing = (
            min(max(0, gap), _MARGIN_SAMPLES) for gap in (start - min_start, max_end - end)
        )
        # The range is asymmetric because isolated words are slower than continuous speech.
        speed = math.exp(rng.uniform(-0.22, 0.2))
        excerpt = Excerpt(clip, start, end, leading, trailing, speed)
        phone_indices = [self._phone_indices[phone.name] for phone in phones]
        return excerpt, np.column_stack((phone_indices, ((bounds - start) / speed).astype(int)))


def compute_contexts(phones: list[list[int]], hop_count: int) -> NDArray[np.int64]:
    """Convert rows of (phone index, start, end) to targets with shape (hops, CONTEXT_SIZE).

    A pause resets the left context, so a word's targets do not depend on the previous utterance.
    """
    # Each interval is (phone context, start sample, length in samples).
    intervals = [([PAUSE_INDEX] * (LEFT_CONTEXT_SIZE + 2), -np.inf, 1.0)]
    left_context, previous_end = [PAUSE_INDEX] * LEFT_CONTEXT_SIZE, 0
    for index, (phone, start, end) in enumerate(phones):
        is_contiguous = index + 1 < len(phones) and phones[index + 1][1] - end < _MIN_PAUSE_SAMPLES
        next_phone = phones[index + 1][0] if is_contiguous else PAUSE_INDEX
        context = [*left_context, phone, next_phone]
        intervals.append((context, max(start, previous_end), max(end - start, 1)))
        left_context, previous_end = [*left_context[1:], phone], end
        if not is_contiguous:
            context = [*left_context, PAUSE_INDEX, PAUSE_INDEX]
            intervals.append((context, end, STATES_PER_PHONE * _PAUSE_STATE_SAMPLES))
            left_context = [PAUSE_INDEX] * LEFT_CONTEXT_SIZE
    phone_contexts, starts, lengths = (np.array(column) for column in zip(*intervals, strict=True))
    target_positions = np.arange(1, hop_count + 1) * HOP_SAMPLES - _LOOKAHEAD_SAMPLES
    interval_indices = np.maximum.accumulate(starts).searchsorted(target_positions, "right") - 1
    elapsed_fractions = (target_positions - starts[interval_indices]) / lengths[interval_indices]
    states = (elapsed_fractions * STATES_PER_PHONE).clip(0, STATES_PER_PHONE - 1).astype(int)
    contexts = np.column_stack((phone_contexts[interval_indices], states))
    is_pause = contexts[:, LEFT_CONTEXT_SIZE] == PAUSE_INDEX
    contexts[is_pause & (states == STATES_PER_PHONE - 1), :LEFT_CONTEXT_SIZE] = PAUSE_INDEX
    return contexts
