"""Energy-based segmentation: the start and end of short sounds such as words."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from livecls.audio.samples import Samples

_FRAME_S = 0.01
_BELOW_PEAK_DB = 30
_ABOVE_FLOOR_DB = 7.0
# Gaps up to this long are merged, such as the stop closure before the "t" of "left".
_MAX_GAP_FRAMES = 11
_MAX_WORD_S = 0.75


class Span(NamedTuple):
    """A segment from sample index `start` up to, but excluding, `end`."""

    start: int
    end: int
    integrated_level_db: (
        float  # Frame RMS summed over time, so that a word ranks above a louder but shorter click.
    )


def find_spans(
    samples: Samples, *, rate_hz: int, below_peak_db: float = _BELOW_PEAK_DB
) -> list[Span]:
    """Return the segments above the noise floor and within `below_peak_db` of the peak."""
    frame_samples = round(_FRAME_S * rate_hz)
    frame_count = len(samples) // frame_samples
    if frame_count == 0:
        return []
    # Pre-emphasis attenuates hum, which would mask a word, and boosts a final fricative.
    emphasized = samples[: frame_count * frame_samples].copy()
    emphasized[1:] -= 0.8 * samples[: frame_count * frame_samples - 1]
    power = np.square(emphasized).reshape(frame_count, frame_samples).mean(axis=1)
    # A running median of five frames removes clicks.
    power = np.sort(sliding_window_view(np.pad(power, 2), 5))[:, 2]
    level_db = 10 * np.log10(power + 1e-12)
    sorted_levels_db = np.sort(level_db[level_db > -119])
    if len(sorted_levels_db) == 0:
        return []
    floor_db, peak_db = sorted_levels_db[len(sorted_levels_db) // 6], sorted_levels_db[-1]
    threshold_db = min(max(peak_db - below_peak_db, floor_db + _ABOVE_FLOOR_DB), peak_db - 4)
    active_indexes = np.flatnonzero(level_db >= threshold_db)
    runs = np.split(active_indexes, np.flatnonzero(np.diff(active_indexes) > _MAX_GAP_FRAMES) + 1)
    return [
        Span(
            int(run[0]) * frame_samples,
            (int(run[-1]) + 1) * frame_samples,
            float(20 * np.log10(np.sqrt(power[run]).sum())),
        )
        for run in runs
    ]


def find_word_span(samples: Samples, *, rate_hz: int) -> Span:
    """Return the span with the highest integrated level, or the whole clip if it is silent.

    Noise or breath can extend a span, so the threshold is raised until it is within _MAX_WORD_S.
    """
    for below_peak_db in range(_BELOW_PEAK_DB, 5, -4):
        spans = find_spans(samples, rate_hz=rate_hz, below_peak_db=below_peak_db)
        word = max(
            spans, key=lambda span: span.integrated_level_db, default=Span(0, len(samples), -120.0)
        )
        if word.end - word.start <= _MAX_WORD_S * rate_hz:
            break
    return word
