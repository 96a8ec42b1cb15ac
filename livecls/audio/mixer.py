"""Downmixing of multichannel audio to mono."""

import numpy as np
from numpy.typing import NDArray

from livecls.audio.sanitize import sanitize_samples

_COVARIANCE_HALF_LIFE_FRAMES = 500_000  # About 10 s at 48 kHz.
_ANALYSIS_INTERVAL_FRAMES = 48_000
_ANALYSIS_STRIDE = 7
# A channel below this fraction of the strongest channel's power is inactive.
_MIN_RELATIVE_POWER = 1e-5
# A channel whose correlation with the first active channel is below this has inverted polarity.
_MIN_IN_PHASE_CORRELATION = -0.7
# A larger power ratio between the mix and the first active channel triggers an early analysis.
_MAX_POWER_RATIO = 3.0


class Mixer:
    """Averages the active channels, after inverting any with opposite polarity."""

    def __init__(self, channel: int = 0) -> None:
        """A nonzero `channel` (1-based) selects that channel instead of downmixing."""
        self._channel, self._frames_since_analysis = channel, 0
        self._covariance: NDArray[np.float64] = np.zeros((0, 0))
        # (channel index, whether in phase with the first) for each active channel.
        self._polarities: list[tuple[int, bool]] = []

    def __call__(self, frames: NDArray[np.generic]) -> NDArray[np.float32]:
        """(frames, channels) -> (frames,). Files, devices and arrays are all sanitized here."""
        frames = sanitize_samples(frames)
        if self._channel or frames.shape[1] == 1 or not len(frames):
            return frames[:, max(self._channel, 1) - 1].astype(np.float32)
        self._frames_since_analysis += len(frames)
        # Analyzing every block would cost half as much CPU time as the model.
        is_analysis_due = self._frames_since_analysis >= _ANALYSIS_INTERVAL_FRAMES
        if not is_analysis_due and frames.shape[1] == len(self._covariance):
            reference, mixed = self._mix_channels(frames)
            reference_power, mix_power = float(reference.dot(reference)), float(mixed.dot(mixed))
            if (
                reference_power / _MAX_POWER_RATIO
                <= mix_power
                <= reference_power * _MAX_POWER_RATIO
            ):
                return mixed
        self._analyze_channels(frames)
        return self._mix_channels(frames)[1]

    def _mix_channels(
        self, frames: NDArray[np.generic]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the first active channel and the mix.

        Adding columns is many times faster than a mean or a matrix product for this shape.
        """
        reference = mixed = frames[:, self._polarities[0][0]].astype(np.float32, copy=False)
        for channel, is_in_phase in self._polarities[1:]:
            operation = np.add if is_in_phase else np.subtract
            mixed = operation(mixed, frames[:, channel], dtype=np.float32)
        return reference, mixed / np.float32(len(self._polarities))

    def _analyze_channels(self, frames: NDArray[np.generic]) -> None:
        decimated = frames[::_ANALYSIS_STRIDE].astype(float)
        # Subtract the mean, because an inactive channel may have a DC offset.
        decimated -= decimated.sum(axis=0) / len(decimated)
        covariance = decimated.T @ decimated
        if covariance.shape == self._covariance.shape:
            decay = 0.5 ** (self._frames_since_analysis / _COVARIANCE_HALF_LIFE_FRAMES)
            covariance += self._covariance * decay
        self._covariance, self._frames_since_analysis = covariance, 0
        powers = covariance.diagonal()
        active_indexes = np.flatnonzero(powers >= _MIN_RELATIVE_POWER * powers.max())
        norms = np.sqrt(powers[active_indexes[0]] * powers)
        is_in_phase = covariance[active_indexes[0]] >= _MIN_IN_PHASE_CORRELATION * norms
        self._polarities = list(
            zip(active_indexes.tolist(), is_in_phase[active_indexes].tolist(), strict=True)
        )
