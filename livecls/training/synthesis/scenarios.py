"""Streams of sparse words over a continuous background, for fitting the keyword verifier.

Each scenario keeps one room and one background, so that no boundary marks where a word starts.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.datasets.corpus import Clip, ClipSampler, Corpus, seconds_to_samples
from livecls.datasets.specification import Role
from livecls.evaluation.channel_effects import apply_gain_control
from livecls.evaluation.conditions import Annotation, TrialSegment
from livecls.labels import UNKNOWN

_WORD_RMS, _WORD_MARGIN_SAMPLES, _MAX_WORD_COUNT = 0.05, RATE_HZ // 10, 4
_LEAD_IN_RANGE_S, _PAUSE_RANGE_S, _PAIR_GAP_RANGE_S, _TAIL_S = (
    (1.0, 4.0),
    (0.8, 3.5),
    (0.1, 0.36),
    1.0,
)
_PAIR_PROBABILITY, _SENTENCE_PROBABILITY, _SENTENCE_S = 0.4, 0.3, 3
_REVERBERATION_PROBABILITY, _GAIN_CONTROL_PROBABILITY = 0.5, 0.1
# Each role's probability, and the range of its level relative to the words, in dB.
_BACKGROUNDS: dict[Role, tuple[float, tuple[int, int]]] = {
    "noise": (0.6, (-24, -6)),
    "speech": (0.38, (-20, -7)),
    "music": (0.15, (-20, -6)),
}
_NOISE_FLOOR_RANGE_DB = (-60, -25)


def generate_scenarios(
    corpus: Corpus, keywords: Collection[str], word_count: int, rng: Generator
) -> Iterator[TrialSegment]:
    """Yield scenarios with about `word_count` words, of which three in five are `keywords`."""
    words = corpus.get_clips("words", "other_words")
    sampler = ClipSampler(
        [
            (3, [clip for clip in words if clip.label in keywords]),
            (2, [clip for clip in words if clip.label not in keywords]),
        ]
    )
    samplers = {role: ClipSampler.from_corpus(corpus, role) for role in (*_BACKGROUNDS, "rooms")}
    while word_count > 0:
        clips = [sampler.sample_clip(rng) for _ in range(rng.integers(_MAX_WORD_COUNT) + 1)]
        word_count -= len(clips)
        audio, annotations = _arrange_words(clips, keywords, samplers["speech"], rng)
        if samplers["rooms"] and rng.random() < _REVERBERATION_PROBABILITY:
            audio = acoustics.add_reverberation(audio, samplers["rooms"].sample_clip(rng))
        for role, (probability, range_db) in _BACKGROUNDS.items():
            if rng.random() < probability:
                rms = _WORD_RMS * acoustics.sample_gain(*range_db, rng)
                audio = acoustics.add_noise(audio, samplers[role], rms, rng)
        floor_rms = _WORD_RMS * acoustics.sample_gain(*_NOISE_FLOOR_RANGE_DB, rng)
        audio = acoustics.add_noise(audio, ClipSampler([]), floor_rms, rng)
        if rng.random() < _GAIN_CONTROL_PROBABILITY:
            audio = apply_gain_control(audio, _WORD_RMS)
        yield TrialSegment(audio, annotations)


def _arrange_words(
    clips: Sequence[Clip], keywords: Collection[str], speech_sampler: ClipSampler, rng: Generator
) -> tuple[Samples, list[Annotation]]:
    """Return the dry foreground, which may start with a sentence, and its words' annotations."""
    excerpts: list[tuple[int, Samples]] = []  # Each with its offset.
    annotations: list[Annotation] = []
    end, pause_range_s = 0, _LEAD_IN_RANGE_S
    if rng.random() < _SENTENCE_PROBABILITY:
        clip = speech_sampler.sample_clip(rng)
        sentence = clip.get_samples(*clip.active_span)[-_SENTENCE_S * RATE_HZ :]
        excerpts.append((0, sentence * np.float32(_WORD_RMS / acoustics.compute_rms(sentence))))
        end, pause_range_s = len(sentence), (0.6, 1.6)
    for clip in clips:
        label = clip.label if clip.label in keywords else UNKNOWN
        is_pair = annotations and UNKNOWN not in (label, annotations[-1].label)
        if is_pair and label != annotations[-1].label and rng.random() < _PAIR_PROBABILITY:
            pause_range_s = _PAIR_GAP_RANGE_S
        start = end + seconds_to_samples(rng.uniform(*pause_range_s))
        end, pause_range_s = start + clip.end - clip.start, _PAUSE_RANGE_S
        margin = min(clip.start, _WORD_MARGIN_SAMPLES)
        word = clip.get_samples(clip.start - margin, clip.end + _WORD_MARGIN_SAMPLES)
        rms = acoustics.compute_rms(clip.get_samples(clip.start, clip.end))
        gain = np.float32(_WORD_RMS / rms * acoustics.sample_gain(-3, 3, rng))
        excerpts.append((start - margin, acoustics.apply_fades(word * gain)))
        annotations.append(Annotation(label, start / RATE_HZ, end / RATE_HZ))
    audio = np.zeros(end + seconds_to_samples(_TAIL_S), np.float32)
    for offset, excerpt in excerpts:
        audio[offset : offset + len(excerpt)] += excerpt
    return audio, annotations
