"""Low-overhead base widgets that cache their rendered lines between frames.

Textual's stock widgets cost ten times as much at the UI's frame rate. Text is passed as segments,
so it is never parsed as markup.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest
from typing import Self

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from livecls.tui.palette import FAINT, resolve_style

type Row = list[Segment]

# A braille glyph's code point is `BRAILLE_BASE` plus the bits of its dots, by [row][column].
BRAILLE_BASE = 0x2800
BRAILLE_DOT_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


class CachedWidget(Widget):
    """A widget or container that renders its lines again only after `refresh` or a style change.

    For each partial update, Textual's compositor calls `render_lines` on every widget whose clip
    region overlaps the update, which includes unchanged ancestors and siblings.
    """

    _cached_lines: tuple[Region, list[Strip]] | None = None

    def refresh(
        self, *regions: Region, repaint: bool = True, layout: bool = False, recompose: bool = False
    ) -> Self:
        self._cached_lines = None
        return super().refresh(*regions, repaint=repaint, layout=layout, recompose=recompose)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._cached_lines = None

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._cached_lines is None or self._cached_lines[0] != crop:
            self._cached_lines = crop, self.render_uncached_lines(crop)
        return self._cached_lines[1]

    def render_uncached_lines(self, crop: Region) -> list[Strip]:
        """Render the lines in `crop`, including border and padding."""
        return super().render_lines(crop)


class Frame(CachedWidget):
    """A container with a border title."""

    def __init__(self, *children: Widget, title: str = "", id: str | None = None) -> None:
        super().__init__(*children, id=id)
        self.border_title = title


class Canvas(CachedWidget):
    """Rows of styled segments. Only the rows that change are rendered and sent to the terminal.

    A canvas with no border or padding bypasses Textual's per-line styling, so put a canvas that
    changes in every frame inside a `Frame`.
    """

    ALLOW_SELECT = False

    def __init__(
        self, *, title: str = "", id: str | None = None, classes: str | None = None
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.border_title = title
        self.rows: list[Row] = []
        self._strips_by_row: dict[int, Strip] = {}

    @cached_property
    def style_context(self) -> tuple[Style, bool]:
        """The base style and whether the theme is dark. Cached: `rich_style` visits ancestors."""
        return self.rich_style, self.app.current_theme.dark

    def set_rows(self, rows: list[Row]) -> None:
        """Replace the content with `rows`, and refresh those that differ."""
        row_pairs = enumerate(zip_longest(rows, self.rows))
        changed_indices = [y for y, (row, previous_row) in row_pairs if row != previous_row]
        self.rows = rows
        self.refresh_rows(changed_indices)

    def refresh_rows(self, row_indices: Iterable[int]) -> None:
        """Schedule a repaint of the rows at the ascending `row_indices`."""
        regions, width = list[Region](), self.size.width
        for y in row_indices:
            self._strips_by_row.pop(y, None)
            top = regions.pop().y if regions and regions[-1].bottom == y else y
            regions.append(Region(0, top, width, y + 1 - top))
        if regions:
            self.refresh(*regions)

    def get_row(self, y: int) -> Row:
        """Return row `y`, which is empty below the content."""
        return self.rows[y] if y < len(self.rows) else []

    def build_strip(self, y: int, width: int) -> Strip:
        """Return row `y` in the current theme, padded or cropped to `width` cells."""
        base_style, is_dark = self.style_context
        segments = [
            Segment(text, resolve_style(base_style, style, is_dark))
            for text, style, _ in self.get_row(y)
        ]
        return Strip(segments).adjust_cell_length(width, base_style)

    def render_line(self, y: int) -> Strip:
        return self.build_strip(y, self.size.width)

    def render_uncached_lines(self, crop: Region) -> list[Strip]:
        # Borders, padding, cropping and the NO_COLOR filter need Textual's styling pass.
        if self.app.no_color or crop != self.size.region or any(self.styles.gutter):
            return super().render_uncached_lines(crop)
        strips = self._strips_by_row
        for y in crop.line_range:
            if y not in strips or strips[y].cell_length != crop.width:
                strips[y] = self.build_strip(y, crop.width)
        return [strips[y] for y in crop.line_range]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        vars(self).pop("style_context", None)
        self._strips_by_row.clear()


def build_bar(fraction: float, width: int, style: Style) -> Row:
    """Return a bar of `width` cells, filled to `fraction` with a resolution of 1/8 cell."""
    full_cell_count, eighths = divmod(round(min(max(fraction, 0), 1) * width * 8), 8)
    filled = "█" * full_cell_count + " ▏▎▍▌▋▊▉"[eighths].strip()
    return [Segment(filled, style), Segment("·" * (width - len(filled)), FAINT)]
