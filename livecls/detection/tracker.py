"""The owner of one source's event ids and open events."""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import repeat
from typing import NamedTuple

from livecls.detection.events import End, Event, EventKind
from livecls.detection.localizer import Offset, Onset
from livecls.detection.thresholds import Thresholds, get_label_value

_MAX_RECENT_UTTERANCES = 4
# Half of the minimum interval between the ends of two consecutive keywords.
_MAX_END_DIFFERENCE_S = 0.15


class EventChanges(NamedTuple):
    """The effect of one batch of detections.

    `closed_events` have their final `end_s`. They include each state that was replaced or reset,
    which has no `End`.
    """

    events: Sequence[Event] = ()
    ends: Sequence[End] = ()
    closed_events: Sequence[Event] = ()


NO_CHANGES = EventChanges()


class EventTracker:
    """Converts the detections of every model on one source to events and ends.

    It assigns ids, applies the cooldowns and wake labels of `thresholds`, and keeps only the first
    detection of an utterance that several models detect. `open_events` is an immutable snapshot.
    """

    def __init__(self, thresholds: Thresholds | None = None) -> None:
        self.thresholds = thresholds or Thresholds()
        self._wake_deadline_s = -math.inf
        self.open_events: tuple[Event, ...] = ()
        self._event_count = 0
        self._events_by_key: dict[tuple[int, str], Event] = {}  # (stream index, label) -> event.
        self._cooldown_ends_s: dict[str, float] = {}  # By label.
        self._recent_utterances = deque[tuple[int, Onset]](maxlen=_MAX_RECENT_UTTERANCES)

    def track_detections(
        self, detections_by_stream: Sequence[Sequence[Onset | Offset]]
    ) -> EventChanges:
        """Process one block's detections. A stream must keep its index until it is reset."""
        if not any(detections_by_stream):
            return NO_CHANGES
        events, ends, closed_events = list[Event](), list[End](), list[Event]()
        # Use one timestamp for the block, so that ordering by `time` agrees with ordering by `id`.
        time = datetime.now().astimezone()

        def close_event(key: tuple[int, str], end_s: float, at_s: float, *, has_end: bool) -> None:
            event = self._events_by_key.pop(key)
            closed_events.append(replace(event, end_s=end_s))
            if has_end:
                times = event.start_s, end_s, at_s, time
                ends.append(End(event.id, event.model, event.label, *times, event.source))

        indexed_detections = (
            zip(repeat(index), detections) for index, detections in enumerate(detections_by_stream)
        )
        for index, detection in heapq.merge(*indexed_detections, key=_get_merge_key):
            open_keys = [key for key in self._events_by_key if key[0] == index]
            if isinstance(detection, Offset):
                is_reset = detection.cause == "reset"
                for key in open_keys:
                    if is_reset or key[1] == detection.label:
                        close_event(key, detection.end_s, detection.at_s, has_end=not is_reset)
                continue
            is_accepted = self._accept_onset(index, detection)
            for key in open_keys if detection.kind is EventKind.STATE else ():
                # The next state's event implies the end of this one, unless it is suppressed.
                close_event(key, detection.start_s, detection.at_s, has_end=not is_accepted)
            if is_accepted:
                events.append(event := self._create_event(detection, time))
                if event.kind is not EventKind.UTTERANCE:
                    self._events_by_key[index, event.label] = event
        self.open_events = tuple(self._events_by_key.values())
        return EventChanges(events, ends, closed_events)

    def _accept_onset(self, stream_index: int, onset: Onset) -> bool:
        """Record `onset`, and return False for a duplicate, a cooldown or a missing wake word."""
        thresholds = self.thresholds
        if onset.kind is EventKind.UTTERANCE:
            if onset.label in thresholds.wake:
                self._wake_deadline_s = onset.end_s + thresholds.wake_timeout_s
            elif thresholds.wake and onset.start_s > self._wake_deadline_s:
                return False
            if any(
                other_index != stream_index and _is_same_utterance(other_onset, onset)
                for other_index, other_onset in self._recent_utterances
            ):
                return False
            self._recent_utterances.append((stream_index, onset))
        if onset.at_s < self._cooldown_ends_s.get(onset.label, 0):
            return False
        if cooldown_s := get_label_value(thresholds.cooldown_s, onset.label):
            self._cooldown_ends_s[onset.label] = onset.at_s + cooldown_s
        return True

    def _create_event(self, onset: Onset, time: datetime) -> Event:
        self._event_count += 1
        model, source = onset.prediction.model, onset.prediction.source
        return Event(self._event_count, model, time=time, source=source, **onset._asdict())


def _get_merge_key(entry: tuple[int, Onset | Offset]) -> tuple[float, float]:
    """Order by detection time, and simultaneous onsets of different streams by confidence."""
    _, detection = entry
    return detection.at_s, -detection.confidence if isinstance(detection, Onset) else -math.inf


def _is_same_utterance(first: Onset, second: Onset) -> bool:
    midpoint_s = (second.start_s + second.end_s) / 2
    return (
        abs(second.end_s - first.end_s) < _MAX_END_DIFFERENCE_S
        or first.start_s < midpoint_s < first.end_s
    )
