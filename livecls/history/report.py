"""A self-contained HTML report of an event log, with embedded audio clips."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from livecls.event_store.queries import LogQuery
from livecls.event_store.recordings import build_source_sql, is_recording_run
from livecls.history.summary import LEVEL_FLOOR_DB, Summary, Timeline
from livecls.history.times import format_local_time
from livecls.outputs.clip_names import has_clip_name
from livecls.pages import Markup, Table, escape_html, render_html_page, render_html_table
from livecls.text import format_duration, format_probability

MAX_REPORT_EVENTS, MAX_EMBEDDED_CLIP_MB = 500, 50
_COLUMN_COUNT, _TICK_COUNT = 180, 7
_LEFT_MARGIN, _PLOT_WIDTH, _LANE_HEIGHT, _LEVEL_LANE_HEIGHT = 150, 900, 22, 90
_ANNOTATION_X = _LEFT_MARGIN + _PLOT_WIDTH + 6
_STYLE = """
svg { width: 100%; min-width: 40rem; font-size: 12px }
svg text { fill: #566 } .name { text-anchor: end; fill: #1c2430 }
.lane { fill: #f3f6f8 } .onset { fill: #1673b1 } .ongoing { fill: #9cc7e4 }
.peak { fill: #f2d59b } .mean { fill: #c98a12 } .gap { fill: #d1495b }
audio { height: 1.8rem; vertical-align: middle } td { vertical-align: middle }
"""


def render_html_report(query: LogQuery, title: str) -> bytes:
    """Return the UTF-8 page for `query`: an SVG timeline, summary tables and the newest events."""
    summary = Summary(query)
    timeline = summary.build_timeline(_COLUMN_COUNT)
    tables = [
        *summary.build_tables(),
        *filter(None, [_build_event_table(query, summary.event_count)]),
    ]
    parts = (
        f"<h1>{escape_html(title)}</h1><p>{escape_html(summary.headline)}</p>",
        f"<section>{_render_timeline_svg(timeline)}<p>Each column is {timeline.step_text}. "
        "Red is time when nothing was listening. The level shows the mean and the peak.</p>",
        *map(render_html_table, tables),
        "</section>",
    )
    return render_html_page(title, parts, _STYLE)


def _build_event_table(query: LogQuery, event_count: int) -> Table | None:
    rows, remaining_bytes = [], MAX_EMBEDDED_CLIP_MB * 10**6
    columns = f"at, label, confidence, length_s, clip, {build_source_sql()}, run, start_s"
    events = query.fetch_newest_events(columns, MAX_REPORT_EVENTS)
    for timestamp, label, confidence, duration_s, clip_path, source, run_id, start_s in events:
        cell: str = "no longer there" if clip_path else ""
        # `clip_path` is untrusted: a log from another user could refer to any local file.
        if clip_path and has_clip_name(Path(clip_path)):
            with suppress(OSError):
                remaining_bytes -= Path(clip_path).stat().st_size
                cell = (
                    _render_audio_player(Path(clip_path).read_bytes())
                    if remaining_bytes >= 0
                    else "left out for size"
                )
        time_text = format_local_time(timestamp, "%a %Y-%m-%d %H:%M:%S")
        if is_recording_run(run_id):
            source = f"{source} at {timedelta(seconds=int(start_s))}"
        measurements = format_probability(confidence), format_duration(duration_s)
        rows.append((time_text, label, *measurements, cell, source or ""))
    title = (
        f"The newest {len(rows)} of {event_count:,} events" if event_count > len(rows) else "Events"
    )
    headings = "time", "label", "confidence", "length", "clip", "source"
    return Table(title, headings, rows) if rows else None


def _render_audio_player(wav_bytes: bytes) -> Markup:
    data_url = f"data:audio/wav;base64,{base64.b64encode(wav_bytes).decode()}"
    return Markup(f'<audio controls preload="none" src="{data_url}"></audio>')


def _render_timeline_svg(timeline: Timeline) -> str:
    height = (len(timeline.totals_by_label) + 2) * _LANE_HEIGHT + _LEVEL_LANE_HEIGHT + 10
    svg_width = _LEFT_MARGIN + _PLOT_WIDTH + 60
    return (
        f'<svg role="img" aria-label="Timeline" viewBox="0 0 {svg_width} {height}">'
        f"{''.join(_render_svg_elements(timeline))}</svg>"
    )


def _render_svg_elements(timeline: Timeline) -> Iterator[str]:
    column_width, y = _PLOT_WIDTH / len(timeline.coverage), _LANE_HEIGHT

    def render_lane(name: str, height: int, annotation: str) -> str:
        nonlocal y
        y += height
        return (
            f'<rect class="lane" x="{_LEFT_MARGIN}" y="{y - height + 3}" width="{_PLOT_WIDTH}" '
            f'height="{height - 3}"/><text class="name" x="{_LEFT_MARGIN - 8}" y="{y - 5}">'
            f"{escape_html(name[:22])}</text>"
            f'<text x="{_ANNOTATION_X}" y="{y - 5}">{annotation}</text>'
        )

    def render_bar(css_class: str, column: int, height: float, tooltip: str) -> str:
        x = _LEFT_MARGIN + column * column_width
        return (
            f'<rect class="{css_class}" x="{x:.1f}" y="{y - height:.1f}" '
            f'width="{column_width * 0.9:.1f}" height="{height:.1f}">'
            f"<title>{format_local_time(timeline.edges[column])}: {tooltip}</title></rect>"
        )

    for column, tick in timeline.get_ticks(-(-len(timeline.coverage) // _TICK_COUNT)):
        x = _LEFT_MARGIN + column * column_width
        yield f'<text x="{x:.1f}" y="{_LANE_HEIGHT - 5}">{escape_html(tick)}</text>'
    for label, column_totals in timeline.totals_by_label.items():
        yield render_lane(
            label, _LANE_HEIGHT, f"{sum(totals.event_count for totals in column_totals):,}"
        )
        max_event_count = max(1, *(totals.event_count for totals in column_totals))
        for column, (event_count, duration_s) in enumerate(column_totals):
            if event_count or duration_s:
                height = 4 + (_LANE_HEIGHT - 7) * event_count / max_event_count
                tooltip = f"{event_count}, for {format_duration(duration_s)}"
                yield render_bar("onset" if event_count else "ongoing", column, height, tooltip)
    yield render_lane("level", _LEVEL_LANE_HEIGHT, f"{LEVEL_FLOOR_DB} dB")
    yield f'<text x="{_ANNOTATION_X}" y="{y - _LEVEL_LANE_HEIGHT + 15}">0 dB</text>'
    for column, level in enumerate(timeline.levels):
        for css_class, level_db in zip(("peak", "mean"), reversed(level or ()), strict=False):
            fraction = min(max(1 - level_db / LEVEL_FLOOR_DB, 0.02), 1)
            height = (_LEVEL_LANE_HEIGHT - 3) * fraction
            yield render_bar(css_class, column, height, f"{css_class} {level_db:.0f} dB")
    yield render_lane("not listening", _LANE_HEIGHT, "")
    for column, fraction in enumerate(timeline.coverage):
        if fraction < 0.999:
            height = 4 + (_LANE_HEIGHT - 7) * (1 - fraction)
            yield render_bar("gap", column, height, f"{1 - fraction:.0%} of the time")
