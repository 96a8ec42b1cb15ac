"""The source for files, pipes and finite URLs."""

import time
from collections.abc import Iterator

from livecls.audio.decode import Decoder
from livecls.audio.sources.protocols import Block

PACED_BLOCK_S = 0.04
_MAX_PACING_LAG_S = 0.25


class FileSource:
    """Reads `decoder` as fast as it decodes, or in real time if `paced`."""

    live = False

    def __init__(self, decoder: Decoder, name: str, *, paced: bool) -> None:
        self._decoder, self.name = decoder, name
        self.rate_hz, self.channels = self._decoder.rate_hz, self._decoder.channels
        self._blocks = self._pace_blocks() if paced else self._decoder.read_blocks()

    @property
    def duration_s(self) -> float:
        """The estimated duration in seconds, or 0 if it is unknown."""
        return self._decoder.get_duration()

    def read(self, idle_s: float = 0.0) -> Block | None:
        return next(self._blocks, None)

    def close(self) -> None:
        self._decoder.close()

    def _pace_blocks(self) -> Iterator[Block]:
        block_samples, deadline_s = round(PACED_BLOCK_S * self.rate_hz), time.monotonic()
        for block in self._decoder.read_blocks():
            samples = block.samples
            if block.skipped_s:
                yield block._replace(samples=samples[:0])
            for start in range(0, len(samples), block_samples):
                now_s = time.monotonic()
                # After a pause, reset the schedule instead of emitting the backlog in a burst.
                deadline_s = (
                    deadline_s if now_s - deadline_s < _MAX_PACING_LAG_S else now_s
                ) + block_samples / self.rate_hz
                time.sleep(max(0, deadline_s - now_s))
                yield Block(samples[start : start + block_samples])
