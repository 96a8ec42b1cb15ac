"""Label and timing conventions shared by training and evaluation."""

import numpy as np
from numpy.typing import NDArray

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples
from livecls.datasets.corpus import seconds_to_samples
from livecls.datasets.specification import Role

LABELED_ROLE_BY_TASK: dict[str, Role] = {
    "keywords": "words",
    "sounds": "sounds",
    "scenes": "scenes",
}

# Interval after a keyword's end in which its label is the required target. Keyword end times are
# estimates, so training also tolerates the label just outside this interval.
TARGET_DELAY_RANGE_S = (0.2, 0.44)

PHONEME_FRAMES_PER_HOP = 2

FRAME_S = HOP_SAMPLES / RATE_HZ
# Frames below this level, relative to the recording's peak frame, contain only background noise.
ACTIVITY_THRESHOLD_DB = -26

_FRAME_SAMPLES = seconds_to_samples(FRAME_S)


def compute_frame_rms(samples: Samples) -> NDArray[np.float32]:
    """Return the RMS of each `FRAME_S` frame, shape (frames,). The last frame is zero-padded."""
    frames = np.pad(samples, (0, -len(samples) % _FRAME_SAMPLES)).reshape(-1, _FRAME_SAMPLES)
    rms: NDArray[np.float32] = np.sqrt(np.einsum("ij,ij->i", frames, frames) / _FRAME_SAMPLES)
    return rms
