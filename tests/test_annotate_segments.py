"""Stored scores let a long recording resume and use several workers, with the same events."""

import multiprocessing
import os
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import RATE_HZ, load_demo_audio, write_audio_file

from livecls.annotation import analysis, jobs, score_cache
from livecls.annotation.jobs import Job, plan_jobs
from livecls.annotation.messages import Completion, EventRow, Failure, Progress, Start
from livecls.annotation.pool import analyze_in_workers
from livecls.annotation.progress import ProgressTracker
from livecls.cli.annotate import create_analyzer
from livecls.inference.onnx_engine import OnnxEngine
from livecls.settings import read_settings

SEGMENT_S, SEGMENT_COUNT, WARM_UP_S = 20, 6, 3
DURATION_S = SEGMENT_S * SEGMENT_COUNT + 4


@pytest.fixture(autouse=True)
def _shorten_segments(monkeypatch):
    for module in analysis, jobs, score_cache:
        monkeypatch.setattr(module, "SEGMENT_S", SEGMENT_S)
    monkeypatch.setattr(score_cache, "_WARM_UP_S", WARM_UP_S)


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    samples = np.resize(load_demo_audio(), DURATION_S * RATE_HZ)
    return write_audio_file(tmp_path_factory.mktemp("audio") / "long.wav", samples)


@pytest.fixture
def job(recording_path, tmp_path):
    return Job(recording_path, 100, datetime.now(UTC), tmp_path / "scores")


@pytest.fixture
def analyzer():
    flags = {"model": ["coscov"], "compute": "cpu", "cooldown": ["yes=45"]}
    return create_analyzer(read_settings(None, flags)[0])


@pytest.fixture
def stepped_durations_s(monkeypatch):
    """The duration of the audio in each model step."""
    durations_s, create_stepper = [], OnnxEngine.create_stepper

    class CountingStepper:
        def __init__(self, engine):
            self._stepper = create_stepper(engine)
            self.reset = self._stepper.reset

        def __call__(self, audio):
            durations_s.append(len(audio) / RATE_HZ)
            return self._stepper(audio)

    monkeypatch.setattr(OnnxEngine, "create_stepper", lambda engine: CountingStepper(engine))
    return durations_s


def collect_events(analyzer, job):
    """Return the events since the last start, and the number of starts."""
    messages = list(analyzer.run_job(job))
    assert isinstance(messages[-1], Completion)
    start_indices = [index for index, item in enumerate(messages) if isinstance(item, Start)]
    events = [item for item in messages[start_indices[-1] :] if isinstance(item, EventRow)]
    assert len(events) > 10
    return events, len(start_indices)


def test_scoring_jobs_spare_the_analysis_their_segments(analyzer, job, stepped_durations_s):
    expected = collect_events(analyzer, job._replace(cache_directory=job.cache_directory / "x"))
    _, *scoring_jobs = plan_jobs([job], worker_count=8)
    assert [item.segment_range for item in scoring_jobs] == [range(2, 4), range(4, 6)]
    for scoring_job in scoring_jobs:
        stepped_durations_s.clear()
        list(analyzer.run_job(scoring_job))
        assert 2 * SEGMENT_S < sum(stepped_durations_s) < 3 * SEGMENT_S
    stepped_durations_s.clear()
    assert collect_events(analyzer, job) == expected
    assert sum(stepped_durations_s) < 3 * SEGMENT_S


def test_a_resumed_analysis_scores_only_missing_segments(analyzer, job, stepped_durations_s):
    expected = collect_events(analyzer, job)
    (job.get_score_directory(0) / "5.npy").unlink()
    (job.get_score_directory(0) / "1.npy").write_bytes(b"corrupt")
    stepped_durations_s.clear()
    assert plan_jobs([job], worker_count=8) == [job]
    assert collect_events(analyzer, job) == expected
    assert sum(stepped_durations_s) < 3 * SEGMENT_S


def test_scores_from_too_short_a_warm_up_are_rejected(analyzer, job, monkeypatch):
    expected, _ = collect_events(analyzer, job._replace(cache_directory=job.cache_directory / "x"))
    monkeypatch.setattr(score_cache, "_WARM_UP_S", 0)
    list(analyzer.run_job(job._replace(segment_range=range(2, 4))))
    assert collect_events(analyzer, job) == (expected, 2)


def test_recordings_are_not_split_if_each_worker_has_one(job):
    analyses = [job._replace(size=size) for size in (90, 110, 100)]
    assert [item.size for item in plan_jobs(analyses, worker_count=3)] == [110, 100, 90]


def test_progress_increases_and_reaches_1_only_at_the_end(job):
    fractions = []
    tracker = ProgressTracker([job], lambda fraction, *_: fractions.append(fraction))
    tracker.update_job(job, Progress(0, 0.25))
    tracker.update_job(job._replace(segment_range=range(3, 6)), Progress(0.5, 1))
    tracker.update_job(job, Progress(0, 0.75))
    tracker.update_job(job, Progress(0, 1.2))
    tracker.finish_analysis(job)
    assert fractions == sorted(set(fractions)) and fractions[-1] == 1


def test_a_crashed_worker_fails_only_its_job(job):
    pending_jobs = [job._replace(path=Path(name)) for name in ("a", "b")]
    # The factory is a standard function, so that the workers need not import this module.
    with closing(analyze_in_workers(pending_jobs, partial(os._exit, 7), 1)) as results:
        messages = {item.path.name: message for item, message in results}
    assert list(messages) == ["a", "b"] and not multiprocessing.active_children()
    assert all(
        isinstance(item, Failure) and "status 7" in item.message for item in messages.values()
    )
