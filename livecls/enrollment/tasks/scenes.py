"""Scene enrollment: a sample is about 10 s of ASNet window embeddings."""

import numpy as np

from livecls.audio.samples import RATE_HZ, Samples
from livecls.enrollment.tasks.base import (
    EncodedSegment,
    EncodeFunction,
    EnrollmentTask,
    ThresholdPolicy,
)
from livecls.errors import AudioError
from livecls.models.asnet.features import HOP_SAMPLES
from livecls.models.templates import Frames, ScoringConfig

_MIN_RECORDING_S = 4.5
_SEGMENT_DURATION_S = 10.0
_WARMUP_HOPS = 15
_FRAME_STRIDE = 2


class SceneEnrollment(EnrollmentTask):
    """A nearest-mean classifier, with a threshold that rejects unenrolled scenes.

    The encoder whitens the within-scene covariance, so this is linear discriminant analysis.
    """

    display_noun = "place"
    negative_audio = "other places"
    is_ambient = True
    scoring_config = ScoringConfig(threshold_temperature=0.05, label_temperature=0.04, hold_hops=1)
    threshold_policy = ThresholdPolicy(
        target_rate=10.8,
        background_rate=9.0,
        decay_scale=0.09,
        interpolation_fraction=0.3,
        max_margin=0.35,
        min_margin=0.2,
    )
    outlier_margin = 0.3
    _SCORE_QUANTILE = 0.5

    def extract_segments(self, audio: Samples, encode: EncodeFunction) -> list[EncodedSegment]:
        duration_s = len(audio) / RATE_HZ
        if duration_s < _MIN_RECORDING_S:
            raise AudioError(
                f"is too short for a scene ({duration_s:.1f} s). Record 30 s, or at least 5 s."
            )
        if not audio.any():
            raise AudioError("is digital silence. Unmute the microphone and record again.")
        frames = self.encode_recording(audio, encode)[::_FRAME_STRIDE]
        segment_count = max(1, round(duration_s / _SEGMENT_DURATION_S))
        boundaries = np.linspace(0, len(audio), segment_count + 1).astype(int).tolist()
        segment_frames = np.array_split(frames, segment_count)
        return list(map(EncodedSegment, segment_frames, boundaries[:-1], boundaries[1:]))

    def compute_background_score(self, template: Frames, background: Frames) -> float:
        return float(np.quantile(background @ template[0], 0.95))

    def encode_recording(self, audio: Samples, encode: EncodeFunction) -> Frames:
        outputs = encode(np.resize(audio, max(1, len(audio) // HOP_SAMPLES) * HOP_SAMPLES))
        return outputs[min(_WARMUP_HOPS, len(outputs) - 1) :, :-1]
