"""The interface between audio sources and the inference thread."""

from typing import NamedTuple, Protocol

from livecls.audio.samples import Samples

POLL_INTERVAL_S = 0.2  # The timeout of a live source's `read`, in addition to `idle_s`.


class Block(NamedTuple):
    """Mono `samples` that follow a gap of `skipped_s`. The last was captured `age_s` ago."""

    samples: Samples
    skipped_s: float = 0.0
    age_s: float = 0.0
    error_message: str = ""  # The cause, while a live source is disconnected.


class Source(Protocol):
    """A mono audio stream at `rate_hz`. `channels` is the count before downmixing."""

    name: str
    rate_hz: int
    channels: int
    live: bool  # Only a live source may drop audio. Other sources apply backpressure.

    def read(self, idle_s: float = 0.0) -> Block | None:
        """Return the next block, or None at the end of input. A timeout returns an empty block.

        The caller needs at least `idle_s` of audio, so the source may block until it has that much.
        """

    def close(self) -> None: ...
