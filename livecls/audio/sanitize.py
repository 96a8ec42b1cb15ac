"""Sanitizing of float samples: non-finite values, and values at the scale of an integer type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Float audio may overshoot 1, but a peak past this is integer samples stored as floats.
MAX_FLOAT_PEAK = 16.0
_MAX_VALID_SAMPLE = 2.0**32
# The full scale of 8-, 16-, 24- and 32-bit values, by the largest peak that is assigned to it.
_FULL_SCALES = {MAX_FLOAT_PEAK: 1.0, 2**8: 2.0**7, 2**16: 2.0**15, 2**24: 2.0**23, 2**32: 2.0**31}
_OUTLIER_COUNT = 8


def sanitize_samples(samples: NDArray[Any]) -> NDArray[Any]:
    """Replace NaN, infinity and values beyond any sample format with 0, in a copy if needed."""
    if samples.dtype.kind != "f" or float(np.vdot(samples, samples)) <= _MAX_VALID_SAMPLE:
        return samples
    is_valid = np.abs(samples, dtype=np.float64) <= _MAX_VALID_SAMPLE
    return np.where(is_valid, samples, samples.dtype.type(0))


def estimate_full_scale(samples: NDArray[np.float32]) -> float:
    """Return the full scale of sanitized mono `samples`. Isolated outliers are ignored."""
    outliers = np.abs(samples[np.abs(samples) > MAX_FLOAT_PEAK])
    if len(outliers) <= _OUTLIER_COUNT:
        return 1.0
    # Corrupt bytes span many orders of magnitude, and audio does not.
    peak = np.partition(outliers, -_OUTLIER_COUNT)[-_OUTLIER_COUNT]
    if np.count_nonzero(outliers > peak / 16) < min(len(outliers) / 4, len(samples) / 100):
        return 1.0
    return next(scale for max_peak, scale in _FULL_SCALES.items() if peak <= max_peak)
