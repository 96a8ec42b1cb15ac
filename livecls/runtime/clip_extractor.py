"""Extraction of each event's audio, with pre-roll and post-roll, from an in-memory buffer."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from livecls.audio.samples import Samples
from livecls.detection.events import Event, EventKind
from livecls.runtime.recent_audio import RecentAudio
from livecls.runtime.session import Update

_PRE_ROLL_S, _MAX_CLIP_S = 0.7, 12.0
# Maximum duration after `at_s`. A clip ends earlier at `_OFFSET_POST_ROLL_S` after its `End`.
_POST_ROLL_S_BY_KIND = {EventKind.UTTERANCE: 0.25, EventKind.INTERVAL: 9.0, EventKind.STATE: 0.0}
_OFFSET_POST_ROLL_S = 0.7


class EventClip(NamedTuple):
    """An event and its mono audio at `rate_hz`."""

    event: Event
    samples: Samples
    rate_hz: int


class ClipExtractor:
    """Buffers the last `_MAX_CLIP_S` of a source at `rate_hz`, and slices event clips from it."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz, self._audio = rate_hz, RecentAudio(rate_hz, _MAX_CLIP_S)
        self._pending_clips: dict[int, tuple[Event, float]] = {}  # Event id -> (event, clip end).

    def process_update(self, update: Update, selected_events: Iterable[Event]) -> list[EventClip]:
        """Buffer `update`, start clips for `selected_events`, and return any completed clips."""
        has_gap = self._audio.has_gap_before(update.samples, update.position_s)
        clips = self.flush() if has_gap else []
        self._audio.append_samples(update.samples, update.position_s)
        for event in selected_events:
            post_roll_s = _POST_ROLL_S_BY_KIND[event.kind]
            self._pending_clips[event.id] = event, event.at_s + post_roll_s
        for end in update.ends:
            if end.id in self._pending_clips:
                event, clip_end_s = self._pending_clips[end.id]
                clip_end_s = min(clip_end_s, max(end.end_s, event.at_s) + _OFFSET_POST_ROLL_S)
                self._pending_clips[end.id] = event, clip_end_s
        return clips + self.flush(update.position_s)

    def flush(self, until_s: float = math.inf) -> list[EventClip]:
        """Remove and return the clips that end by `until_s`, truncated to the buffered audio."""
        due_clips = [entry for entry in self._pending_clips.values() if entry[1] <= until_s]
        clips = []
        for event, clip_end_s in due_clips:
            del self._pending_clips[event.id]
            clip_start_s = max(event.start_s - _PRE_ROLL_S, clip_end_s - _MAX_CLIP_S)
            samples = self._audio.get_samples(clip_start_s, clip_end_s)
            clips.append(EventClip(event, samples, self._rate_hz))
        return clips
