"""Evaluation suite for sound event models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ
from livecls.augmentation import acoustics
from livecls.datasets.annotations import ACTIVITY_THRESHOLD_DB, FRAME_S, compute_frame_rms
from livecls.datasets.corpus import Clip, Corpus
from livecls.evaluation.conditions import (
    Annotation,
    NegativeSet,
    Suite,
    TrialSegment,
    create_conditions,
    generate_isolated_segments,
    iterate_samples,
)
from livecls.labels import UNKNOWN

# Exceeds the model window plus the detector's release time, so each sound starts a new event.
_PAUSE_S = 5.0
_CALIBRATION_SPAN_AFTER_PEAK_S = (0.5, 1.0)
_MAX_ROOM_TONE_COUNT, _ROOM_TONE_DURATION_S = 60, 30
# Discrete events that are typical monitoring targets, as opposed to stationary ambient sounds.
_DISCRETE_EVENT_LABELS = frozenset(
    """car_horn cat clapping clock_alarm coughing crying_baby dog door_wood_knock glass_breaking
    laughing siren sneezing snoring""".split()
)


def create_suite(corpus: Corpus, labels: Sequence[str], rng: Generator) -> Suite:
    """Create the sound suite. Sounds that are not in `labels` become distractors."""
    sound_clips = corpus.get_clips("sounds")
    clips = [clip for clip in sound_clips if clip.label in labels]
    distractor_clips = [
        replace(clip, label=UNKNOWN) for clip in sound_clips if clip.label not in labels
    ]
    negatives = {
        f"{config.role}: {config.name}": NegativeSet(iterate_samples(recordings), config.role)
        for config, recordings in corpus.get_datasets("speech", "music")
    }
    if noise_clips := corpus.get_clips("noise"):
        negatives["noise: busy places"] = NegativeSet(iterate_samples(noise_clips), "speech")
    negatives["quiet: faint room tone"] = NegativeSet(
        acoustics.generate_room_tone(_ROOM_TONE_DURATION_S * RATE_HZ, rng)
        for _ in range(min(_MAX_ROOM_TONE_COUNT, len(clips)))
    )
    conditions = create_conditions(corpus, rng)

    def generate_segments(sounds: list[Clip], condition: str) -> Iterator[TrialSegment]:
        return generate_isolated_segments(
            sounds, _annotate_clip, conditions[condition], rng, pause_s=_PAUSE_S
        )

    positives: dict[str, Iterable[TrialSegment]] = {
        name: generate_segments(clips, name) for name in conditions
    }
    event_labels = _DISCRETE_EVENT_LABELS.intersection(labels)
    for config, dataset_clips in corpus.get_datasets("sounds", "events"):
        if event_clips := [clip for clip in dataset_clips if clip.label in event_labels]:
            positives[f"events: {config.name}"] = generate_segments(event_clips, "noise alone")
    return Suite(
        clips=((clip.label, clip.get_samples()) for clip in clips),
        positives=positives,
        negatives=negatives,
        distractors=(
            {"other sounds": generate_segments(distractor_clips, "clean")}
            if distractor_clips
            else {}
        ),
    )


def _annotate_clip(clip: Clip) -> Annotation:
    """Annotate the span from the first to the last frame above `ACTIVITY_THRESHOLD_DB`."""
    frame_rms = compute_frame_rms(clip.get_samples())
    threshold = frame_rms.max() * acoustics.convert_db_to_gain(ACTIVITY_THRESHOLD_DB)
    active_times_s = np.flatnonzero(frame_rms >= threshold) * FRAME_S
    start_s, end_s = float(active_times_s[0]), float(active_times_s[-1] + FRAME_S)
    peak_s = float(frame_rms.argmax() * FRAME_S)
    min_delay_s, max_delay_s = _CALIBRATION_SPAN_AFTER_PEAK_S
    return Annotation(clip.label, start_s, end_s, (peak_s + min_delay_s, peak_s + max_delay_s))
