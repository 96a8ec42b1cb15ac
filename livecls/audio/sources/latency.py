"""Latency limiting for live input: samples older than MAX_LAG_S are dropped and counted."""

from livecls.audio.samples import Samples
from livecls.audio.sources.protocols import Block

MAX_LAG_S = 1.0
_LAG_AFTER_DROP_S = 0.2
# A sound server delivers its backlog in a burst. Audio still missing after this time is lost.
_BURST_TIMEOUT_S = 0.5
# The fraction by which the device clock may be slower than the system clock without adding lag.
_MAX_CLOCK_DRIFT = 0.005


class LatencyLimiter:
    """Estimates capture time from the sample count, because a late burst sets no overflow flag."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._capture_end_s: float | None = None
        self._late_since_s: float | None = None

    def drop_stale_samples(
        self, samples: Samples, *, overrun_count: int, now_s: float, idle_s: float = 0.0
    ) -> Block:
        """Return a block of `samples`, read at `now_s`, without those that exceed the lag limit.

        `overrun_count` samples were overwritten before them. `idle_s` is deliberate buffering,
        which does not count as lag.
        """
        duration_s, dropped_s = len(samples) / self._rate_hz, overrun_count / self._rate_hz
        if self._capture_end_s is None:
            self._capture_end_s = now_s
        self._capture_end_s = min(
            now_s, self._capture_end_s + (dropped_s + duration_s) * (1 + _MAX_CLOCK_DRIFT)
        )
        age_s = now_s - self._capture_end_s
        if self._late_since_s is None and age_s + duration_s <= MAX_LAG_S + idle_s:
            return Block(samples, dropped_s, age_s)
        if self._late_since_s is None:
            self._late_since_s = now_s
        if age_s >= _LAG_AFTER_DROP_S and now_s - self._late_since_s > _BURST_TIMEOUT_S:
            dropped_s, age_s, self._capture_end_s = dropped_s + age_s, 0.0, now_s
        if age_s < _LAG_AFTER_DROP_S:
            self._late_since_s = None
        stale_count = max(
            0, len(samples) - max(0, round((_LAG_AFTER_DROP_S - age_s) * self._rate_hz))
        )
        return Block(samples[stale_count:], dropped_s + stale_count / self._rate_hz, age_s)
