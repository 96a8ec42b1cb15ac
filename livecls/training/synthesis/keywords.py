"""Plans of keyword streams, with command targets for each hop and phoneme targets for CTC.

A command is a keyword that is isolated or directly follows another command. Its target is delayed
past its end, until the following pause shows that it was not part of a sentence.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.augmentation.simulator import AugmentationConfig
from livecls.augmentation.tracks import Excerpt, Track
from livecls.datasets.annotations import TARGET_DELAY_RANGE_S
from livecls.datasets.corpus import Corpus, compute_total_duration_s, sample_weighted_index
from livecls.labels import SILENCE, UNKNOWN
from livecls.phrases.lexicon import PHONEME_LABELS
from livecls.training.recipe import Recipe
from livecls.training.synthesis.excerpts import Item, ItemSampler

AUGMENTATION = AugmentationConfig()
LIGHT_AUGMENTATION = AugmentationConfig(
    reverberation=0.15,
    background_reverberation=0,
    noise_floor=0.3,
    noise_floor_range_db=(-55, -15),
    equalization=0.5,
    gain_control=0,
    packet_loss=0,
    level_range_db=(-60, -14),
)
# The range after a word's end in which its label is accepted. It is wider than
# TARGET_DELAY_RANGE_S, where the label is required, because word ends are only estimates.
_ALLOWED_DELAY_RANGE_S = (-0.08, 0.72)
_UNKNOWN_ONSET_DELAY_S, _UNKNOWN_OFFSET_DELAY_S = 0.24, 0.36
_MAX_EMISSION_DELAY_S = 0.4  # From the end of an utterance to its last phoneme's CTC emission.
_PHONEME_INDICES = {label: index for index, label in enumerate(PHONEME_LABELS)}
_PAIR_PROBABILITY, _NO_BACKGROUND_PROBABILITY = 0.2, 0.2
_COMPETING_SPEECH_PROBABILITY, _COMPETING_SPEECH_RANGE_DB = 0.4, (-21, -6)
# The weight of each item type in streams of mostly sentences, of mostly words, and of sounds.
_ITEM_WEIGHTS = {
    ItemSampler.sample_sentence: (61, 4, 0),
    ItemSampler.sample_command: (17, 44, 8),
    ItemSampler.sample_unknown_word: (4, 24, 2),
    ItemSampler.sample_speech_fragment: (4, 9, 0),
    ItemSampler.sample_spliced_command: (0, 2.5, 0),
    ItemSampler.sample_command_in_sentence: (1, 2.5, 0),
    ItemSampler.sample_hard_negative: (12, 5, 8),
    ItemSampler.sample_sound: (1, 9, 60),
    ItemSampler.sample_music: (1, 2, 20),
    ItemSampler.sample_noise: (0, 1, 10),
}
_SOUND_STREAM_FRACTION, _EMPTY_STREAM_FRACTION = 0.06, 0.02
_SPEECH_DURATION_FOR_MAX_FRACTION_S = 10 * 3600


class _Annotation(NamedTuple):
    item: Item
    start_s: float
    end_s: float


class KeywordStreamGenerator:
    """Plans streams of commands and negatives, over noise, music and competing speech.

    With enough speech, `sentence_fraction` of the streams are mostly sentences. An example has:
    - `foreground` and `backgrounds`: a track, and a list of tracks.
    - `has_background_voices`: whether the backgrounds may contain speech or singing.
    - `target_mask`: (hops, classes), True for each class that counts as correct.
    - `phonemes`: indices into `PHONEME_LABELS`, padded with 0, and their `phoneme_count`.
    - `phoneme_mask`: (hops,), False where there may be speech that `phonemes` omits.
    """

    def __init__(
        self, corpus: Corpus, recipe: Recipe, *, rng: Generator, sentence_fraction: float = 0.48
    ) -> None:
        self._rng, self._items = rng, ItemSampler(corpus, recipe, rng)
        self._class_indices = {label: index for index, label in enumerate(recipe.classes)}
        self._use_augmentation = recipe.training.augment
        self._hop_count = recipe.training.stream_hops
        self._sample_count = self._hop_count * HOP_SAMPLES
        self._methods = list(_ITEM_WEIGHTS)
        self._cumulative_item_weights = np.cumsum(list(_ITEM_WEIGHTS.values()), 0, float).T.copy()
        speech_duration_s = compute_total_duration_s(corpus.get_clips("speech"))
        speech_scale = min(1, speech_duration_s / _SPEECH_DURATION_FOR_MAX_FRACTION_S)
        self._cumulative_stream_weights = np.array(
            (sentence_fraction * speech_scale, 1 - _SOUND_STREAM_FRACTION, 1)
        )

    def set_hard_negatives(self, hard_negatives: Sequence[tuple[str, Excerpt]]) -> None:
        """Replace the (role, excerpt) pairs from which hard negative items are sampled."""
        self._items.hard_negatives = hard_negatives

    def generate_example(self) -> dict[str, Any]:
        """Return a random stream's tracks and targets."""
        foreground, annotations = self._plan_foreground()
        backgrounds, has_background_voices = self._plan_backgrounds()
        return {
            "foreground": foreground,
            "backgrounds": backgrounds,
            "has_background_voices": np.bool_(has_background_voices),
            "target_mask": self._compute_target_mask(annotations, has_background_voices),
            **self._compute_phoneme_targets(annotations, has_background_voices),
        }

    def _plan_foreground(self) -> tuple[Track, list[_Annotation]]:
        rng, track = self._rng, Track(self._sample_count)
        annotations: list[_Annotation] = []
        if rng.random() < _EMPTY_STREAM_FRACTION:
            return track, annotations
        stream_type = sample_weighted_index(self._cumulative_stream_weights, rng)
        weights, end_s = self._cumulative_item_weights[stream_type], -rng.random()
        while end_s < self._sample_count / RATE_HZ - 1:
            if annotations and annotations[-1].item.command and rng.random() < _PAIR_PROBABILITY:
                item, pause_s = self._items.sample_command(), rng.uniform(0.1, 0.36)
            else:
                item = self._methods[sample_weighted_index(weights, rng)](self._items)
                pause_s = 0.42 + rng.exponential(1.2 if rng.random() < 0.15 else 0.3)
            gain_db = rng.uniform(-4, 4)
            onset = track.append(item.excerpts[0], (end_s + pause_s) * RATE_HZ, gain_db)
            for excerpt, gap_s in zip(item.excerpts[1:], item.gaps_s, strict=True):
                track.append(excerpt, track.active_end + gap_s * RATE_HZ, gain_db)
            end_s = track.active_end / RATE_HZ
            annotations.append(_Annotation(item, onset / RATE_HZ, end_s))
        return track, annotations

    def _plan_backgrounds(self) -> tuple[list[Track], bool]:
        """Return the noise and speech tracks, and whether either may contain a voice."""
        rng, items, has_voices = self._rng, self._items, False
        noise, speech = Track(self._sample_count), Track(self._sample_count)
        if not self._use_augmentation or rng.random() < _NO_BACKGROUND_PROBABILITY:
            return [noise, speech], False
        if (
            has_speech := bool(items.speech_sampler)
            and rng.random() < _COMPETING_SPEECH_PROBABILITY
        ):
            speech.fill(items.speech_sampler, rng.uniform(*_COMPETING_SPEECH_RANGE_DB), rng)
        if rng.random() < (0.5 if has_speech else 0.9):
            selector, sampler = rng.random(), items.noise_sampler
            if selector < 0.25 and items.music_sampler:
                sampler, has_voices = items.music_sampler, True
            elif selector > 0.86 and items.sound_sampler:
                sampler = items.sound_sampler
            noise.fill(sampler, -rng.triangular(0, 8, 30), rng)
        return [noise, speech], has_voices or has_speech

    def _compute_target_mask(
        self, annotations: list[_Annotation], has_background_voices: bool
    ) -> NDArray[np.bool_]:
        silence, unknown = self._class_indices[SILENCE], self._class_indices[UNKNOWN]
        mask = np.zeros((self._hop_count, len(self._class_indices)), bool)
        mask[:, silence], mask[:, unknown] = True, has_background_voices
        allowed_from_s, allowed_until_s = _ALLOWED_DELAY_RANGE_S
        required_from_s, required_until_s = TARGET_DELAY_RANGE_S
        for item, start_s, end_s in annotations:
            if item.is_speech or item.may_have_vocals:
                mask[_select_hops(start_s, end_s + allowed_until_s), unknown] = True
            if item.is_speech:
                hops = _select_hops(
                    start_s + _UNKNOWN_ONSET_DELAY_S, end_s + _UNKNOWN_OFFSET_DELAY_S
                )
                mask[hops, silence] = False
        commands = [
            (self._class_indices[item.command], end_s)
            for item, _, end_s in annotations
            if item.command
        ]
        for index, end_s in commands:
            mask[_select_hops(end_s + allowed_from_s, end_s + allowed_until_s), index] = True
        for index, end_s in commands:
            hops = _select_hops(end_s + required_from_s, end_s + required_until_s)
            mask[hops] = False
            mask[hops, index] = True
        return mask

    def _compute_phoneme_targets(
        self, annotations: list[_Annotation], has_background_voices: bool
    ) -> dict[str, Any]:
        mask = np.full(self._hop_count, not has_background_voices)
        indices: list[int] = []
        transcribed_hops, capacity = [], 2 * self._hop_count
        for item, start_s, end_s in annotations:
            phonemes, emission_end_s = item.phonemes.split(), end_s + _MAX_EMISSION_DELAY_S
            is_complete = emission_end_s * RATE_HZ < self._sample_count
            if phonemes and is_complete and len(indices) + len(phonemes) <= capacity:
                indices += map(_PHONEME_INDICES.__getitem__, phonemes)
                transcribed_hops.append(_select_hops(start_s + 0.04, emission_end_s))
            elif item.is_speech or item.may_have_vocals:
                mask[_select_hops(start_s, emission_end_s + 0.1)] = False
        for hops in transcribed_hops:
            mask[hops] = True
        padded = np.zeros(capacity, np.int64)
        padded[: len(indices)] = indices
        return {"phonemes": padded, "phoneme_count": np.int64(len(indices)), "phoneme_mask": mask}


def _select_hops(start_s: float, end_s: float) -> slice:
    """Return the hops whose last sample is in [start_s, end_s)."""
    start, end = (math.ceil(time_s * RATE_HZ / HOP_SAMPLES) - 1 for time_s in (start_s, end_s))
    return slice(max(start, 0), max(end, 0))
