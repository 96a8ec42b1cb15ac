"""A waveform envelope drawn in braille glyphs, with one range highlighted."""

from itertools import groupby

import numpy as np
from rich.segment import Segment
from rich.style import Style

from livecls.audio.samples import Samples
from livecls.tui.canvas import BRAILLE_BASE, BRAILLE_DOT_BITS, Row
from livecls.tui.palette import FAINT

_DOT_BITS = np.array(BRAILLE_DOT_BITS)


def build_waveform_rows(
    audio: Samples,
    highlight: range,
    style: Style,
    *,
    width: int,
    height: int,
    min_peak: float = 1e-6,
) -> list[Row]:
    """Draw `audio`, normalized to its peak or `min_peak`. Indices in `highlight` get `style`."""
    column_starts = np.arange(2 * width) * len(audio) // (2 * width)
    peaks = np.maximum.reduceat(np.abs(audio), column_starts)
    envelope = (peaks / max(peaks.max(), min_peak)) ** 0.6 * 2 * height
    center_offsets = np.arange(4 * height) - 2 * height + 0.5
    dots = (np.abs(center_offsets)[:, None] <= envelope) | (center_offsets == 0.5)[:, None]
    bitmasks = (dots.reshape(height, 4, width, 2) * _DOT_BITS[:, None]).sum(axis=(1, 3))
    highlight_mask = [start in highlight for start in column_starts[1::2].tolist()]
    return [
        [
            Segment("".join(chr(code) for _, code in run), style if is_highlighted else FAINT)
            for is_highlighted, run in groupby(
                zip(highlight_mask, code_points, strict=True), key=lambda pair: pair[0]
            )
        ]
        for code_points in (bitmasks + BRAILLE_BASE).tolist()
    ]
