"""Sound enrollment: a sample is the frames whose 1 s window contains the sound."""

import numpy as np

from livecls.audio.samples import HOP_SAMPLES, Samples
from livecls.enrollment.tasks.base import (
    EncodedSegment,
    EncodeFunction,
    EnrollmentTask,
    ThresholdPolicy,
)
from livecls.errors import AudioError
from livecls.models.templates import Frames, ScoringConfig

_WINDOW_HOPS = 12
_ENCODER_DELAY_HOPS = 3
_PADDING_HOPS = 10
_MIN_WINDOW_LEVEL_FRACTION = 0.4  # Relative to the segment's maximum window level.
_MIN_ACTIVE_LEVEL_FRACTION = 0.1  # Relative to the recording's maximum hop level.
_MAX_SEGMENT_FRAMES = 64
_MAX_UNSPLIT_SAMPLES = 100 * HOP_SAMPLES
_PAUSE_HOPS = 15


class SoundEnrollment(EnrollmentTask):
    """A nearest-mean classifier on the embeddings of high-energy windows."""

    display_noun = "sound"
    negative_audio = "speech, music and household sound"
    scoring_config = ScoringConfig(threshold_temperature=0.09, label_temperature=0.05, hold_hops=1)
    threshold_policy = ThresholdPolicy(
        target_rate=1.5,
        background_rate=1.0,
        decay_scale=0.04,
        interpolation_fraction=0.3,
        max_margin=0.35,
        min_margin=0.05,
    )
    outlier_margin = 0.25
    competitor_bias = -0.05
    _SCORE_QUANTILE = 0.6

    def extract_segments(self, audio: Samples, encode: EncodeFunction) -> list[EncodedSegment]:
        padded_audio = _pad_audio(audio)
        levels = np.sqrt(np.square(np.diff(padded_audio.reshape(-1, HOP_SAMPLES))).mean(axis=1))
        if not levels.any() or len(audio) < HOP_SAMPLES // 4:
            raise AudioError("is silent, or too short. Record the sound again.")
        # Subtract only 90% of the stationary noise floor, so that a stationary sound with no
        # foreground is still extracted.
        noise_floor = np.quantile(levels[:-_PADDING_HOPS], 0.1)
        foreground_levels = np.maximum(levels - 0.9 * noise_floor, 0)
        onset_ramp = np.linspace(0, 1, _ENCODER_DELAY_HOPS, endpoint=False)
        window = np.r_[onset_ramp, np.ones(_WINDOW_HOPS - 1)]
        window_levels = np.convolve(foreground_levels, window)[: len(levels)]
        frames, segments = encode(padded_audio)[:, :-1], []
        min_active_level = _MIN_ACTIVE_LEVEL_FRACTION * foreground_levels.max()
        active_hops = np.flatnonzero(foreground_levels >= min_active_level)
        # Short recordings are not split at pauses: an intermittent sound is one sample.
        is_boundary = (np.diff(active_hops) > _PAUSE_HOPS) & (len(audio) > _MAX_UNSPLIT_SAMPLES)
        for run in np.split(active_hops, np.flatnonzero(is_boundary) + 1):
            hop_range = slice(run[0], run[-1] + _PAUSE_HOPS)
            min_window_level = _MIN_WINDOW_LEVEL_FRACTION * window_levels[hop_range].max()
            selected_frames = frames[hop_range][window_levels[hop_range] >= min_window_level]
            stride = -(-len(selected_frames) // _MAX_SEGMENT_FRAMES)
            start, end = int(run[0]) * HOP_SAMPLES, min(int(run[-1] + 1) * HOP_SAMPLES, len(audio))
            segments.append(EncodedSegment(selected_frames[::stride], start, end))
        return segments

    def compute_background_score(self, template: Frames, background: Frames) -> float:
        return float(np.quantile(background @ template[0], 0.98))

    def encode_recording(self, audio: Samples, encode: EncodeFunction) -> Frames:
        return encode(_pad_audio(audio))[:, :-1]


def _pad_audio(audio: Samples) -> Samples:
    return np.pad(audio, (0, _PADDING_HOPS * HOP_SAMPLES + -len(audio) % HOP_SAMPLES))
