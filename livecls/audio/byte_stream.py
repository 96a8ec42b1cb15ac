"""A forward-only byte stream with lookahead: the common reader for files, pipes and URLs."""

from collections.abc import Iterator

CHUNK_BYTES = 65536


class ByteStream:
    """An exception from `chunks` ends the stream and is stored in `error`.

    FFmpeg calls `read`, and an exception cannot unwind through it.
    """

    def __init__(self, chunks: Iterator[bytes], size: int | None = None) -> None:
        self.size = size  # In bytes, if known.
        self.error: BaseException | None = None
        self._chunks, self._buffer = chunks, bytearray()

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self.read():
            yield chunk

    def peek(self, count: int, offset: int = 0) -> bytes:
        """Return `count` bytes from `offset` without consuming them; fewer only at the end."""
        while len(self._buffer) < offset + count and self._fill_buffer():
            pass
        return bytes(self._buffer[offset : offset + count])

    def read(self, count: int = CHUNK_BYTES, /) -> bytes:
        """Consume up to `count` bytes. Block only until the first is available."""
        self.peek(1)
        return self.read_exactly(min(count, len(self._buffer)))

    def read_exactly(self, count: int) -> bytes:
        """Consume `count` bytes, or fewer at the end of the stream."""
        content = self.peek(count)
        del self._buffer[:count]
        return content

    def read_chunks(self, count: int) -> Iterator[bytes]:
        """Consume `count` bytes, yielding them as they arrive."""
        while count and (chunk := self.read(min(count, CHUNK_BYTES))):
            count -= len(chunk)
            yield chunk

    def raise_error(self) -> None:
        """Raise the stored `error`, if there is one."""
        if self.error is not None:
            raise self.error

    def _fill_buffer(self) -> bool:
        if self.error is not None:
            return False
        try:
            self._buffer += next(self._chunks)
        except StopIteration:
            return False
        except BaseException as error:  # KeyboardInterrupt included.
            self.error = error
            return False
        return True
