"""ASNet's static features: each frame feature's moments and modulation power over a window."""

import numpy as np

from livecls.arrays import Array
from livecls.models.asnet.features import FEATURE_COUNT, FRAMES_PER_HOP
from livecls.models.asnet.sliding_sum import SlidingSum

# A modulation band is the difference of two exponential moving averages with adjacent constants.
_TIME_CONSTANTS_FRAMES = np.array([1.0, 2, 5, 14, 40])
_MODULATION_BAND_COUNT = len(_TIME_CONSTANTS_FRAMES) - 1
_DECAYS = (1 - 1 / _TIME_CONSTANTS_FRAMES)[:, None, None]
# The moving-average recursion, unrolled over one hop as weights on its input and initial state.
_LAGS = np.arange(FRAMES_PER_HOP)[:, None] - np.arange(FRAMES_PER_HOP)
_INPUT_WEIGHTS = np.tril((1 - _DECAYS) * _DECAYS ** _LAGS.clip(0))
_STATE_WEIGHTS = _DECAYS ** (_LAGS[:, :1] + 1)


class StaticFeatures:
    """Running moments of one stream's frame features over the last `window_hops` hops."""

    def __init__(self, *, window_hops: int) -> None:
        self._filter_state: Array | None = None
        moment_count = 1 + (3 + _MODULATION_BAND_COUNT) * FEATURE_COUNT
        self._unweighted_sums = SlidingSum(window_hops, moment_count)
        self._rms_weighted_sums = SlidingSum(window_hops, moment_count)

    def process_frames(self, frames: Array, rms: Array) -> None:
        """Add one hop of `frames` (FRAMES_PER_HOP, FEATURE_COUNT), with each frame's linear RMS."""
        filter_state = frames[0] if self._filter_state is None else self._filter_state
        smoothed = _INPUT_WEIGHTS @ frames + _STATE_WEIGHTS * filter_state
        self._filter_state = smoothed[:, -1:]
        band_powers = np.square(np.diff(smoothed, axis=0))
        ones, squares = np.ones((len(frames), 1)), frames * frames
        moments = np.hstack((ones, frames, squares, squares * frames, *band_powers))
        self._unweighted_sums.push(moments.sum(axis=0))
        self._rms_weighted_sums.push(rms @ moments)

    def compute_statistics(self) -> Array:
        """Return each feature's mean, log variance, skewness and log relative modulation powers.

        The result is one vector: the unweighted statistics, then the RMS-weighted statistics.
        """
        statistics = []
        for sums in (self._unweighted_sums.total, self._rms_weighted_sums.total):
            moments = sums[1:].reshape(-1, FEATURE_COUNT) / sums[0]
            mean, mean_square, mean_cube, *band_powers = moments
            variance = np.maximum(mean_square - mean**2, 0) + 1e-3
            third_moment = mean_cube - 3 * mean * mean_square + 2 * mean * mean * mean
            skewness = third_moment / (variance * np.sqrt(variance))
            log_fractions = np.log(np.maximum(band_powers, 0) / variance + 1e-3)
            statistics += [mean, np.log(variance), np.arcsinh(skewness), *log_fractions]
        return np.concatenate(statistics)
