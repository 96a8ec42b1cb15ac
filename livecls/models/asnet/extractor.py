"""ASNet's streaming state: three reservoirs and the static features of a sliding window."""

from collections.abc import Sequence

import numpy as np

from livecls.arrays import Array, Arrays
from livecls.models.asnet.features import (
    FRAME_SAMPLES,
    HOP_SAMPLES,
    MFCC_COUNT,
    SEQUENCE_COLUMNS,
    STRIDE_SAMPLES,
    compute_frame_features,
)
from livecls.models.asnet.reservoir import Reservoir
from livecls.models.asnet.static_features import StaticFeatures

_OVERLAP_SAMPLES = FRAME_SAMPLES - STRIDE_SAMPLES


class FeatureExtractor:
    """Computes the descriptor of the last `window_hops` hops of one stream."""

    def __init__(self, arrays: Arrays, *, window_hops: int) -> None:
        self._arrays = arrays
        self._overlap: Array | None = None
        self._static_features = StaticFeatures(window_hops=window_hops)
        self._reservoirs = {
            name: Reservoir(
                arrays[f"{name}.inward"], arrays[f"{name}.recurrent"], window_hops=window_hops
            )
            for name in SEQUENCE_COLUMNS
        }

    def process_audio(self, audio: Array) -> None:
        """Update the state with `audio`, whose length is a multiple of HOP_SAMPLES."""
        for hop in audio.reshape(-1, HOP_SAMPLES):
            # Reflection-pad the first hop, because zero padding would create a spurious onset.
            context = hop[_OVERLAP_SAMPLES:0:-1] if self._overlap is None else self._overlap
            samples = np.concatenate((context, hop))
            self._overlap = samples[-_OVERLAP_SAMPLES:]
            features = compute_frame_features(samples, self._arrays)
            standardized = (features - self._arrays["frame.mean"]) / self._arrays["frame.spread"]
            self._static_features.process_frames(standardized, 10 ** (features[:, MFCC_COUNT] / 20))
            for name, reservoir in self._reservoirs.items():
                reservoir.process_frames(standardized[:, SEQUENCE_COLUMNS[name]])

    def compute_descriptor(self, ridge: float) -> dict[str, Array]:
        """Return the window's "static" features and each reservoir's flattened readout.

        W is scaled so that the squared distance between two readouts is ‖ΔW‖²/3 + ‖Δd‖². A Gaussian
        kernel on them is then the paper's reservoir kernel.
        """
        descriptor = {"static": self._static_features.compute_statistics()}
        for name, reservoir in self._reservoirs.items():
            readout = reservoir.solve_readout(ridge)
            readout[:-1] /= np.sqrt(3)
            descriptor[name] = readout.ravel()
        return descriptor


def stack_descriptors(descriptors: Sequence[Arrays]) -> dict[str, Array]:
    """Stack per-window descriptors into one array (windows, features) per key."""
    return {
        name: np.array([descriptor[name] for descriptor in descriptors]) for name in descriptors[0]
    }
