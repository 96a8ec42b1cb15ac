"""The scrolling mel spectrogram and the level meter below it."""

import math
from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from livecls.audio.samples import Samples
from livecls.tui.canvas import Canvas, Row, build_bar
from livecls.tui.palette import DARK_COLORMAP, LIVE, MUTED, WARNING, resolve_style

_COLUMN_DURATION_S = 0.08
_MAX_COLUMNS = 400
_BAND_COUNT = 96
_MIN_HZ, _MAX_HZ = 80, 8000
_TICKS_HZ = {"4k": 4000, "1k": 1000, "250": 250}
_DYNAMIC_RANGE_DB = 48
# The reference level tracks recent peaks. Its minimum keeps the noise floor from being amplified
# to the full color range.
_MIN_REFERENCE_DB, _REFERENCE_DECAY_DB_PER_COLUMN = -42.0, 0.1
# Pre-emphasis, so that fricatives are visible next to vowels.
_TILT_DB = np.linspace(-6, 14, _BAND_COUNT)
_METER_RANGE_DB = 72
_AXIS_WIDTH = 4
_COLOR_COUNT = len(DARK_COLORMAP)
_ANSI_RESET = "\x1b[0m"
_MONOCHROME_GLYPHS = " ·:░▒▒▓█"


class _PrerenderedStrip(Strip):
    """A strip whose ANSI output is already known, which saves styling each segment."""

    def __init__(self, segments: Iterable[Segment], cell_length: int, ansi_text: str) -> None:
        super().__init__(segments, cell_length)
        self._ansi_text = ansi_text

    def render(self, console: Console) -> str:
        return self._ansi_text


class Spectrogram(Canvas):
    """One column per 80 ms of audio, and two frequency bands per cell."""

    def __init__(self) -> None:
        super().__init__()
        # The color index of each band in each column, oldest column first.
        self._columns = bytes(_MAX_COLUMNS * _BAND_COUNT)
        self._pending_samples: Samples = np.zeros(0, np.float32)
        self._reference_db, self._level_db, self._is_clipped = _MIN_REFERENCE_DB, -math.inf, False
        self._drawn_size: object = None
        # (rows, columns) of upper color index * `_COLOR_COUNT` + lower color index.
        self._cell_codes = np.zeros((0, 0), np.uint8)

    def feed_audio(self, samples: Samples, rate_hz: int) -> None:
        """Append mono `samples`, and analyze each complete column."""
        window, band_edges = _create_filterbank(rate_hz)
        audio = np.concatenate((self._pending_samples, samples))[-_MAX_COLUMNS * len(window) :]
        analyzed_count = len(audio) // len(window) * len(window)
        self._pending_samples = audio[analyzed_count:]
        for frame in audio[:analyzed_count].reshape(-1, len(window)):
            spectrum = np.abs(np.fft.rfft(frame * window))[: band_edges[-1] + 1]
            bands_db = 20 * np.log10(np.maximum.reduceat(spectrum, band_edges) + 1e-9) + _TILT_DB
            decayed_db = self._reference_db - _REFERENCE_DECAY_DB_PER_COLUMN
            self._reference_db = max(bands_db.max(), decayed_db, _MIN_REFERENCE_DB)
            above_floor_db = np.maximum(bands_db - (self._reference_db - _DYNAMIC_RANGE_DB), 0)
            color_indices = above_floor_db * ((_COLOR_COUNT - 1e-6) / _DYNAMIC_RANGE_DB)
            self._columns = self._columns[_BAND_COUNT:] + color_indices.astype(np.uint8).tobytes()
            power = float(frame.dot(frame)) / len(frame)
            self._level_db = 10 * math.log10(power) if power else -math.inf
            self._is_clipped = bool(np.abs(frame).max() >= 0.999)
            self._drawn_size = None

    def draw_frame(self) -> None:
        """Refresh the rows that changed since the previous frame."""
        size = self.size
        width, height = size.width - _AXIS_WIDTH, size.height - 1
        if self._drawn_size == size or height < 1 or width <= 20:
            return
        self._drawn_size = size
        visible_bytes = self._columns[-width * _BAND_COUNT :].rjust(width * _BAND_COUNT, b"\0")
        columns = np.ndarray((width, _BAND_COUNT), np.uint8, visible_bytes)
        band_starts = np.arange(2 * height) * _BAND_COUNT // (2 * height)
        half_rows = np.maximum.reduceat(columns, band_starts, axis=1).T[::-1]
        previous_codes = self._cell_codes
        self._cell_codes = codes = half_rows[::2] * _COLOR_COUNT + half_rows[1::2]
        is_unchanged = previous_codes.shape == codes.shape and (previous_codes == codes).all(axis=1)
        vars(self).pop("_prerendered_strips", None)
        self.refresh_rows(
            [*np.flatnonzero(~np.broadcast_to(is_unchanged, height)).tolist(), height]
        )

    def get_row(self, y: int) -> Row:
        height = len(self._cell_codes)
        if y >= height:
            return self._build_meter_row() if y == height > 0 else []
        cells = _create_cell_segments(use_color=not self.app.no_color)
        axis = Segment(_format_tick_labels(height)[y], MUTED)
        return [axis, *(cells[code] for code in self._cell_codes[y].tolist())]

    def build_strip(self, y: int, width: int) -> Strip:
        strips = self._prerendered_strips
        if y < len(strips) and strips[y].cell_length == width:
            return strips[y]
        return super().build_strip(y, width)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        vars(self).pop("_prerendered_strips", None)

    @cached_property
    def _prerendered_strips(self) -> list[Strip]:
        """One strip per row, from lookup tables: a large plot has thousands of cells per frame."""
        if self.app.no_color:
            return []
        (base_style, is_dark), console = self.style_context, self.app.console
        segment_table, ansi_table = _create_lookup_tables(base_style, is_dark, console)
        axis_style = resolve_style(base_style, MUTED, is_dark)
        axis_prefix, codes = _get_ansi_prefix(axis_style, console), self._cell_codes
        color_changes = np.ones_like(codes)  # Escape sequences are emitted only at these cells.
        color_changes[:, 1:] = codes[:, 1:] != codes[:, :-1]
        return [
            _PrerenderedStrip(
                [Segment(tick_label, axis_style), *segments],
                _AXIS_WIDTH + len(segments),
                f"{axis_prefix}{tick_label}{''.join(ansi_cells)}{_ANSI_RESET}",
            )
            for tick_label, segments, ansi_cells in zip(
                _format_tick_labels(len(codes)),
                segment_table[codes].tolist(),
                ansi_table[codes, color_changes].tolist(),
                strict=True,
            )
        ]

    def _build_meter_row(self) -> Row:
        style = WARNING if self._is_clipped else LIVE
        level_text = "silent" if self._level_db == -math.inf else f"{self._level_db:.0f} dB"
        level_text = "clipped" if self._is_clipped else level_text
        meter = build_bar(1 + self._level_db / _METER_RANGE_DB, self.size.width - 14, style)
        return [Segment("level ", MUTED), *meter, Segment(f"{level_text:>8}", style)]


