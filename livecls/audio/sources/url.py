"""The source for live network streams. A background thread receives and decodes."""

import threading
import time
import zlib
from contextlib import closing, suppress

import numpy as np

from livecls import clock
from livecls.audio.decode import Decoder
from livecls.audio.remote import EXIT_TIMEOUT_S, READ_TIMEOUT_S
from livecls.audio.samples import NO_SAMPLES, Samples
from livecls.audio.sources.protocols import POLL_INTERVAL_S, Block
from livecls.bounded_queue import BoundedQueue
from livecls.errors import AudioError, LiveclsError
from livecls.workers import WorkerGroup

# Servers send in bursts, so late audio is not dropped: a full queue blocks the receiver.
_MAX_QUEUED_BLOCKS = 64
_SUSPEND_THRESHOLD_S = 5.0  # A longer interval between reads indicates a system suspend.
# Two responses are compared over this much audio, for no longer than the timeout.
_FINGERPRINT_S, _COMPARISON_TIMEOUT_S = 60.0, 3.0


class UrlSource:
    """Reads a live `decoder` through a bounded queue."""

    live = True

    def __init__(self, decoder: Decoder) -> None:
        self.name, self.rate_hz, self.channels = decoder.name, decoder.rate_hz, decoder.channels
        self._blocks = BoundedQueue[Samples](_MAX_QUEUED_BLOCKS, is_blocking=True)
        self._last_read_s = clock.get_time_s()
        self._end_error: LiveclsError | None = None
        self._is_complete = False
        self._comparison_lock = threading.Lock()
        self._workers = WorkerGroup(
            "receive", on_cancel=self._blocks.close, exit_timeout_s=EXIT_TIMEOUT_S
        )
        self._workers.start(self._receive_samples, decoder)

    def read(self, idle_s: float = 0.0) -> Block | None:
        """Return the queued samples, or None after a complete file. Raise if the stream failed."""
        if not self._blocks and self._comparison_lock.locked():
            with self._comparison_lock:  # Empty reads would count as a stall, and cause a replay.
                self._last_read_s = clock.get_time_s()
        end_error = self._end_error
        self._blocks.wait_for_item(0 if end_error else POLL_INTERVAL_S)
        blocks = self._blocks.pop_items()
        previous_read_s, self._last_read_s = self._last_read_s, clock.get_time_s()
        # Data buffered before a suspend is stale.
        if self._last_read_s - previous_read_s > _SUSPEND_THRESHOLD_S:
            raise AudioError(f"{self.name} was interrupted while the computer was suspended.")
        if end_error and not blocks:
            if self._is_complete:
                return None
            raise end_error
        return Block(np.concatenate(blocks) if blocks else NO_SAMPLES)

    def close(self) -> None:
        self._workers.cancel()  # It is not joined, because a network read cannot be interrupted.

    def _receive_samples(self, decoder: Decoder) -> None:
        end_error: LiveclsError = AudioError(
            f"{self.name} has stopped sending audio. Check its server."
        )
        checksums: list[int] = []
        sample_count = 0
        try:
            with closing(decoder):
                requested_s = time.monotonic()
                for samples in decoder.read_samples():
                    # At a timeout FFmpeg returns a partial packet, and would then wait again.
                    if (
                        self._workers.is_cancelled
                        or time.monotonic() - requested_s >= READ_TIMEOUT_S
                    ):
                        return
                    if sample_count < _FINGERPRINT_S * self.rate_hz:
                        checksums.append(zlib.crc32(samples.data))
                        sample_count += len(samples)
                    self._blocks.put(samples)
                    requested_s = time.monotonic()
            with self._comparison_lock:
                self._is_complete = not self._workers.is_cancelled and _detect_replay(
                    decoder, checksums
                )
        except LiveclsError as error:
            end_error = error
        finally:
            self._end_error = end_error


def _detect_replay(decoder: Decoder, checksums: list[int]) -> bool:
    """Request the URL again, and return whether its first blocks have the same `checksums`.

    Only that distinguishes a complete file of undeclared length from a stream that was closed.
    """
    deadline_s, match_count = time.monotonic() + _COMPARISON_TIMEOUT_S, 0
    with (
        suppress(LiveclsError),
        closing(
            Decoder(decoder.source, raw_rate_hz=decoder.raw_rate_hz, channel=decoder.channel)
        ) as replay,
    ):
        for checksum, samples in zip(checksums, replay.read_samples(), strict=False):
            if checksum != zlib.crc32(samples.data):
                return False
            match_count += 1
            if time.monotonic() > deadline_s:
                return len(set(checksums[:match_count])) > 2  # A muted live stream repeats too.
    return 0 < match_count == len(checksums)
