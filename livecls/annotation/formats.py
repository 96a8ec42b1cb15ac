"""The label file formats. Each converts events, sorted by start time, to lines of text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from livecls.annotation.messages import EventRow
from livecls.history.rows import escape_formula
from livecls.text import escape_unprintable

_MIN_SELECTION_S = 0.001  # A bounding box needs a positive duration.
_RAVEN_HEADER = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
    "Begin File\tAnnotation\tConfidence\tModel\n"
)
_CSV_COLUMNS = "onset_s", "offset_s", "label", "confidence", "model", "file"


class RecordingProperties(NamedTuple):
    """The values that are common to the rows of one label file."""

    file_name: str
    channel: int  # 1-based.
    bandwidth_hz: float  # The highest frequency that a model received.


class LabelFormat(NamedTuple):
    """A format's file name suffix, and the function that yields its lines."""

    suffix: str
    render_lines: Callable[[Iterable[EventRow], RecordingProperties], Iterator[str]]


def _render_audacity(events: Iterable[EventRow], _: RecordingProperties) -> Iterator[str]:
    for event in events:
        yield f"{event.start_s:.6f}\t{event.end_s:.6f}\t{escape_unprintable(event.label)}\n"


def _render_raven(events: Iterable[EventRow], properties: RecordingProperties) -> Iterator[str]:
    yield _RAVEN_HEADER
    for number, event in enumerate(events, 1):
        end_s = max(event.end_s, event.start_s + _MIN_SELECTION_S)
        cells = (
            *(str(number), "Spectrogram 1", str(properties.channel)),
            *(f"{event.start_s:.3f}", f"{end_s:.3f}", "0.0", f"{properties.bandwidth_hz:.1f}"),
            *(properties.file_name, event.label, f"{event.confidence:.4f}", event.model),
        )
        yield "\t".join(map(escape_unprintable, cells)) + "\n"


def _render_csv(events: Iterable[EventRow], properties: RecordingProperties) -> Iterator[str]:
    yield _format_csv_row(_CSV_COLUMNS)
    for event in events:
        times = f"{event.start_s:.3f}", f"{event.end_s:.3f}"
        yield _format_csv_row(
            (*times, event.label, f"{event.confidence:.4f}", event.model, properties.file_name)
        )


def _format_csv_row(cells: Iterable[str]) -> str:
    csv.writer(line := io.StringIO()).writerow(map(escape_formula, cells))
    return line.getvalue()


LABEL_FORMATS = {
    "audacity": LabelFormat(".txt", _render_audacity),
    "raven": LabelFormat(".Table.1.selections.txt", _render_raven),
    "csv": LabelFormat(".csv", _render_csv),
}
