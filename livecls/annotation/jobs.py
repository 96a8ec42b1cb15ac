"""Dividing the analysis of recordings into jobs for worker processes."""

from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from livecls.annotation.score_cache import SEGMENT_S, get_segment_path
from livecls.audio.decode import Decoder
from livecls.errors import AudioError, SettingsError

_MIN_SEGMENTS_PER_JOB = 2  # Fewer would not repay the start of a process.
_MAX_SEGMENT_COUNT = 10**5  # A damaged header may declare any duration.


class Job(NamedTuple):
    """The analysis of a recording or, with a `segment_range`, only the scores of those segments."""

    path: Path
    size: int  # In bytes.
    start_time: datetime  # Clips are named after this time plus their position.
    cache_directory: Path
    segment_range: range | None = None

    def get_score_directory(self, model_index: int) -> Path:
        return self.cache_directory / str(model_index)


def plan_jobs(analyses: Sequence[Job], worker_count: int) -> list[Job]:
    """Order `analyses` by descending size, which keeps every worker busy until near the end.

    A recording that exceeds one worker's share is followed by jobs that score its later segments.
    """
    total_size, jobs = sum(job.size for job in analyses) or 1, []
    for job in sorted(analyses, key=lambda job: -job.size):
        jobs.append(job)
        if (job_count := round(worker_count * job.size / total_size)) > 1:
            jobs += _plan_scoring_jobs(job, job_count)
    return jobs


def _plan_scoring_jobs(analysis: Job, job_count: int) -> list[Job]:
    """Divide the missing segments into up to `job_count` ranges. The analysis scores the first."""
    segment_count = 0
    with suppress(AudioError, SettingsError), closing(Decoder(analysis.path)) as decoder:
        segment_count = min(int(decoder.get_duration() / SEGMENT_S), _MAX_SEGMENT_COUNT)
    directory = analysis.get_score_directory(0)
    indices = [i for i in range(segment_count) if not get_segment_path(directory, i).exists()]
    job_count = min(job_count, len(indices) // _MIN_SEGMENTS_PER_JOB)
    starts = [indices[len(indices) * part // job_count] for part in range(1, job_count)]
    return [
        analysis._replace(segment_range=range(*bounds))
        for bounds in pairwise([*starts, segment_count])
    ]
