"""Evaluation of a model on one split, by the methods in docs/results.md."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import asdict

from livecls.audio.samples import Samples
from livecls.datasets.corpus import Clip, Corpus
from livecls.detection.thresholds import Thresholds
from livecls.errors import SettingsError
from livecls.evaluation.conditions import MAIN_CONDITIONS, Suite, TrialSegment
from livecls.evaluation.noise_trials import run_no_signal_trials
from livecls.evaluation.scoring import (
    ClipRanking,
    Trial,
    compute_clip_results,
    get_labeled_clips,
    rank_clips,
)
from livecls.evaluation.suites.registry import (
    EVALUATION_TASKS,
    create_model_suite,
    subsample_for_streaming,
)
from livecls.labels import UNKNOWN
from livecls.model_format.card import (
    SENSITIVITIES,
    ClipResults,
    ConfidenceBin,
    EvaluationResults,
    OperatingPoint,
    Proportion,
    SceneStability,
)
from livecls.progress import track_progress
from livecls.runtime.model import Model

_CONFIDENCE_BIN_EDGES = (0.0, 0.7, 0.85, 0.95, 1.0)
_MAX_CALIBRATION_RANK = 3


def evaluate_model(model: Model, corpus: Corpus) -> EvaluationResults:
    """Measure clip accuracy, streaming recall, false positives and calibration on `corpus`."""
    suite = create_validated_suite(model, corpus)
    rankings = list(rank_clips(model, suite.clips))
    positive_trials = {
        name: Trial(
            model, suite.positives[name], allowed_label="speech" if name == "over talk" else None
        )
        for name in track_progress(list(suite.positives), "Streams")
    }
    main_trials = {
        name: trial for name, trial in positive_trials.items() if name in MAIN_CONDITIONS
    }
    negative_trials = {
        name: Trial(model, map(TrialSegment, recordings), allowed_label=allowed_label)
        for name, (recordings, allowed_label) in track_progress(
            list(suite.negatives.items()), "False positives"
        )
    }
    distractor_trials = {
        name: Trial(model, segments) for name, segments in suite.distractors.items()
    }
    calibration_trials = {name: [trial] for name, trial in main_trials.items()} | {
        name: [positive_trials[name], Trial(model, segments)]
        for name, segments in suite.calibration_distractors.items()
    }
    no_signal_trials = {}
    if EVALUATION_TASKS[model.card.task].requires_rejection:
        streamed_duration_s = subsample_for_streaming(corpus, model.card).duration_s
        no_signal_trials = run_no_signal_trials(model, streamed_duration_s)
    return EvaluationResults(
        **asdict(compute_clip_results(rankings, model.labels)),
        standard_clips=_evaluate_standard_clips(model, rankings, suite.standard_unknown_clips),
        catches={
            name: trial.score_detections()
            for name, trial in positive_trials.items()
            if trial.segments
        },
        alarms={name: trial.count_false_positives() for name, trial in negative_trials.items()},
        distractors=_count_events_per_segment(distractor_trials),
        nothing=_count_events_per_segment(no_signal_trials),
        places={
            label: _measure_scene_stability(model, recordings)
            for label, recordings in suite.scene_recordings.items()
        },
        steps=[
            OperatingPoint(
                {name: trial.score_detections(thresholds) for name, trial in main_trials.items()},
                {
                    name: trial.count_false_positives(thresholds)
                    for name, trial in negative_trials.items()
                },
            )
            for thresholds in track_progress(list(map(Thresholds, SENSITIVITIES)), "Sensitivities")
        ],
        calibration=[
            confidence_bin
            for name, trials in calibration_trials.items()
            for confidence_bin in compute_confidence_bins(name, trials)
        ],
    )


def create_validated_suite(model: Model, corpus: Corpus) -> Suite:
    """Create the model's suite. Raise AudioError if no clip in `corpus` has one of its labels."""
    if model.card.primary_head.is_multi_label:
        raise SettingsError(
            f"The streaming metrics require a softmax head, and {model.name} has a sigmoid head. "
            "Use --clips-only."
        )
    get_labeled_clips(model, corpus)
    return create_model_suite(model.card, corpus)


def _evaluate_standard_clips(
    model: Model, rankings: Sequence[ClipRanking], unknown_clips: Sequence[Clip]
) -> ClipResults | None:
    """Return the metrics of `rankings` with `unknown_clips` as the unknown class, if any."""
    if not unknown_clips:
        return None
    other_rankings = [ranking for ranking in rankings if ranking.true_label != UNKNOWN]
    unknown_rankings = rank_clips(model, ((UNKNOWN, clip.get_samples()) for clip in unknown_clips))
    return compute_clip_results([*other_rankings, *unknown_rankings], model.labels)


def _count_events_per_segment(trials: dict[str, Trial]) -> dict[str, Proportion]:
    return {
        name: Proportion(len(trial.get_events()), len(trial.segments))
        for name, trial in trials.items()
    }


def _measure_scene_stability(model: Model, recordings: Iterable[Samples]) -> SceneStability:
    """Count scene changes: every event of a recording after its first, which sets the scene."""
    event_counts = [len(Trial(model, [TrialSegment(audio)]).get_events()) for audio in recordings]
    stable_count = sum(1 <= count <= 2 for count in event_counts)
    change_count = sum(max(0, count - 1) for count in event_counts)
    return SceneStability(len(event_counts), stable_count, change_count)


def compute_confidence_bins(condition: str, trials: Sequence[Trial]) -> Iterator[ConfidenceBin]:
    """Yield the mean top-k confidence and top-k accuracy of each non-empty confidence bin."""
    windows = [trial.get_calibration_windows() for trial in trials]
    probabilities = np.concatenate([trial_probabilities for trial_probabilities, _ in windows])
    targets = np.concatenate([trial_targets for _, trial_targets in windows])
    order = np.argsort(-probabilities, axis=1)
    confidences = np.take_along_axis(probabilities, order, axis=1).cumsum(axis=1).clip(max=1)
    is_in_top_k = (order == targets[:, None]).cumsum(axis=1)
    for rank_index in range(min(_MAX_CALIBRATION_RANK, order.shape[1])):
        confidence, is_correct = confidences[:, rank_index], is_in_top_k[:, rank_index]
        for low, high in pairwise(_CONFIDENCE_BIN_EDGES):
            mask = (low < confidence) & (confidence <= high)
            if mask.any():
                means = (
                    round(float(column[mask].mean()), 4) for column in (confidence, is_correct)
                )
                yield ConfidenceBin(condition, rank_index + 1, low, high, int(mask.sum()), *means)
