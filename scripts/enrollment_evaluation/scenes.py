"""Recognition of four scenes, enrolled from their first 30 s, on later 10 s segments."""

from dataclasses import replace
from statistics import mean

import numpy as np
from enrollment_evaluation.experiment import Experiment
from scipy import signal

from livecls.audio.samples import RATE_HZ
from livecls.datasets.corpus import Clip
from livecls.labels import is_background

DRAW_COUNT, SCENE_COUNT = 40, 4
ENROLLMENT_SAMPLES, SEGMENT_SAMPLES = 30 * RATE_HZ, 10 * RATE_HZ
MAX_SEGMENTS = 6
# Many recordings are loops. A 1 s excerpt whose normalized cross-correlation with the enrollment
# audio exceeds this is a duplicate of it.
DUPLICATE_CORRELATION = 0.5


def extract_test_segments(clip: Clip) -> list[Clip]:
    """Return the segments of `clip` that follow its enrollment audio and do not duplicate it."""
    reference = np.diff(clip.get_samples(0, ENROLLMENT_SAMPLES))
    norms = np.sqrt(signal.fftconvolve(reference**2, np.ones(RATE_HZ), "valid").clip(1e-9))

    def is_duplicate(start: int) -> bool:
        excerpt = np.diff(clip.get_samples(start, start + RATE_HZ + 1))
        products = signal.correlate(reference, excerpt / (np.linalg.norm(excerpt) + 1e-9), "valid")
        return bool((products / norms).max() > DUPLICATE_CORRELATION)

    starts = range(ENROLLMENT_SAMPLES, len(clip.pcm) - SEGMENT_SAMPLES + 1, SEGMENT_SAMPLES)
    return [
        replace(clip, pcm=clip.pcm[start : start + SEGMENT_SAMPLES])
        for start in starts[:MAX_SEGMENTS]
        if not any(is_duplicate(start + offset_s * RATE_HZ) for offset_s in (0, 4, 8))
    ]


def run_experiment(experiment: Experiment) -> None:
    """Record accuracy and the rejection rate of unenrolled scenes. Each recording is a scene."""
    clips = experiment.load_corpus("asnet-scenes", "scenes").get_clips("scenes")
    scenes = [
        (clip, segments)
        for clip in (replace(clip, label=str(index)) for index, clip in enumerate(clips))
        if len(clip.pcm) > ENROLLMENT_SAMPLES and (segments := extract_test_segments(clip))
    ]
    experiment.record_metric("recording count", len(scenes))
    for _ in range(DRAW_COUNT):
        shuffled = [scenes[index] for index in experiment.rng.permutation(len(scenes))]
        enrolled_scenes, unenrolled_scenes = shuffled[:SCENE_COUNT], shuffled[SCENE_COUNT:]
        enrollment_clips = {
            clip.label: [replace(clip, pcm=clip.pcm[:ENROLLMENT_SAMPLES])]
            for clip, _ in enrolled_scenes
        }
        model = experiment.enroll_model(enrollment_clips, "scenes")
        experiment.measure_accuracy(
            model,
            [segments[experiment.rng.integers(len(segments))] for _, segments in enrolled_scenes],
        )
        predicted_labels = [
            model.classify(segments[0].pcm, rate_hz=RATE_HZ).top[0].label
            for _, segments in unenrolled_scenes[:6]
        ]
        rejected_fraction = mean(map(is_background, predicted_labels))
        experiment.record_metric("unenrolled scenes rejected, %", 100 * rejected_fraction)
        experiment.record_estimated_rate(model)
    experiment.measure_cpu_time(model, clips)
