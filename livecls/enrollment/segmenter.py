"""Energy-based endpointing of live audio into enrollment recordings."""

import numpy as np

from livecls.audio.samples import RATE_HZ, Samples
from livecls.audio.segmentation import find_spans
from livecls.detection.energy import compute_hop_powers

_PAUSE_SAMPLES = round(0.7 * RATE_HZ)
_PRE_ROLL_SAMPLES = round(0.35 * RATE_HZ)
_MAX_UTTERANCE_SAMPLES = 5 * RATE_HZ
_BUFFER_SAMPLES = 7 * RATE_HZ
_FRAME_SAMPLES = RATE_HZ // 50
_MIN_SNR_POWER_RATIO = 10 ** (12 / 10)
_MAX_NOISE_FLOOR_POWER = 10 ** (-58 / 10)


class UtteranceSegmenter:
    """Finds utterances or sounds that exceed the noise floor and are followed by a pause."""

    def __init__(self) -> None:
        self._buffer: Samples = np.zeros(0, np.float32)

    def feed_audio(self, samples: Samples) -> Samples | None:
        """Append 16 kHz `samples`. Return an utterance, with pre- and post-roll, once it ends."""
        audio = self._buffer = np.concatenate((self._buffer, samples))[-_BUFFER_SAMPLES:]
        if not (spans := find_spans(audio, rate_hz=RATE_HZ)):
            return None
        start, end = spans[0].start, spans[0].end
        for span in spans[1:]:
            end = span.end if span.start - end < _PAUSE_SAMPLES else end
        if len(audio) - end >= _PAUSE_SAMPLES:
            noise, padded_end = audio[end : end + _PAUSE_SAMPLES], end + _PAUSE_SAMPLES
        elif end - start >= _MAX_UTTERANCE_SAMPLES:  # A continuous sound has no trailing pause.
            noise, padded_end = audio[:start], end
        else:
            return None
        self._buffer = audio[padded_end - _PRE_ROLL_SAMPLES :]
        powers = _compute_frame_powers(audio[start:end])
        if len(noise) < _PRE_ROLL_SAMPLES or not len(powers):
            return None
        # If `noise` is digital silence (a muted microphone), ambient noise would pass the SNR
        # test. The segment's own stationary power therefore bounds the noise floor from below.
        stationary_power = min(float(np.quantile(powers, 0.2)), _MAX_NOISE_FLOOR_POWER)
        noise_power = max(float(np.median(_compute_frame_powers(noise))), stationary_power)
        if powers.max() > _MIN_SNR_POWER_RATIO * noise_power:
            return audio[max(0, start - _PRE_ROLL_SAMPLES) : padded_end]
        return None


def _compute_frame_powers(audio: Samples) -> Samples:
    frame_count = len(audio) // _FRAME_SAMPLES
    return compute_hop_powers(audio[: frame_count * _FRAME_SAMPLES], _FRAME_SAMPLES)
