"""The bounded queue of events from the inference thread to the user's code."""

import time
from collections.abc import Callable

from livecls.bounded_queue import BoundedQueue
from livecls.detection.events import Capture, End, Event
from livecls.runtime.results import Status
from livecls.runtime.session import Update

MAX_QUEUED_EVENTS = 256
POLL_INTERVAL_S = 0.2  # On Windows, Ctrl-C cannot interrupt a wait without a timeout.


class EventQueue:
    """A session `Observer`. When full, it drops its oldest event if `is_live`, or else blocks."""

    def __init__(
        self, *, is_live: bool, include_ends: bool, on_status: Callable[[Status], None]
    ) -> None:
        self.on_status, self._is_live, self._include_ends = on_status, is_live, include_ends
        # Each item has the monotonic time at which it was enqueued.
        self._items = BoundedQueue[tuple[float, Event | End | Capture]](
            MAX_QUEUED_EVENTS, is_blocking=not is_live
        )
        self.error: BaseException | None = None

    def on_update(self, update: Update) -> None:
        """Enqueue the update's events and captures, and its ends if `include_ends` is set."""
        items: list[Event | End | Capture] = [*update.captures, *update.events]
        items += update.ends if self._include_ends else ()
        for item in sorted(items, key=lambda item: item.at_s):
            self._items.put((time.monotonic(), item))
            if self._items.pop_dropped_count():
                self.on_status(Status("dropped", "Dropped the oldest event. Read events sooner."))

    def on_end(self, error: BaseException | None) -> None:
        """Mark the end of the input. Only the first `error` is kept."""
        if error is not None and self.error is None:
            self.error = error
        self._items.close()

    def wait_for_event(self) -> bool:
        """Wait up to `POLL_INTERVAL_S` for an event. Return False once ended and empty."""
        return self._items.wait_for_item(POLL_INTERVAL_S)

    def pop_event(self, max_age_s: float | None) -> Event | End | Capture | None:
        """Return the oldest item, or None. Live items older than `max_age_s` are discarded."""
        while items := self._items.pop_items(1):
            enqueued_s, event = items[0]
            if not self._is_live or max_age_s is None or time.monotonic() - enqueued_s <= max_age_s:
                return event
        return None

    def close(self) -> None:
        """Discard queued items, and unblock the producer and consumers."""
        self._items.close()
        self._items.pop_items()

    def raise_error(self) -> None:
        """Raise and clear the error that ended the input, if there is one."""
        error, self.error = self.error, None
        if error is not None:
            raise error
