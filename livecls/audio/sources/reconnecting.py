"""Automatic reconnection of a live source that stalls or disconnects.

Opening and closing block while a sound server or the network hangs, so both run on a background
thread. Later sources are resampled to the rate of the first.
"""

import queue
import threading
from collections.abc import Callable
from itertools import count

from livecls import clock
from livecls.audio.samples import NO_SAMPLES, RATE_HZ, Resampler
from livecls.audio.sources.protocols import POLL_INTERVAL_S, Block, Source
from livecls.errors import LiveclsError
from livecls.workers import WorkerGroup

_MAX_EMPTY_READS = round(5.0 / POLL_INTERVAL_S)
# Exponential backoff. Its limit rises to _MAX_SLOW_BACKOFF_S after _FAST_RETRY_COUNT failures.
_MIN_BACKOFF_S, _MAX_BACKOFF_S, _MAX_SLOW_BACKOFF_S = 0.25, 2.0, 15.0
_FAST_RETRY_COUNT = 60
# The cause of the disconnection is reported for this many retries, and then the reopen error.
_SILENT_RETRY_COUNT = 3
_MIN_REOPEN_INTERVAL_S = 1.0


class ReconnectingSource:
    """Wraps a live source and reopens it on failure. An outage is reported as `skipped_s`."""

    live = True

    def __init__(
        self,
        initial_source: Source | LiveclsError,
        reopen_source: Callable[[], Source],
        name: str,
        *,
        exit_timeout_s: float = 0.0,
    ):
        """If `initial_source` is an error, start in the disconnected state.

        Interpreter exit waits up to `exit_timeout_s` seconds for `reopen_source` to return.
        """
        self._reopen_source, self._reopened_sources = reopen_source, queue.SimpleQueue[Source]()
        self._workers = WorkerGroup("reopen", exit_timeout_s=exit_timeout_s)
        self._close_lock = threading.Lock()
        self._source: Source | None = None
        self._error_message, self._capture_end_s = "", clock.get_time_s()
        self._empty_read_count, self._attached_s = 0, clock.get_time_s()
        self._is_first_block = True
        self.name, self.rate_hz, self.channels = name, RATE_HZ, 1
        if isinstance(initial_source, LiveclsError):
            self._handle_disconnect(str(initial_source))
        else:
            self.rate_hz = initial_source.rate_hz
            self._attach_source(initial_source)
            self._is_first_block = False

    def read(self, idle_s: float = 0.0) -> Block | None:
        """Return the next block. While disconnected, it is empty and has an `error_message`."""
        if self._source is None:
            try:
                self._attach_source(self._reopened_sources.get(timeout=POLL_INTERVAL_S))
            except queue.Empty:
                return Block(NO_SAMPLES, error_message=self._error_message)
        assert self._source is not None
        try:
            block = self._source.read(0.0 if self._empty_read_count else idle_s)
        except LiveclsError as error:
            self._handle_disconnect(str(error))
            return Block(NO_SAMPLES, error_message=self._error_message)
        if block is None:
            return None
        if not (len(block.samples) or block.skipped_s):
            self._empty_read_count += 1
            if self._empty_read_count >= _MAX_EMPTY_READS:
                self._handle_disconnect(
                    f"{self.name!r} has stopped sending audio. Check that it is connected."
                )
            return Block(NO_SAMPLES, error_message=self._error_message)
        duration_s = len(block.samples) / self._source.rate_hz
        capture_end_s = clock.get_time_s() - block.age_s
        gap_s = (
            max(0, capture_end_s - duration_s - self._capture_end_s)
            if self._is_first_block
            else block.skipped_s
        )
        self._capture_end_s = capture_end_s
        self._empty_read_count, self._error_message, self._is_first_block = 0, "", False
        return Block(self._resampler(block.samples), gap_s, block.age_s)

    def close(self) -> None:
        with self._close_lock:
            self._workers.cancel()
        if source := self._source or (
            None if self._reopened_sources.empty() else self._reopened_sources.get()
        ):
            source.close()

    def _attach_source(self, source: Source) -> None:
        self._source, self.name, self.channels = source, source.name, source.channels
        self._resampler = Resampler(source.rate_hz, self.rate_hz)
        self._empty_read_count, self._attached_s = 0, clock.get_time_s()
        self._is_first_block = True

    def _handle_disconnect(self, error_message: str) -> None:
        failed_source, self._source, self._error_message = self._source, None, error_message
        delay_s = max(0, self._attached_s + _MIN_REOPEN_INTERVAL_S - clock.get_time_s())
        self._workers.start(self._run_reconnect_loop, failed_source, delay_s)

    def _run_reconnect_loop(self, failed_source: Source | None, delay_s: float) -> None:
        if failed_source:
            failed_source.close()
        for failure_count in count():
            if self._workers.wait_for_cancellation(delay_s):
                return
            try:
                source = self._reopen_source()
            except LiveclsError as error:
                if failure_count >= _SILENT_RETRY_COUNT or not failed_source:
                    self._error_message = str(error)
                max_delay_s = (
                    _MAX_BACKOFF_S if failure_count < _FAST_RETRY_COUNT else _MAX_SLOW_BACKOFF_S
                )
                delay_s = min(max(2 * delay_s, _MIN_BACKOFF_S), max_delay_s)
                continue
            with self._close_lock:
                if not self._workers.is_cancelled:
                    self._reopened_sources.put(source)
                    return
            source.close()
