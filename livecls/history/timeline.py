"""Rendering an event log's timeline as text for the terminal."""

import math
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from livecls.history.summary import LEVEL_FLOOR_DB, Summary
from livecls.text import escape_unprintable

_BAR_GLYPHS = "▁▂▃▄▅▆▇█"
_NO_EVENT_GLYPH, _ONGOING_GLYPH, _GAP_GLYPH, _PARTIAL_GAP_GLYPH = "·", "─", "╳", "╱"
_MAX_NAME_WIDTH, _ANNOTATION_WIDTH, _TICK_WIDTH = 20, 9, 12


def render_timeline(summary: Summary, width: int) -> Iterator[str]:
    """Yield the time axis, the label, level and coverage rows, and a legend, for `width` cells."""
    row_names = ["listening", *map(escape_unprintable, summary.labels)]
    name_width = min(_MAX_NAME_WIDTH, max(map(cell_len, row_names)))
    timeline = summary.build_timeline(max(10, width - name_width - _ANNOTATION_WIDTH - 2))

    def format_row(name: str, cells: str, annotation: str = "") -> str:
        return (
            f"{set_cell_size(escape_unprintable(name), name_width)} {cells} {annotation}".rstrip()
        )

    yield format_row(
        "", "".join(text.ljust(_TICK_WIDTH) for _, text in timeline.get_ticks(_TICK_WIDTH))
    )
    empty_cells = [_NO_EVENT_GLYPH if fraction else " " for fraction in timeline.coverage]
    for label, column_totals in timeline.totals_by_label.items():
        max_event_count = max(1, *(totals.event_count for totals in column_totals))
        cells = (
            _get_bar_glyph(event_count / max_event_count)
            if event_count
            else _ONGOING_GLYPH
            if duration_s
            else empty_cell
            for (event_count, duration_s), empty_cell in zip(
                column_totals, empty_cells, strict=True
            )
        )
        yield format_row(
            label, "".join(cells), f"{sum(totals.event_count for totals in column_totals):,}"
        )
    for index, name in enumerate(("level", "peak")):
        levels = [level and level[index] for level in timeline.levels]
        if measured_levels := [level for level in levels if level is not None]:
            bars = (
                " " if level is None else _get_bar_glyph(1 - level / LEVEL_FLOOR_DB)
                for level in levels
            )
            yield format_row(name, "".join(bars), f"≤ {round(max(measured_levels))} dB")
    coverage_cells = (
        "━" if fraction > 0.999 else _PARTIAL_GAP_GLYPH if fraction > 0.001 else _GAP_GLYPH
        for fraction in timeline.coverage
    )
    yield format_row("listening", "".join(coverage_cells))
    yield (
        f"Each column is {timeline.step_text}. {_NO_EVENT_GLYPH} nothing heard  "
        f"{_ONGOING_GLYPH} still going  {_GAP_GLYPH} not listening  {_PARTIAL_GAP_GLYPH} partly"
    )


def _get_bar_glyph(fraction: float) -> str:
    return _BAR_GLYPHS[min(max(math.ceil(fraction * len(_BAR_GLYPHS)), 1), len(_BAR_GLYPHS)) - 1]
