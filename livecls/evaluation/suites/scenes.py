"""Evaluation suite for acoustic scene models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation import acoustics
from livecls.datasets.corpus import Clip, Corpus, group_by_label, seconds_to_samples
from livecls.evaluation.conditions import (
    Annotation,
    NegativeSet,
    Suite,
    create_conditions,
    generate_isolated_segments,
    iterate_samples,
    shuffle_clips,
)
from livecls.labels import QUIET, SILENCE

_MAX_CLIP_DURATION_S, _MIN_POSITIVE_DURATION_S = 30, 15
# Long enough for the detected scene to return to quiet, so that each recording is a scene change.
_PAUSE_S = 12.0
_WINDOW_WARMUP_S = 5.0
_MAX_CLIPS_PER_LABEL, _ROOM_TONE_COUNT = 40, 20
# Stability test: duration of a recording, minimum duration of a looped clip, recordings per label.
_STABILITY_DURATION_S, _MIN_LOOP_DURATION_S, _MAX_STABILITY_RECORDINGS = 600, 20, 12


def create_suite(corpus: Corpus, labels: Sequence[str], rng: Generator) -> Suite:
    """Create the scene suite. Speech and music datasets supply the scenes of those names."""
    scene_clips = corpus.get_clips("scenes")
    for role in ("speech", "music"):
        role_clips = shuffle_clips(corpus.get_clips(role), rng)[:_MAX_CLIPS_PER_LABEL]
        scene_clips += [replace(clip, label=role) for clip in role_clips]
    clips_by_label = group_by_label(scene_clips)
    max_samples = seconds_to_samples(_MAX_CLIP_DURATION_S)
    clips = [
        replace(clip, pcm=clip.pcm[:max_samples])
        for label in labels
        for clip in clips_by_label[label]
    ]
    positive_clips = [
        clip
        for label_clips in group_by_label(clips).values()
        for clip in _select_positive_clips(label_clips)
    ]
    room_tones = [acoustics.generate_room_tone(max_samples, rng) for _ in range(_ROOM_TONE_COUNT)]

    def generate_labeled_audio() -> Iterator[tuple[str, Samples]]:
        yield from ((clip.label, clip.get_samples()) for clip in clips)
        yield from ((QUIET, room_tone) for room_tone in room_tones if QUIET in labels)

    return Suite(
        clips=generate_labeled_audio(),
        positives={
            name: generate_isolated_segments(
                positive_clips, _annotate_clip, condition, rng, pause_s=_PAUSE_S
            )
            for name, condition in create_conditions(corpus, rng).items()
            if name in ("clean", "headset")
        },
        negatives={
            label: NegativeSet(
                iterate_samples(clips_by_label[label]) if clips_by_label[label] else room_tones,
                label,
            )
            for label in dict.fromkeys([*labels, *clips_by_label])
            if clips_by_label[label] or label in (QUIET, SILENCE)
        },
        distractors={},
        scene_recordings={
            label: _generate_stability_recordings(clips_by_label[label], rng)
            for label in labels
            if clips_by_label[label] and corpus.duration_s >= 3 * _STABILITY_DURATION_S
        },
    )


def _generate_stability_recordings(clips: list[Clip], rng: Generator) -> Iterator[Samples]:
    """Yield recordings of `_STABILITY_DURATION_S`, each made by looping one long clip.

    Speech, music and labels with only short clips yield one recording of concatenated clips.
    """
    min_samples = seconds_to_samples(_MIN_LOOP_DURATION_S)
    long_clips = [clip for clip in clips if len(clip.pcm) >= min_samples]
    sample_count = seconds_to_samples(_STABILITY_DURATION_S)
    if long_clips and clips[0].label not in ("speech", "music"):
        for clip in shuffle_clips(long_clips, rng)[:_MAX_STABILITY_RECORDINGS]:
            yield np.resize(clip.get_samples(0, sample_count), sample_count)
    else:
        audio = np.concatenate([clip.get_samples(0, sample_count) for clip in clips])
        yield np.resize(audio, sample_count)


def _select_positive_clips(clips: list[Clip]) -> list[Clip]:
    """Return the clips long enough for scene detection, or looped short clips if there are none."""
    min_samples = seconds_to_samples(_MIN_POSITIVE_DURATION_S)
    long_clips = [clip for clip in clips if len(clip.pcm) >= min_samples]
    return long_clips[:_MAX_CLIPS_PER_LABEL] or [
        replace(clip, pcm=np.resize(clip.pcm, min_samples)) for clip in clips[:_MAX_CLIPS_PER_LABEL]
    ]


def _annotate_clip(clip: Clip) -> Annotation:
    duration_s = len(clip.pcm) / RATE_HZ
    return Annotation(clip.label, 0, duration_s, (_WINDOW_WARMUP_S, duration_s))
