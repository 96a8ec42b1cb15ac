"""Energy measurements for detection: masking by earlier audio, and keyword boundaries."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from livecls.audio.samples import Samples
from livecls.audio.segmentation import find_spans

POWER_HISTORY_S = 3.6
WORD_LOOKBACK_S = 1.6

_FULLY_MASKED_DB, _UNMASKED_DB = 10.0, 17.0
# The background level is a quantile, not the peak, because it may contain an earlier keyword.
_BACKGROUND_QUANTILE = 0.8

_MIN_WORD_S, _TYPICAL_WORD_S, _MAX_WORD_S = 0.08, 0.4, 1.0
# Latency from the end of a word to its detection.
_TYPICAL_LATENCY_S, _MAX_LATENCY_S = 0.2, 0.7
# Spans this far below the loudest span are ignored.
_SPAN_RANGE_DB = 15.0

type HopPowers = NDArray[np.float32]
type PowerHistory = Callable[[], HopPowers]  # Returns one power per hop over `POWER_HISTORY_S`.


def compute_hop_powers(audio: Samples, hop_samples: int) -> HopPowers:
    """Return the mean power of each hop: (hops * hop_samples,) -> (hops,).

    A first difference is applied as a high-pass filter, to reject low-frequency noise.
    """
    powers = np.square(np.diff(audio.reshape(-1, hop_samples))).mean(axis=1)
    return powers.astype(np.float32, copy=False)


def compute_masking_factor(powers: HopPowers, *, recent_hops: int) -> float:
    """Return how much the earlier hops of `powers` mask the last `recent_hops`, in [0, 1].

    The factor falls linearly from 1 to 0 as the recent peak rises from `_FULLY_MASKED_DB` to
    `_UNMASKED_DB` above the background, which separates a near-field voice from a radio.
    """
    if len(earlier_powers := np.sort(powers[:-recent_hops])) == 0:
        return 0.0
    background_power = earlier_powers[int(len(earlier_powers) * _BACKGROUND_QUANTILE)]
    snr_db = 10 * np.log10((powers[-recent_hops:].max() + 1e-12) / (background_power + 1e-12))
    return float(np.clip((_UNMASKED_DB - snr_db) / (_UNMASKED_DB - _FULLY_MASKED_DB), 0, 1))


def estimate_word_span(audio: Samples, *, rate_hz: int) -> tuple[float, float]:
    """Return the start and end of the last word, in seconds before the end of `audio`.

    The model's output shows only that a word has just ended, so the boundaries come from energy.
    Typical values are returned if no span has a plausible duration.
    """
    duration_s = len(audio) / rate_hz
    spans = [
        span
        for span in find_spans(audio, rate_hz=rate_hz)
        if span.end - span.start >= _MIN_WORD_S * rate_hz
        and len(audio) - span.end <= _MAX_LATENCY_S * rate_hz
    ]
    max_level_db = max((span.integrated_level_db for span in spans), default=0)
    candidates = [
        (duration_s - span.start / rate_hz, duration_s - span.end / rate_hz)
        for span in spans
        if span.integrated_level_db > max_level_db - _SPAN_RANGE_DB
    ]
    # A span that reaches the end of `audio` is the next word, unless it is the only candidate.
    candidates = [(start, end) for start, end in candidates if end > 0.02] or candidates
    if candidates and candidates[-1][0] - candidates[-1][1] <= _MAX_WORD_S:
        return candidates[-1]
    return (
        min(duration_s, _TYPICAL_LATENCY_S + _TYPICAL_WORD_S),
        min(duration_s / 2, _TYPICAL_LATENCY_S),
    )


def estimate_phrase_span(duration_s: float) -> tuple[float, float]:
    """Return the start and end of an enrolled or typed phrase, in seconds before its detection.

    A phrase may contain pauses, so its typical `duration_s` replaces segmentation.
    """
    return _TYPICAL_LATENCY_S + duration_s, _TYPICAL_LATENCY_S
