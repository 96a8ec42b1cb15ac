"""The last seconds of a source's audio, addressed by input time. It is never written to disk."""

from collections import deque

import numpy as np

from livecls.audio.samples import NO_SAMPLES, Samples


class RecentAudio:
    """Keeps the newest block at `rate_hz`, and at least `duration_s` before it."""

    def __init__(self, rate_hz: int, duration_s: float) -> None:
        self._rate_hz, self._duration_s = rate_hz, duration_s
        self._blocks = deque[Samples]()
        self._start_s = self.end_s = 0.0

    def has_gap_before(self, samples: Samples, end_s: float) -> bool:
        """Return whether `samples`, which end at input time `end_s`, do not follow the buffer."""
        return abs(end_s - len(samples) / self._rate_hz - self.end_s) > 1e-3

    def append_samples(self, samples: Samples, end_s: float) -> None:
        """Append `samples`, which end at input time `end_s`. A gap discards the earlier audio."""
        if self.has_gap_before(samples, end_s):
            self._blocks.clear()
            self._start_s = end_s - len(samples) / self._rate_hz
        while self._blocks:
            second_block_start_s = self._start_s + len(self._blocks[0]) / self._rate_hz
            if self.end_s - second_block_start_s < self._duration_s:
                break
            self._blocks.popleft()
            self._start_s = second_block_start_s
        if len(samples):
            self._blocks.append(samples)
        self.end_s = end_s

    def get_samples(self, start_s: float, end_s: float) -> Samples:
        """Return a copy of the buffered audio between two input times."""
        start_index, end_index = (
            round((time_s - self._start_s) * self._rate_hz) for time_s in (start_s, end_s)
        )
        parts = [NO_SAMPLES]
        for block in self._blocks:
            if end_index > 0 and start_index < len(block):
                parts.append(block[max(0, start_index) : end_index])
            start_index, end_index = start_index - len(block), end_index - len(block)
        return np.concatenate(parts)
