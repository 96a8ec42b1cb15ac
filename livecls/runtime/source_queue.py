"""A queue worker that several sources share, with an overflow policy per source."""

from collections.abc import Callable

from livecls.bounded_queue import QueueWorker


def compute_backpressure_size(max_size: int) -> int:
    """Return the queue length at which a file blocks. The rest is reserved for live sources."""
    return max(1, max_size // 4)


class SourceQueueWorker[Item](QueueWorker[Item]):
    """Blocks a file or pipe early, so that its backlog neither blocks nor evicts live items.

    A live source never blocks. If live sources fill the queue, its oldest item is dropped.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Item]], float | None],
        *,
        max_size: int,
        batch_size: int = 500,
    ) -> None:
        self._backpressure_size = compute_backpressure_size(max_size)
        self._is_blocking_by_source: dict[str | None, bool] = {}
        super().__init__(process_batch, max_size=max_size, batch_size=batch_size)

    @property
    def is_blocking(self) -> bool:
        """Whether backpressure applies to any source."""
        with self._condition:
            return any(self._is_blocking_by_source.values())

    def register_source(self, source_id: str | None, *, is_live: bool) -> None:
        """Set the overflow policy of `source_id`."""
        with self._condition:
            self._is_blocking_by_source[source_id] = not is_live
            self._condition.notify_all()

    def put_from_source(self, source_id: str | None, item: Item) -> None:
        """Enqueue `item`, applying the overflow policy of `source_id`."""
        with self._condition:
            while (
                self._is_blocking_by_source.get(source_id)
                and len(self) >= self._backpressure_size
                and not self.is_closed
            ):
                self._condition.wait()
            self.put(item)

    def release_backpressure(self) -> None:
        """Stop blocking every registered source."""
        with self._condition:
            self._is_blocking_by_source.clear()
            self._condition.notify_all()
