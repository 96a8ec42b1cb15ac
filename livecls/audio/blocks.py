"""Converting decoded frames, whose format may change, to mono blocks at one sample rate."""

from collections.abc import Iterator

import av
import numpy as np

from livecls.audio.mixer import Mixer
from livecls.audio.samples import NO_SAMPLES, Resampler, Samples
from livecls.audio.sanitize import MAX_FLOAT_PEAK, estimate_full_scale
from livecls.audio.sources.protocols import Block

_MAX_BLOCK_SAMPLES = 2**20  # Over all channels.
# A gap is filled with up to this much silence, so that open events end. The rest is skipped.
_MAX_SILENCE_S = 2.0


class BlockAssembler:
    """Downmixes, scales and resamples decoded frames into blocks at `rate_hz`."""

    def __init__(
        self, rate_hz: int, channel: int, block_s: float, full_scale: float | None
    ) -> None:
        """With a `block_s` of 0, frames are not buffered.

        `full_scale` is the initial estimate for a float codec, and None for any other.
        """
        self.full_scale = full_scale
        self._rate_hz, self._channel, self._block_s = rate_hz, channel, block_s
        self._frame_format: tuple[int, str, str] | None = None

    def add_frame(self, frame: av.AudioFrame, gap_s: float) -> Iterator[Block]:
        """Yield the blocks completed by `frame`, which follows a timestamp gap of `gap_s`."""
        frame_format = frame.sample_rate, frame.layout.name, frame.format.name
        if gap_s or frame_format != self._frame_format:
            yield from self.flush_blocks()
            self._configure_format(frame)
            self._frame_format = frame_format
        if gap_s:
            silence_s = min(gap_s, _MAX_SILENCE_S)
            yield Block(np.zeros(round(silence_s * self._rate_hz), np.float32))
            if gap_s > silence_s:
                yield Block(NO_SAMPLES, skipped_s=gap_s - silence_s)
        yield from self._convert_frame(frame)

    def flush_blocks(self) -> Iterator[Block]:
        """Yield the samples that are still buffered in the converter and the resampler."""
        if self._frame_format is not None:
            self._frame_format = None
            yield from self._convert_frame(None)
            if len(samples := self._resampler(NO_SAMPLES, last=True)):
                yield Block(samples)

    def _configure_format(self, frame: av.AudioFrame) -> None:
        channel_count = frame.layout.nb_channels
        frame_size = min(
            round(self._block_s * frame.sample_rate), _MAX_BLOCK_SAMPLES // channel_count
        )
        # On a busy machine, starting threads for each file takes longer than decoding it.
        self._float_converter = av.AudioResampler("flt", frame_size=frame_size, threads=1)
        self._mixer = Mixer(min(self._channel, channel_count))
        self._resampler = Resampler(frame.sample_rate, self._rate_hz)

    def _convert_frame(self, frame: av.AudioFrame | None) -> Iterator[Block]:
        for converted in self._float_converter.resample(frame):
            samples = self._mixer(converted.to_ndarray().reshape(converted.samples, -1))
            yield Block(self._resampler(self._scale_samples(samples)))

    def _scale_samples(self, samples: Samples) -> Samples:
        if self.full_scale is not None:
            self.full_scale = max(self.full_scale, estimate_full_scale(samples))
            samples /= np.float32(self.full_scale)
        return samples.clip(-MAX_FLOAT_PEAK, MAX_FLOAT_PEAK, out=samples)
