"""RMS and peak level metering of the input."""

import math
from typing import NamedTuple

import numpy as np

from livecls.audio.samples import Samples

_FLOOR_DB = -120.0


class Level(NamedTuple):
    """The RMS and peak levels in dBFS, after removing the DC offset."""

    mean_db: float
    peak_db: float


class LevelMeter:
    """Accumulates the statistics of all samples since the previous `pop_level`."""

    _minimum: float
    _maximum: float

    def __init__(self) -> None:
        self._reset_totals()

    def add_samples(self, samples: Samples) -> None:
        """Accumulate mono float32 `samples` of shape (frames,), where full scale is 1."""
        if len(samples):
            values = samples.astype(np.float64)  # The DC offset may be 100 dB above the signal.
            self.sample_count += len(values)
            self._sum += float(values.sum())
            self._energy += float(np.einsum("i,i", values, values))
            self._minimum = min(self._minimum, float(samples.min()))
            self._maximum = max(self._maximum, float(samples.max()))

    def pop_level(self) -> Level:
        """Return the level of the accumulated samples, and reset the meter."""
        dc_offset = self._sum / max(self.sample_count, 1)
        peak = max(self._maximum - dc_offset, dc_offset - self._minimum, 0.0)
        powers = max(self._energy / max(self.sample_count, 1) - dc_offset**2, 0.0), peak**2
        self._reset_totals()
        return Level(
            *(round(10 * math.log10(power + 10 ** (_FLOOR_DB / 10)), 1) for power in powers)
        )

    def _reset_totals(self) -> None:
        self.sample_count, self._sum, self._energy = 0, 0.0, 0.0
        self._minimum, self._maximum = math.inf, -math.inf
