"""Combining the progress of concurrent jobs into one fraction and a remaining time."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from livecls.annotation.jobs import Job
from livecls.annotation.messages import Progress

# The approximate share of the cost that stored scores save. Decoding and detection remain.
_SCORING_COST_SHARE = 0.8


class ProgressTracker:
    """Weights each of `analyses` by its file size, which is known without decoding."""

    def __init__(self, analyses: Sequence[Job], show: Callable[[float, float, str], None]) -> None:
        self._show, self._start_s = show, time.monotonic()
        # The extra byte gives an empty file a weight.
        self._weights = {job.path: job.size + 1 for job in analyses}
        self._total_weight, self._finished_weight = sum(self._weights.values()), 0
        self._finished_count = 0
        self._ranges: dict[Path, dict[range | None, Progress]] = {}  # By path and segment range.

    def update_job(self, job: Job, progress: Progress) -> None:
        self._ranges.setdefault(job.path, {})[job.segment_range] = progress
        self._show_progress()

    def finish_analysis(self, job: Job) -> None:
        self._ranges.pop(job.path, None)
        self._finished_weight += self._weights[job.path]
        self._finished_count += 1
        self._show_progress()

    def _show_progress(self) -> None:
        active_weight = sum(
            _compute_fraction(ranges) * (self._weights[path] - 1)
            for path, ranges in self._ranges.items()
        )
        if fraction := (self._finished_weight + active_weight) / self._total_weight:
            remaining_s = (time.monotonic() - self._start_s) * (1 / fraction - 1)
            detail = f"{self._finished_count:,} of {len(self._weights):,} done"
            self._show(fraction, remaining_s, detail)


def _compute_fraction(ranges: dict[range | None, Progress]) -> float:
    """Return the analyzed fraction of one recording, plus a share of what is scored beyond it."""
    analyzed = ranges[None].end_fraction if None in ranges else 0.0
    scored = sum(max(0, end - max(start, analyzed)) for start, end in ranges.values())
    return min(1, analyzed + _SCORING_COST_SHARE * scored)
