"""Audio playback on the default output device."""

from collections import deque
from contextlib import suppress

from livecls.audio.samples import Samples
from livecls.audio.sources.devices import load_portaudio
from livecls.audio.sources.streams import close_stream
from livecls.errors import DeviceError

_MAX_QUEUED_BLOCKS = 8


class AudioPlayer:
    """Plays mono blocks of up to `block_samples`. It is a no-op if no output device opens."""

    def __init__(self, *, rate_hz: int, block_samples: int) -> None:
        self._queue: deque[Samples] = deque(maxlen=_MAX_QUEUED_BLOCKS)
        self._stream = None
        with suppress(DeviceError), suppress(load_portaudio().PortAudioError):
            self._stream = load_portaudio().OutputStream(
                samplerate=rate_hz, channels=1, blocksize=block_samples, callback=self._fill_output
            )
            self._stream.start()

    def play(self, samples: Samples) -> None:
        """Queue `samples` without blocking. A full queue drops its oldest block."""
        self._queue.append(samples)

    def close(self) -> None:
        if self._stream is not None:
            close_stream(self._stream)

    def _fill_output(self, output: Samples, *_timing_and_flags: object) -> None:
        output.fill(0)
        if self._queue:
            samples = self._queue.popleft()
            output[: len(samples), 0] = samples
