"""The microphone source. PortAudio's capture thread writes to a ring buffer."""

from livecls import clock
from livecls.audio.buffers import RingBuffer
from livecls.audio.mixer import Mixer
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples, check_channel
from livecls.audio.sources.devices import Device, load_portaudio
from livecls.audio.sources.latency import MAX_LAG_S, LatencyLimiter
from livecls.audio.sources.protocols import POLL_INTERVAL_S, Block
from livecls.audio.sources.streams import CaptureStream
from livecls.errors import DeviceError

# One block per hop, because a thread wakeup costs more CPU time than a model step.
_BLOCK_S = HOP_SAMPLES / RATE_HZ
# The resampler delays its output by up to 40 ms. Without this offset, blocks would end on hop
# boundaries and each hop would wait for the next block.
_BLOCK_OFFSET_S = 0.038
# Sound servers report 32 or more channels, regardless of the physical device.
_MAX_PHYSICAL_CHANNELS = 24


class MicrophoneSource:
    """Captures `device` at its default rate. `channel` is 1-based, and 0 downmixes."""

    live = True

    def __init__(self, device: Device, *, channel: int = 0) -> None:
        self.name, self.rate_hz = device.name, device.rate_hz
        check_channel(channel, device.channels, f"The microphone {self.name!r}")
        physical_channels = device.channels if device.channels <= _MAX_PHYSICAL_CHANNELS else 2
        self.channels, self._mixer = max(physical_channels, channel), Mixer(channel)
        self._ring_buffer = RingBuffer(round(2 * MAX_LAG_S * self.rate_hz), self.channels)
        self._latency_limiter = LatencyLimiter(self.rate_hz)
        self._frames_to_skip = (
            0 if self.rate_hz == RATE_HZ else round(_BLOCK_OFFSET_S * self.rate_hz)
        )
        portaudio = load_portaudio()
        try:
            self._stream = CaptureStream(
                device=device.index,
                samplerate=self.rate_hz,
                channels=self.channels,
                dtype="float32",
                blocksize=round(_BLOCK_S * self.rate_hz),
                callback=self._handle_capture,
                finished_callback=self._handle_finish,
            )
        except portaudio.PortAudioError as error:
            self._release_buffer()
            raise DeviceError(
                f"Cannot open the microphone {self.name!r} ({error.args[0]}). "
                "Close other programs that use it, or pick another from `livecls devices`."
            ) from error

    @property
    def is_interrupted(self) -> bool:
        """Whether a device rescan has closed the stream."""
        return self._stream.is_interrupted

    def read(self, idle_s: float = 0.0) -> Block:
        """Return the captured samples, if any, or raise DeviceError if the stream has stopped."""
        min_frames = max(1, round(idle_s * self.rate_hz))
        frames, overrun_count = self._ring_buffer.read(
            timeout_s=POLL_INTERVAL_S + idle_s, min_frames=min_frames
        )
        if len(frames):
            samples = self._mixer(frames)
            return self._latency_limiter.drop_stale_samples(
                samples, overrun_count=overrun_count, now_s=clock.get_time_s(), idle_s=idle_s
            )
        if self.is_interrupted:
            raise DeviceError(f"Reopening the microphone {self.name!r} after a device rescan.")
        if self._ring_buffer.is_closed:
            raise DeviceError(f"The microphone {self.name!r} was disconnected. Reconnect it.")
        return Block(frames[:, 0])

    def close(self) -> None:
        self._stream.close()
        self._release_buffer()

    def _release_buffer(self) -> None:
        # A stream is in a reference cycle with its callback, so it retains this object.
        self._ring_buffer = RingBuffer(1, self.channels)

    def _handle_finish(self) -> None:
        self._ring_buffer.close()

    def _handle_capture(self, frames: Samples, *_timing_and_flags: object) -> None:
        if self._frames_to_skip:
            frames, self._frames_to_skip = frames[self._frames_to_skip :], 0
        self._ring_buffer.write(frames)
