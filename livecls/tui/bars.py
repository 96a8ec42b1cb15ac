"""The title bar, status bar and key hints."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from livecls.outputs.protocols import Output
from livecls.runtime.session import Session
from livecls.text import escape_unprintable
from livecls.tui.canvas import Row
from livecls.tui.palette import DETECTED, LIVE, MUTED, PLAIN, STRONG, WARNING

_STATE_ICONS = {"listening": "●", "paused": "‖", "finished": "■"}
_KEY_HINTS = (
    ("space", "pause"),
    ("w", "keyword"),
    ("+/-", "sens."),
    ("t", "teach"),
    ("m", "model"),
    ("i", "input"),
    ("?", "help"),
    ("q", "quit"),
)


def build_title_row(
    state: str, outputs: Sequence[Output], *, sensitivity: int, top_k: int, width: int
) -> Row:
    """Return the title bar. An output's name ends in "!" while it has a fault."""
    row = [
        Segment("livecls  ", STRONG),
        Segment(
            f"{_STATE_ICONS.get(state, '!')} {state}", DETECTED if state == "listening" else WARNING
        ),
        Segment(" →" * bool(outputs), LIVE),
    ]
    faulty_names = {output.name for output in outputs if output.fault}
    for name in dict.fromkeys(output.name for output in outputs):
        row.append(
            Segment(f" {name}!", WARNING) if name in faulty_names else Segment(f" {name}", LIVE)
        )
    settings_text = f"  sensitivity {sensitivity}/9   top {top_k}"
    return [*row, Segment(settings_text.rjust(width - Segment.get_line_length(row)), MUTED)]


def build_status_row(
    session: Session | None, *, engine_names: str, latency_s: float, width: int
) -> Row:
    """Return the status bar. The source name is truncated to fit `width`."""
    if session is None:
        return [Segment(f"no input │ {engine_names}", MUTED)]
    source = session.source
    details = f" {source.rate_hz / 1000:g} kHz {source.channels} ch │ {engine_names} │ "
    details += f"latency {latency_s * 1000:.0f} ms │ "
    dropped_text = f"dropped {session.dropped_s:.1f} s"
    name = escape_unprintable(source.name)
    name_width = max(8, width - len(details) - len(dropped_text))
    return [
        Segment(
            name if cell_len(name) <= name_width else set_cell_size(name, name_width - 1) + "…",
            PLAIN,
        ),
        Segment(details, MUTED),
        Segment(dropped_text, WARNING if session.dropped_s else MUTED),
    ]


def build_key_hints_row(hints: Sequence[tuple[str, str]] = _KEY_HINTS) -> Row:
    """Return a row of `hints`, each a (key, action) pair."""
    return [
        segment
        for key, action in hints
        for segment in (Segment(key, LIVE + STRONG), Segment(f" {action}  ", MUTED))
    ]
