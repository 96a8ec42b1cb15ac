"""A sliding-window sum whose update cost is independent of the window length."""

import numpy as np

from livecls.arrays import Array


class SlidingSum:
    """`total` is the sum of the last `window_length` vectors of `vector_size` that were pushed.

    Incremental updates accumulate rounding error, so whenever the ring buffer wraps, `total` is
    replaced by a second sum that was accumulated from zero.
    """

    def __init__(self, window_length: int, vector_size: int) -> None:
        self._ring_buffer, self._write_index = np.zeros((window_length, vector_size)), 0
        self.total, self._sum_since_wrap = np.zeros(vector_size), np.zeros(vector_size)

    def push(self, values: Array) -> None:
        """Add `values` (vector_size,) to the window, and remove the oldest vector."""
        self.total += values - self._ring_buffer[self._write_index]
        self._sum_since_wrap += values
        self._ring_buffer[self._write_index] = values
        self._write_index = (self._write_index + 1) % len(self._ring_buffer)
        if self._write_index == 0:
            self.total, self._sum_since_wrap = self._sum_since_wrap, np.zeros(len(values))
