"""Evaluation suite for keyword models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import NO_SAMPLES, RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.datasets.annotations import TARGET_DELAY_RANGE_S
from livecls.datasets.corpus import Clip, ClipSampler, Corpus, seconds_to_samples
from livecls.evaluation.channel_effects import apply_gain_control, drop_packets
from livecls.evaluation.conditions import (
    MAIN_CONDITIONS,
    Annotation,
    Condition,
    NegativeSet,
    Suite,
    TrialSegment,
    create_additive_condition,
    create_conditions,
    create_mixing_sampler,
    generate_isolated_segments,
    generate_noise_floor,
    iterate_samples,
    shuffle_clips,
)
from livecls.labels import SILENCE, UNKNOWN

_PAUSE_S = 1.1
_SPARSE_PAUSE_S = 4.0  # Longer than a detector's history, so no earlier keyword can help it.
_PAIR_GAP_S, _WORD_MARGIN_S = 0.15, 0.03
_REPEAT_INTERVAL_S = 1.0
_WORD_RMS = 0.05
_INTERFERENCE_SNR_DB = 10


def create_suite(corpus: Corpus, labels: Sequence[str], rng: Generator) -> Suite:
    """Create the keyword suite. Words that are not in `labels` are relabeled as unknown."""
    clips = [
        clip if clip.label in labels else replace(clip, label=UNKNOWN)
        for clip in corpus.get_clips("words")
    ]
    keyword_clips = [clip for clip in clips if clip.label != UNKNOWN]
    unknown_clips = [clip for clip in clips if clip.label == UNKNOWN]
    conditions = create_keyword_conditions(corpus, rng)

    def generate_segments(
        words: Sequence[Clip], condition: str, pause_s: float = _PAUSE_S
    ) -> Iterator[TrialSegment]:
        return generate_isolated_segments(
            words, _annotate_clip, conditions[condition], rng, pause_s=pause_s
        )

    isolated_positives = {
        name: generate_segments(clips if name in MAIN_CONDITIONS else keyword_clips, name)
        for name in conditions
    }
    distractor_clips = {
        config.name: [
            replace(clip, label=UNKNOWN)
            for clip in words
            if config.role == "other_words" or clip.label not in labels
        ]
        for config, words in corpus.get_datasets("words", "other_words")
    }
    # A dataset assigned entirely to this split has other speakers and recording conditions.
    external_words = [
        clip
        for config, _ in corpus.get_datasets("other_words")
        if config.split
        for clip in distractor_clips[config.name]
    ]
    speech_sampler, sparse_positives = create_mixing_sampler(corpus, "speech"), {}
    if speech_sampler:
        sparse_positives["sparse over speech"] = generate_segments(
            keyword_clips[::3], "speech at 10 dB SNR", _SPARSE_PAUSE_S
        )
    return Suite(
        clips=_generate_labeled_audio(
            keyword_clips + external_words if external_words else clips,
            ClipSampler.from_corpus(corpus, "noise"),
            rng,
        ),
        positives={
            **isolated_positives,
            "in pairs": _generate_pair_segments(shuffle_clips(keyword_clips, rng), rng),
            "said twice": _generate_repeat_segments(shuffle_clips(keyword_clips, rng)[::2], rng),
            "after talk": _generate_post_speech_segments(keyword_clips, speech_sampler, rng),
            **sparse_positives,
        },
        negatives={
            f"{config.role}: {config.name}": NegativeSet(iterate_samples(recordings))
            for config, recordings in corpus.get_datasets("speech", "music", "sounds")
        },
        distractors={
            name: generate_segments(words, "clean")
            for name, words in distractor_clips.items()
            if words
        },
        calibration_distractors=(
            {"over talk": generate_segments(unknown_clips, "over talk")} if speech_sampler else {}
        ),
        standard_unknown_clips=unknown_clips if external_words else (),
    )


def create_keyword_conditions(corpus: Corpus, rng: Generator) -> dict[str, Condition]:
    """Return the conditions of every task, then those for keywords that `corpus` has audio for."""
    conditions = create_conditions(corpus, rng)
    if speech_sampler := create_mixing_sampler(corpus, "speech"):
        conditions["speech at 10 dB SNR"] = _create_continuous_speech_condition(speech_sampler, rng)
    if music_sampler := create_mixing_sampler(corpus, "music"):
        conditions["music at 10 dB SNR"] = create_additive_condition(
            music_sampler, _INTERFERENCE_SNR_DB, rng
        )
    conditions["packet loss"] = lambda audio, _: drop_packets(audio, rng)
    conditions["gain control"] = apply_gain_control
    return conditions


def _create_continuous_speech_condition(sampler: ClipSampler, rng: Generator) -> Condition:
    """Return a condition that adds whole sentences, which continue from one segment to the next.

    Each keyword is scaled to `_WORD_RMS`, and each sentence to `_INTERFERENCE_SNR_DB` below it.
    """
    speech_rms = _WORD_RMS * acoustics.convert_db_to_gain(-_INTERFERENCE_SNR_DB)
    buffer = NO_SAMPLES

    def add_speech(audio: Samples, signal_rms: float) -> Samples:
        nonlocal buffer
        while len(buffer) < len(audio):
            clip = sampler.sample_clip(rng)
            clip_rms = acoustics.compute_rms(clip.get_samples(*clip.active_span))
            buffer = np.append(buffer, clip.get_samples() * np.float32(speech_rms / clip_rms))
        speech, buffer = buffer[: len(audio)], buffer[len(audio) :]
        return audio * np.float32(_WORD_RMS / signal_rms) + speech

    return add_speech


def _annotate_clip(clip: Clip) -> Annotation:
    start_s, end_s = clip.start / RATE_HZ, clip.end / RATE_HZ
    min_delay_s, max_delay_s = TARGET_DELAY_RANGE_S
    return Annotation(clip.label, start_s, end_s, (end_s + min_delay_s, end_s + max_delay_s))


def _generate_labeled_audio(
    words: list[Clip], noise_sampler: ClipSampler, rng: Generator
) -> Iterator[tuple[str, Samples]]:
    """Yield `words`, then one noise excerpt labeled as silence for every ten words."""
    yield from ((clip.label, clip.get_samples()) for clip in words)
    for _ in range(len(words) // 10 if noise_sampler else 0):
        noise = acoustics.sample_excerpt(noise_sampler.sample_clip(rng), RATE_HZ, rng)
        yield SILENCE, noise * np.float32(rng.random())


def _generate_post_speech_segments(
    clips: Sequence[Clip], speech_sampler: ClipSampler, rng: Generator
) -> Iterator[TrialSegment]:
    """Yield segments in which a keyword starts about one second after the end of a sentence."""
    for clip in clips if speech_sampler else ():
        sentence = speech_sampler.sample_clip(rng).get_samples(-4 * RATE_HZ)
        gap = generate_noise_floor(seconds_to_samples(0.4), rng)
        pause = generate_noise_floor(seconds_to_samples(_PAUSE_S), rng)
        audio = np.concatenate((sentence, gap, clip.get_samples(), pause))
        offset = len(sentence) + len(gap)
        start_s, end_s = (offset + clip.start) / RATE_HZ, (offset + clip.end) / RATE_HZ
        yield TrialSegment(audio, [Annotation(clip.label, start_s, end_s)])


def _generate_pair_segments(clips: Sequence[Clip], rng: Generator) -> Iterator[TrialSegment]:
    """Yield segments with two different keywords, `_PAIR_GAP_S` apart."""
    for first, second in zip(clips[::2], clips[1::2], strict=False):
        if first.label != second.label:
            yield _concatenate_words((first, second), seconds_to_samples(_PAIR_GAP_S), rng)


def _generate_repeat_segments(clips: Sequence[Clip], rng: Generator) -> Iterator[TrialSegment]:
    """Yield segments with one keyword twice, with onsets at least `_REPEAT_INTERVAL_S` apart."""
    for clip in clips:
        gap_samples = max(
            seconds_to_samples(_PAIR_GAP_S),
            seconds_to_samples(_REPEAT_INTERVAL_S) - (clip.end - clip.start),
        )
        yield _concatenate_words((clip, clip), gap_samples, rng)


def _concatenate_words(clips: Sequence[Clip], gap_samples: int, rng: Generator) -> TrialSegment:
    """Mix the word of each clip into a noise floor, `gap_samples` apart and at equal RMS."""
    margin_samples = seconds_to_samples(_WORD_MARGIN_S)
    word_samples = sum(clip.end - clip.start for clip in clips)
    audio = generate_noise_floor(word_samples + gap_samples + seconds_to_samples(1.85), rng)
    annotations, start = [], seconds_to_samples(0.5)
    for clip in clips:
        excerpt_start, end = max(0, clip.start - margin_samples), start + clip.end - clip.start
        excerpt = clip.get_samples(excerpt_start, clip.end + margin_samples)
        gain = _WORD_RMS / acoustics.compute_rms(clip.get_samples(clip.start, clip.end))
        audio[start - (clip.start - excerpt_start) :][: len(excerpt)] += excerpt * gain
        annotations.append(Annotation(clip.label, start / RATE_HZ, end / RATE_HZ))
        start = end + gap_samples
    return TrialSegment(audio, annotations)
