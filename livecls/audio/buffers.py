"""Preallocated audio buffers: the capture ring buffer and a stream's sample buffer."""

import threading

import numpy as np

from livecls.audio.samples import Samples


class RingBuffer:
    """A single-producer, single-consumer buffer of `capacity` float32 frames.

    An overrun overwrites the oldest frames and is counted. Frames are copied as raw bytes, because
    NumPy's code is evicted from the CPU caches between blocks.
    """

    def __init__(self, capacity: int, channel_count: int) -> None:
        self._channel_count, self._frame_bytes = (
            channel_count,
            channel_count * np.float32().itemsize,
        )
        self._buffer = memoryview(bytearray(capacity * self._frame_bytes))
        # Cumulative byte offsets, not wrapped to the capacity.
        self._write_offset = self._read_offset = self._notify_offset = 0
        self.is_closed = False
        # Held only for a copy, so the audio callback never waits for the model.
        self._lock = threading.Lock()
        self._data_available = threading.Condition(self._lock)

    def write(self, frames: Samples) -> None:
        """Append float32 `frames` of shape (frames, channels), without waiting for the reader."""
        buffer_size, data = len(self._buffer), frames.tobytes()
        retained = data[-buffer_size:]
        with self._lock:
            self._write_offset += len(data)
            start = (self._write_offset - len(retained)) % buffer_size
            contiguous_size = min(len(retained), buffer_size - start)
            self._buffer[start : start + contiguous_size] = retained[:contiguous_size]
            self._buffer[: len(retained) - contiguous_size] = retained[contiguous_size:]
            if self._write_offset >= self._notify_offset:
                self._data_available.notify()

    def close(self) -> None:
        """Mark the end of the input. `read` no longer waits, and returns the unread frames."""
        with self._lock:
            self.is_closed = True
            self._data_available.notify()

    def read(self, *, timeout_s: float, min_frames: int = 1) -> tuple[Samples, int]:
        """Wait up to `timeout_s` for `min_frames`, then consume all unread frames.

        Return them with shape (frames, channels), and the number of frames overwritten before them.
        """
        buffer_size = len(self._buffer)
        with self._lock:
            self._notify_offset = self._read_offset + min_frames * self._frame_bytes
            if self._write_offset < self._notify_offset and not self.is_closed:
                self._data_available.wait(timeout_s)
            unread_size = self._write_offset - self._read_offset
            self._read_offset = self._write_offset
            byte_count = min(unread_size, buffer_size)
            start = (self._write_offset - byte_count) % buffer_size
            wrapped = self._buffer[: max(0, start + byte_count - buffer_size)]
            content = b"".join((self._buffer[start : start + byte_count], wrapped))
        shape = byte_count // self._frame_bytes, self._channel_count
        overrun_count = (unread_size - byte_count) // self._frame_bytes
        return np.ndarray(shape, np.float32, content), overrun_count


class SampleBuffer:
    """A stream's mono samples: `history_samples` already consumed, then the pending samples."""

    def __init__(self, *, hop_samples: int, history_samples: int, max_pending_hops: int) -> None:
        self._hop_samples, self._history_samples = hop_samples, history_samples
        self._audio = np.zeros(history_samples + 2 * max_pending_hops * hop_samples, np.float32)
        self.clear()

    def clear(self) -> None:
        """Discard the history and the pending samples."""
        self._read_index = self._write_index = 0

    def count_pending_hops(self, samples: Samples) -> int:
        """Return the number of whole hops that would be pending after appending `samples`."""
        return (self._write_index - self._read_index + len(samples)) // self._hop_samples

    def append_samples(self, samples: Samples) -> None:
        """Append `samples`, first discarding excess history if the buffer would overflow."""
        audio = self._audio
        if self._write_index + len(samples) > len(audio):
            discard_count = self._read_index - self._history_samples
            audio[: self._write_index - discard_count] = audio[discard_count : self._write_index]
            self._read_index = self._history_samples
            self._write_index -= discard_count
        audio[self._write_index : self._write_index + len(samples)] = samples
        self._write_index += len(samples)

    def consume_hops(self) -> Samples:
        """Move all whole pending hops to the history, and return a view of them."""
        start = self._read_index
        self._read_index += (self._write_index - start) // self._hop_samples * self._hop_samples
        return self._audio[start : self._read_index]

    def get_history(self, hops_ago: int, length: int) -> Samples:
        """Return a view of up to `length` samples, ending `hops_ago` hops before the read index."""
        end = self._read_index - hops_ago * self._hop_samples
        return self._audio[max(0, end - length) : end]
