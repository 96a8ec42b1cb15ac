"""Background threads with explicit cancellation, and timeouts for calls that may block forever."""

import atexit
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from livecls.errors import SoundServerTimeoutError


class WorkerGroup:
    """Daemon threads that are cancelled and joined together. The package starts no other thread.

    Cancellation is cooperative: a worker checks `is_cancelled`, sleeps in `wait_for_cancellation`,
    or is unblocked by `on_cancel`, which must be idempotent and must not block. At interpreter exit
    the group is cancelled, and joined for up to `exit_timeout_s` seconds.
    """

    def __init__(
        self,
        name: str,
        *,
        on_cancel: Callable[[], object] | None = None,
        exit_timeout_s: float = 0.0,
    ) -> None:
        self.name, self.exit_timeout_s = name, exit_timeout_s
        self._on_cancel, self._cancelled = on_cancel, threading.Event()

    def start[**Parameters](
        self,
        function: Callable[Parameters, object],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> None:
        """Call `function` with the given arguments on a new thread of this group."""
        _WorkerThread(self, partial(function, *args, **kwargs)).start()

    @property
    def is_running(self) -> bool:
        """Whether a thread of this group, other than the calling thread, is alive."""
        return any(thread.group is self for thread in _list_worker_threads())

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled.is_set()

    def wait_for_cancellation(self, timeout_s: float) -> bool:
        """Sleep for `timeout_s` seconds or until `cancel` is called. Return `is_cancelled`."""
        return self._cancelled.wait(timeout_s)

    def cancel(self) -> None:
        """Request that the threads return, without waiting for them."""
        self._cancelled.set()
        if self._on_cancel:
            self._on_cancel()

    def join(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s` seconds in total, and return whether every thread has ended.

        `timeout_s` may be `math.inf`. A worker may join its own group: it is not waited for.
        """
        deadline_s = time.monotonic() + timeout_s
        for thread in _list_worker_threads():
            if thread.group is self:
                thread.join(None if timeout_s == math.inf else deadline_s - time.monotonic())
        return not self.is_running

    def stop(self, timeout_s: float) -> bool:
        """Call `cancel`, and return the result of `join`."""
        self.cancel()
        return self.join(timeout_s)


class _WorkerThread(threading.Thread):
    def __init__(self, group: WorkerGroup, function: Callable[[], object]) -> None:
        super().__init__(target=function, name=f"livecls-{group.name}", daemon=True)
        self.group = group


@atexit.register
def stop_all_workers(timeout_s: float | None = None) -> bool:
    """Cancel every running group of this process, and return whether all threads have ended.

    This waits up to `timeout_s` seconds in total, or by default each group's `exit_timeout_s`.
    """
    start_s, joined_groups = time.monotonic(), set[WorkerGroup]()
    # A worker may start another group before it returns.
    while groups := {thread.group for thread in _list_worker_threads()} - joined_groups:
        for group in groups:
            group.cancel()
        for group in groups:
            deadline_s = start_s + (group.exit_timeout_s if timeout_s is None else timeout_s)
            group.join(deadline_s - time.monotonic())
        joined_groups |= groups
    return not _list_worker_threads()


def call_with_timeout[T](timeout_s: float, function: Callable[[], T]) -> T:
    """Call `function` on a worker thread, and raise DeviceError after `timeout_s`.

    A result that arrives after the timeout is closed, if it has a `close` method.
    """
    future = Future[T]()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    def close_late_result(_: object) -> None:
        if not future.exception():
            getattr(future.result(), "close", lambda: None)()

    WorkerGroup("open").start(run_function)
    if wait([future], timeout_s).done:
        return future.result()
    future.add_done_callback(close_late_result)
    raise SoundServerTimeoutError(timeout_s)


def _list_worker_threads() -> list[_WorkerThread]:
    """Return the live threads of every group, except the calling thread."""
    return [
        thread
        for thread in threading.enumerate()
        if isinstance(thread, _WorkerThread)
        and thread.is_alive()
        and thread is not threading.current_thread()
    ]
