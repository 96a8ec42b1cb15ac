"""A bounded queue of MQTT events, each kept until the broker acknowledges it."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from livecls.runtime.source_queue import compute_backpressure_size

MAX_QUEUED_MESSAGES = 1000


class Message(NamedTuple):
    """An event's MQTT message, with an expiry time."""

    topic: str
    payload: str
    expires_s: float  # On `livecls.clock`, which also advances during system suspend.
    expired_topic: str  # Replaces `topic` after `expires_s`.


class Outbox:
    """Queued and in-flight messages.

    `put`, `needs_backpressure` and `len` are thread-safe. The rest is for the publishing thread.
    """

    def __init__(self) -> None:
        self.dropped_count = 0
        self._queued_messages, self._lock = deque[Message](), threading.Lock()
        self._in_flight: dict[int, Message] = {}

    def __len__(self) -> int:
        return len(self._queued_messages) + len(self._in_flight)

    @property
    def needs_backpressure(self) -> bool:
        """Whether a file or pipe must wait before calling `put`."""
        return len(self._queued_messages) >= compute_backpressure_size(MAX_QUEUED_MESSAGES)

    def put(self, message: Message) -> None:
        """Append `message`. When the queue is full, its oldest message is dropped."""
        with self._lock:
            self._queued_messages.append(message)
            if len(self._queued_messages) > MAX_QUEUED_MESSAGES:
                self._queued_messages.popleft()
                self.dropped_count += 1

    def dequeue_messages(self, max_in_flight: int) -> Iterator[Message]:
        """Yield the oldest messages. Call `mark_in_flight` for each before requesting the next."""
        while self._queued_messages and len(self._in_flight) < max_in_flight:
            with self._lock:
                message = self._queued_messages.popleft()
            yield message

    def mark_in_flight(self, message_id: int, message: Message) -> None:
        """Retain the published `message` until `message_id` is acknowledged."""
        self._in_flight[message_id] = message

    def acknowledge_message(self, message_id: int) -> None:
        """Discard the in-flight message with `message_id`, if there is one."""
        self._in_flight.pop(message_id, None)

    def requeue_in_flight(self) -> None:
        """Move the unacknowledged messages of a lost connection to the queue's front, in order."""
        with self._lock:
            self._queued_messages.extendleft(reversed(self._in_flight.values()))
            self._in_flight.clear()
