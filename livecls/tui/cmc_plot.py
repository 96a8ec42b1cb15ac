"""The plot of the live and held-out CMC curves.

Both curves are close to 100%, so the vertical axis is logarithmic in 1 - p: 0, 90%, 99%, 99.9%.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from rich.segment import Segment
from rich.style import Style

from livecls.text import format_probability
from livecls.tui.canvas import BRAILLE_BASE, BRAILLE_DOT_BITS, Row
from livecls.tui.palette import FAINT, HELD_OUT, LIVE, MUTED

_AXIS_DECADES = 3
_TICKS = {"99.9%": 0.999, "0%": 0.0, "90%": 0.9, "99%": 0.99, "50%": 0.5}  # By priority.
_AXIS_WIDTH = 10
_MIN_RANK_WIDTH = 4
_MIN_PLOT_HEIGHT = 3

_CellMap = dict[tuple[int, int], tuple[str, Style]]  # (x, y) to (glyph, style).


def build_cmc_rows(
    live_cmc: Sequence[float], held_out_cmc: Sequence[float], *, width: int, height: int
) -> list[Row]:
    """Return the plot above a table of its values, or only the table if `height` is too small."""
    rank_count = min(len(live_cmc), (width - _AXIS_WIDTH) // _MIN_RANK_WIDTH)
    if rank_count < 1:
        return []
    live_cmc, held_out_cmc = live_cmc[:rank_count], held_out_cmc[:rank_count]
    spacing = (width - _AXIS_WIDTH) // rank_count

    def build_table_row(title: str, texts: Iterable[str], style: Style) -> Row:
        columns = "".join(f"{' ' * (spacing // 2 - 1)}{text:^3}".ljust(spacing) for text in texts)
        return [Segment(title.ljust(_AXIS_WIDTH) + columns, style)]

    table = [
        build_table_row("  in top", map(str, range(1, rank_count + 1)), MUTED),
        build_table_row("● live", map(format_probability, live_cmc), LIVE),
        build_table_row("○ held-out", map(format_probability, held_out_cmc), HELD_OUT),
    ]
    if (plot_height := height - len(table)) < _MIN_PLOT_HEIGHT:
        return table[-height:]
    return _build_plot_rows(live_cmc, held_out_cmc, spacing=spacing, height=plot_height) + table


def _build_plot_rows(
    live_cmc: Sequence[float], held_out_cmc: Sequence[float], *, spacing: int, height: int
) -> list[Row]:
    held_out_line, held_out_markers = _rasterize_curve(
        tuple(held_out_cmc), HELD_OUT, spacing, height
    )
    live_line, live_markers = _rasterize_curve(tuple(live_cmc), LIVE, spacing, height)
    cells = held_out_line | live_line | held_out_markers | live_markers
    tick_labels = {
        round(_compute_y(probability, height)): label
        for label, probability in reversed(_TICKS.items())
    }
    rows = [
        [
            Segment(f"{tick_labels.get(y, ''):>{_AXIS_WIDTH - 2}} ", MUTED),
            Segment("┤" if y in tick_labels else "│", FAINT),
        ]
        for y in range(height)
    ]
    row_widths = [0] * height
    for (x, y), (glyph, style) in sorted(cells.items()):
        if 0 <= y < height:
            text, row_widths[y] = glyph.rjust(x + 1 - row_widths[y]), x + 1
            if rows[y][-1].style is style:
                text = rows[y].pop().text + text
            rows[y].append(Segment(text, style))
    return rows


@lru_cache(maxsize=16)
def _rasterize_curve(
    cmc: Sequence[float], style: Style, spacing: int, height: int
) -> tuple[_CellMap, _CellMap]:
    """Return the cells of the curve's line and of its markers."""
    points = [
        (index * spacing + spacing // 2, _compute_y(probability, height))
        for index, probability in enumerate(cmc)
    ]
    is_dotted = style is HELD_OUT
    markers = {(x, round(y)): ("○" if is_dotted else "●", style) for x, y in points}
    return _rasterize_polyline(points, style, is_dotted=is_dotted), markers


def _compute_y(probability: float, height: int) -> float:
    log_error = math.log10(max(1 - probability, 10**-_AXIS_DECADES))
    return (1 + log_error / _AXIS_DECADES) * (height - 1)


def _rasterize_polyline(
    points: list[tuple[int, float]], style: Style, *, is_dotted: bool
) -> _CellMap:
    """Connect `points` with braille glyphs, which have 2 x 4 dots per cell."""
    bitmasks: dict[tuple[int, int], int] = {}
    for (x0, y0), (x1, y1) in pairwise(points):
        step_count = max(2 * (x1 - x0), round(4 * abs(y1 - y0)))
        for step in range(0, step_count, 2 if is_dotted else 1):
            x, dot_column = divmod(round(2 * (x0 + (x1 - x0) * step / step_count)), 2)
            y, dot_row = divmod(round(4 * (y0 + (y1 - y0) * step / step_count) + 1.4), 4)
            bitmasks[x, y] = bitmasks.get((x, y), 0) | BRAILLE_DOT_BITS[dot_row][dot_column]
    return {cell: (chr(BRAILLE_BASE + bitmask), style) for cell, bitmask in bitmasks.items()}
