"""The list of recent events, newest first. For the demo, events are paired with captions."""

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import set_cell_size
from rich.segment import Segment

from livecls.detection.events import End, Event
from livecls.labels import get_display_label
from livecls.text import escape_unprintable, format_probability
from livecls.tui.canvas import Canvas, Row
from livecls.tui.palette import DETECTED, MUTED, PLAIN, STRONG, WARNING

if TYPE_CHECKING:
    from livecls.audio.sources.demo import Caption

_MAX_EVENTS = 200
_MAX_DETECTION_DELAY_S = 0.9
_DETECTION_COLUMN_WIDTH = 16
_MIN_ALTERNATIVE_PROBABILITY = 0.02


class EventList(Canvas):
    """Displays the last `_MAX_EVENTS` events with their time, confidence and duration."""

    def __init__(self) -> None:
        super().__init__(id="events")
        self.events: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self.false_positive_ids: set[int] = set()
        self._captions: Sequence[Caption] = ()
        self._is_live = True
        self._durations_s: dict[int, float] = {}  # By event id, for sounds that have ended.

    def reset(self, captions: "Sequence[Caption]", *, is_live: bool) -> None:
        """Clear the list for a new source, which has `captions` only if it is the demo."""
        self.events.clear()
        self._durations_s.clear()
        self.false_positive_ids.clear()
        self._captions, self._is_live = captions, is_live
        self.border_title = "Said → heard" if captions else "Events"

    def add_event(self, event: Event | End) -> None:
        """Append an `Event`, or record the duration from an `End`."""
        if isinstance(event, Event):
            self.events.append(event)
            self._durations_s.pop(event.id - _MAX_EVENTS, None)
        elif self.events and event.id >= self.events[0].id:
            self._durations_s[event.id] = event.end_s - event.start_s

    def draw_frame(self, *, position_s: float, show_model_names: bool) -> None:
        """Draw the events, or the captions that start at or before `position_s`."""
        height = self.size.height
        if self._captions:
            captions = [caption for caption in self._captions if caption.start_s <= position_s]
            rows = [
                self._build_caption_row(caption, position_s) for caption in captions[::-1][:height]
            ]
        else:
            rows = [
                self._build_event_row(event, show_model_name=show_model_names)
                for event in list(self.events)[::-1][:height]
            ]
        self.set_rows(rows or [[Segment("Nothing heard yet.", MUTED)]])

    def format_timestamp(self, event: Event) -> str:
        """Return the wall-clock time for a live source, else the offset into the input."""
        minutes, seconds = divmod(round(event.start_s, 1), 60)
        return f"{event.time:%H:%M:%S}" if self._is_live else f"{minutes:2.0f}:{seconds:04.1f}"

    def _build_event_row(self, event: Event, *, show_model_name: bool) -> Row:
        duration_s = self._durations_s.get(event.id)
        label_style = DETECTED if event is self.events[-1] else STRONG
        row = [
            Segment(f"{self.format_timestamp(event)}  ", MUTED),
            Segment(f"{escape_unprintable(event.label):<5} ", label_style),
            Segment(f"{format_probability(event.confidence):>4}", PLAIN),
            Segment(f"  {duration_s:.1f} s" if duration_s else "", PLAIN),
            Segment(f"  {escape_unprintable(event.model)}" if show_model_name else "", MUTED),
        ]
        if event.id in self.false_positive_ids:
            return [*row, Segment("  marked wrong", WARNING)]
        label, probability = next(
            entry for entry in event.prediction.top if entry.label != event.label
        )
        alternative = escape_unprintable(get_display_label(label))
        extended_row = [
            *row,
            Segment(f"  or {alternative} {format_probability(probability)}", MUTED),
        ]
        has_space = Segment.get_line_length(extended_row) <= self.size.width
        return extended_row if has_space and probability >= _MIN_ALTERNATIVE_PROBABILITY else row

    def _build_caption_row(self, caption: "Caption", position_s: float) -> Row:
        deadline_s = caption.end_s + _MAX_DETECTION_DELAY_S
        events = [event for event in self.events if caption.start_s <= event.at_s <= deadline_s]
        detection_text = " ".join(escape_unprintable(event.label) for event in events)
        if len(events) == 1:
            detection_text += f" {format_probability(events[0].confidence)}"
        caption_width = min(44, max(0, self.size.width - _DETECTION_COLUMN_WIDTH + 3))
        caption_text = set_cell_size(f"“{caption.text}” {caption.note}", caption_width)
        quote_length = len(caption.text) + 2
        return [
            Segment(caption_text[:quote_length], STRONG if position_s <= deadline_s else PLAIN),
            Segment(f"{caption_text[quote_length:]} → ", MUTED),
            Segment(detection_text, DETECTED)
            if events
            else Segment("no event" if position_s > deadline_s else "…", MUTED),
        ]
