"""A bounded queue between threads, and a worker that processes one in batches."""

import math
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

from livecls.workers import WorkerGroup

_POLL_INTERVAL_S = 0.05


class BoundedQueue[Item]:
    """A thread-safe FIFO. At `max_size` items, `put` blocks if `is_blocking`, or drops the oldest.

    After `close`, `put` discards its item, no call blocks, and the queued items can still be read.
    """

    def __init__(self, max_size: int, *, is_blocking: bool = False) -> None:
        self._items = deque[Item](maxlen=max_size)
        self._condition = threading.Condition()
        self._is_blocking, self._is_closed = is_blocking, False
        self._enqueued_count = self._dropped_count = 0

    def __len__(self) -> int:
        return len(self._items)

    @property
    def is_blocking(self) -> bool:
        """Whether `put` applies backpressure."""
        return self._is_blocking

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._is_closed

    def set_blocking(self, is_blocking: bool) -> None:
        """Set the overflow policy. False also releases any caller that is blocked in `put`."""
        with self._condition:
            self._is_blocking = is_blocking
            self._condition.notify_all()

    def put(self, item: Item) -> None:
        """Enqueue `item`, applying the overflow policy if the queue is full."""
        with self._condition:
            while self._is_blocking and self._is_full() and not self._is_closed:
                self._condition.wait()
            if not self._is_closed:
                self._dropped_count += self._is_full()
                self._enqueued_count += 1
                self._items.append(item)
                self._condition.notify_all()

    def wait_for_item(self, timeout_s: float | None) -> bool:
        """Wait up to `timeout_s` seconds for an item. Return False once closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self._is_closed, timeout_s)
            return bool(self._items) or not self._is_closed

    def pop_items(self, max_count: int | None = None) -> list[Item]:
        """Dequeue up to `max_count` items (by default all), oldest first, without waiting."""
        with self._condition:
            count = len(self) if max_count is None else min(max_count, len(self))
            self._condition.notify_all()
            return [self._items.popleft() for _ in range(count)]

    def pop_dropped_count(self) -> int:
        """Return the number of items that overflow has dropped since the previous call."""
        with self._condition:
            dropped_count, self._dropped_count = self._dropped_count, 0
        return dropped_count

    def close(self) -> None:
        """Accept no more items, and wake every producer and consumer."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _is_full(self) -> bool:
        return len(self._items) == self._items.maxlen


class QueueWorker[Item](BoundedQueue[Item]):
    """A queue with a consumer thread, which moves slow work off the producer's thread."""

    def __init__(
        self,
        process_batch: Callable[[list[Item]], float | None],
        *,
        max_size: int,
        batch_size: int = 500,
    ) -> None:
        """Start the worker thread.

        `process_batch` receives up to `batch_size` items. It may return a retry delay in seconds:
        if no item arrives within that delay, it is called with `[]`.
        """
        super().__init__(max_size)
        self._process_batch, self._batch_size = process_batch, batch_size
        self._in_progress_count = 0
        self._workers = WorkerGroup("queue", on_cancel=self.close)
        self._workers.start(self._process_queue)

    @property
    def unfinished_count(self) -> int:
        """The number of queued and in-progress items."""
        with self._condition:
            return len(self) + self._in_progress_count

    def flush(self) -> None:
        """Block until every item enqueued before this call is processed or dropped."""
        with self._condition:
            target_count = self._enqueued_count
            self._condition.wait_for(
                lambda: self._enqueued_count - self.unfinished_count >= target_count
            )

    def stop(self, get_deadline_s: Callable[[], float]) -> int:
        """Close and drain the queue until the monotonic deadline. Return `unfinished_count`."""
        self._workers.cancel()
        while (remaining_s := get_deadline_s() - time.monotonic()) > 0:
            if self._workers.join(min(remaining_s, _POLL_INTERVAL_S)):
                break
        with self._condition:
            unfinished_count = self.unfinished_count
            self.pop_items()
        if not unfinished_count:
            self._workers.join(math.inf)
        return unfinished_count

    def _process_queue(self) -> None:
        retry_delay_s = None
        while self.wait_for_item(retry_delay_s):
            with self._condition:
                batch = self.pop_items(self._batch_size)
                self._in_progress_count = len(batch)
            try:
                retry_delay_s = self._process_batch(batch)
            except Exception:
                # The thread must survive a bug, or callers of `put` and `flush` would deadlock.
                traceback.print_exc()
            with self._condition:
                self._in_progress_count = 0
                self._condition.notify_all()