def _hz_to_mel(frequency_hz: float) -> float:
    return math.log1p(frequency_hz / 700)


@cache
def _format_tick_labels(height: int) -> list[str]:
    min_mel, max_mel = _hz_to_mel(_MIN_HZ), _hz_to_mel(_MAX_HZ)
    labels_by_row = {
        int((max_mel - _hz_to_mel(frequency_hz)) / (max_mel - min_mel) * height): label
        for label, frequency_hz in _TICKS_HZ.items()
    }
    return [f"{labels_by_row.get(y, '')} ".rjust(_AXIS_WIDTH) for y in range(height)]


@cache
def _create_filterbank(rate_hz: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the normalized analysis window and the first FFT bin of each mel band."""
    window = np.hanning(round(_COLUMN_DURATION_S * rate_hz))
    edges_hz = 700 * np.expm1(np.linspace(_hz_to_mel(_MIN_HZ), _hz_to_mel(_MAX_HZ), _BAND_COUNT))
    band_edges = np.minimum(edges_hz * _COLUMN_DURATION_S, len(window) // 2).astype(np.intp)
    return window / window.sum(), band_edges


@cache
def _create_cell_segments(*, use_color: bool) -> list[Segment]:
    """Return the one-cell segment for each cell code."""
    index_pairs = [divmod(code, _COLOR_COUNT) for code in range(_COLOR_COUNT**2)]
    if not use_color:
        return [Segment(_MONOCHROME_GLYPHS[max(pair)], Style()) for pair in index_pairs]
    return [
        Segment(
            " " if upper == lower else "▀",
            Style(color=DARK_COLORMAP[upper], bgcolor=DARK_COLORMAP[lower]),
        )
        for upper, lower in index_pairs
    ]


@cache
def _create_lookup_tables(
    base_style: Style, is_dark: bool, console: Console
) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    """Return themed segments, (codes,), and glyphs without and with ANSI colors, (codes, 2)."""
    cells = _create_cell_segments(use_color=True)
    segment_table, ansi_table = np.empty(len(cells), object), np.empty((len(cells), 2), object)
    for code, (glyph, cell_style, _) in enumerate(cells):
        style = resolve_style(base_style, cell_style, is_dark)
        segment_table[code] = Segment(glyph, style)
        ansi_table[code] = glyph, _get_ansi_prefix(style, console) + glyph
    return segment_table, ansi_table


@cache
def _get_ansi_prefix(style: Style, console: Console) -> str:
    """Return the ANSI escape sequence that selects `style`."""
    return Strip([Segment(" ", style)]).render(console).partition(" ")[0]
