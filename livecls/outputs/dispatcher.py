"""Dispatching the updates of sessions to the outputs, and closing them within a deadline."""

import math
import threading
import time
from collections.abc import Iterable, Sequence

from livecls.audio.sources.protocols import Source
from livecls.errors import LiveclsError
from livecls.outputs.protocols import Output
from livecls.runtime.results import Status
from livecls.runtime.session import Observer, Update

_SHUTDOWN_TIMEOUT_S = 1.2
# The total that the outputs get even if stopping the source has used up the shutdown timeout.
_MIN_CLOSE_TIMEOUT_S = 0.2


class OutputDispatcher:
    """Forwards the updates and statuses of concurrent sessions to every output."""

    def __init__(self, outputs: Iterable[Output]) -> None:
        self.outputs = list(outputs)
        self._deadline_s = math.inf
        self._observers: dict[str | None, _SessionObserver] = {}  # By source id.

    def create_observer(
        self, source: Source, downstream: Observer, source_id: str | None = None
    ) -> Observer:
        """Return an observer for a new session, which calls the outputs and then `downstream`.

        Further calls from a previous session with this `source_id` no longer reach the outputs.
        Call this method and `close` from one thread.
        """
        if previous_observer := self._observers.get(source_id):
            previous_observer.detach_outputs()
        for output in self.outputs:
            output.handle_source_start(source, source_id)
        outputs = sorted(self.outputs, key=lambda output: not output.receives_updates_first)
        self._observers[source_id] = _SessionObserver(outputs, downstream, source_id)
        return self._observers[source_id]

    def flush(self) -> None:
        """Block until every output has persisted the updates that it received."""
        for output in self.outputs:
            output.flush()

    def request_shutdown(self) -> None:
        """Start the deadline for `close`. It takes no lock, so a signal handler may call it."""
        self._deadline_s = min(self._deadline_s, time.monotonic() + _SHUTDOWN_TIMEOUT_S)

    @property
    def is_shutdown_requested(self) -> bool:
        return self._deadline_s < math.inf

    def release_backpressure(self) -> None:
        """Stop every output from blocking the inference threads."""
        for output in self.outputs:
            output.release_backpressure()

    def close(self) -> None:
        """Close every output, then raise the first LiveclsError, if any.

        There is no deadline unless `request_shutdown` is called, before or during this call.
        """
        for observer in self._observers.values():
            observer.detach_outputs()
        errors, min_deadline_s = [], time.monotonic() + _MIN_CLOSE_TIMEOUT_S
        for output in self.outputs:
            try:
                output.close(lambda: max(self._deadline_s, min_deadline_s))
            except LiveclsError as error:
                errors.append(error)
        if errors:
            raise errors[0]


class _SessionObserver:
    def __init__(
        self, outputs: Sequence[Output], downstream: Observer, source_id: str | None
    ) -> None:
        self._outputs, self._downstream, self._source_id = outputs, downstream, source_id
        # One lock per source, because an output may block a file while holding it.
        self._lock = threading.Lock()

    def on_update(self, update: Update) -> None:
        with self._lock:
            for output in self._outputs:
                output.handle_update(update)
        self._downstream.on_update(update)

    def on_status(self, status: Status) -> None:
        with self._lock:
            for output in self._outputs:
                output.handle_status(status)
        self._downstream.on_status(status)

    def on_end(self, error: Exception | None) -> None:
        self.detach_outputs()
        self._downstream.on_end(error)

    def detach_outputs(self) -> None:
        """End the source in each output, once, and forward no later call to them."""
        with self._lock:
            outputs, self._outputs = self._outputs, ()
            for output in outputs:
                output.handle_source_end(self._source_id)
