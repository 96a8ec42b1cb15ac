"""Decoding of a file, pipe or URL in any format that FFmpeg supports, through PyAV."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import av
import numpy as np

from livecls.audio.blocks import BlockAssembler
from livecls.audio.byte_stream import ByteStream
from livecls.audio.demuxing import Segment, open_segments
from livecls.audio.diagnostics import log_warning, translate_error
from livecls.audio.samples import (
    MAX_CHANNELS,
    NO_SAMPLES,
    RATE_HZ,
    Resampler,
    Samples,
    check_channel,
    check_rate,
)
from livecls.audio.sources.protocols import Block
from livecls.audio.track import Track
from livecls.errors import AudioError, DamagedAudioError, SettingsError
from livecls.url_arguments import encode_url_credentials
from livecls.urls import get_redacted_url, redact_all_urls

MAX_CLIP_MINUTES = 60
_BLOCK_S = 5.0
# A file in a float codec is scanned this far for its full scale. Later audio can still raise it.
_SCALE_SCAN_S = 60.0
_FLOAT_CODECS = ("pcm_f", "wavpack")
# FFmpeg otherwise probes WAV data for an embedded surround bitstream, which is slow.
_COMMON_OPTIONS = {"max_probe_packets": "1"}


class Decoder:
    """The default audio track of a file, pipe (by descriptor) or URL, as mono at its first rate.

    Damaged input yields all the audio that can be decoded, and then raises DamagedAudioError.
    """

    def __init__(
        self, source: Path | int | str, *, raw_rate_hz: int | None = None, channel: int = 0
    ) -> None:
        if raw_rate_hz is not None:
            check_rate(raw_rate_hz)
        self.name, self.source = _check_source(source), source
        self.raw_rate_hz, self.channel = raw_rate_hz, channel
        self.is_live = isinstance(source, str)  # Cleared if the URL's content is finite.
        self._duration_s, self._format_name, self._codec_name = 0.0, "", ""
        self._has_frames = False
        self._frames = self._decode_source()
        try:
            first_item = next(self._frames, None)
            self._prefetched = [first_item] if first_item else []
            self.rate_hz = first_item[1].sample_rate if first_item else RATE_HZ
            self.channels = first_item[1].layout.nb_channels if first_item else 1
            check_rate(self.rate_hz)
            check_channel(channel, self.channels, self.name)
        except BaseException:
            self.close()
            raise

    def get_duration(self) -> float:
        """Return an estimate in seconds, or 0 if there is none."""
        if self._format_name == "ogg" and isinstance(self.source, Path) and self.source.is_file():
            # Its segments are not seekable, and only the last page has the duration.
            with suppress(av.FFmpegError), av.open(f"file:{self.source}", "r", "ogg") as container:
                return (container.duration or 0) / av.time_base
        return self._duration_s

    def read_blocks(self) -> Iterator[Block]:
        """Yield the audio at `rate_hz`, with the gaps in the container's timestamps."""
        full_scale = 1.0 if self._codec_name.startswith(_FLOAT_CODECS) else None
        # A pipe may be live, so its frames are not buffered into large blocks.
        is_file = isinstance(self.source, Path) and self.source.is_file()
        if full_scale and is_file:
            full_scale = self._scan_full_scale()
        block_s = _BLOCK_S if is_file else 0.0
        return self._assemble_blocks(
            BlockAssembler(self.rate_hz, self.channel, block_s, full_scale)
        )

    def read_samples(self) -> Iterator[Samples]:
        """Yield the mono float32 arrays of `read_blocks`, without the gap durations."""
        return (block.samples for block in self.read_blocks())

    def read_resampled(self, rate_hz: int) -> Iterator[Samples]:
        """Yield the audio at `rate_hz`. Damage is logged as a warning instead of raised."""
        resampler = Resampler(self.rate_hz, rate_hz)
        try:
            yield from map(resampler, self.read_samples())
        except DamagedAudioError as error:
            log_warning(error)
        yield resampler(NO_SAMPLES, last=True)

    def close(self) -> None:
        self._frames.close()

    def _assemble_blocks(self, assembler: BlockAssembler) -> Iterator[Block]:
        try:
            for gap_s, frame in chain(self._prefetched, self._frames):
                yield from assembler.add_frame(frame, gap_s)
        except AudioError:
            yield from assembler.flush_blocks()
            raise
        yield from assembler.flush_blocks()

    def _scan_full_scale(self) -> float | None:
        assembler, sample_count = BlockAssembler(self.rate_hz, self.channel, _BLOCK_S, 1.0), 0
        with suppress(AudioError), closing(Decoder(self.source)) as decoder:
            for block in decoder._assemble_blocks(assembler):
                sample_count += len(block.samples)
                if sample_count > _SCALE_SCAN_S * self.rate_hz:
                    break
        return assembler.full_scale

    def _decode_source(self) -> Generator[tuple[float, av.AudioFrame], None, None]:
        # The demuxer is unknown until the input is open, so each receives the others' options.
        warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=r"livecls\.")
        address = (
            encode_url_credentials(self.source) if isinstance(self.source, str) else self.source
        )
        damage = ""
        try:
            with closing(open_segments(address, self.raw_rate_hz)) as segments:
                for segment in segments:
                    try:
                        damage = (yield from self._decode_segment(segment)) or damage
                    except av.FFmpegError:
                        _raise_read_error(segment)
                        raise
        except (av.FFmpegError, OSError, EOFError, AudioError) as error:
            # The chained exception could expose a URL's password.
            raise self._translate_error(error) from None
        if damage:
            raise self._translate_error(EOFError(damage))

    def _decode_segment(
        self, segment: Segment
    ) -> Generator[tuple[float, av.AudioFrame], None, str]:
        """Yield (gap_s, frame), and return a description of any damage."""
        timeouts_s = None
        if isinstance(self.source, str) and isinstance(segment.file, str):
            from livecls.audio.remote import TIMEOUTS_S

            timeouts_s = TIMEOUTS_S
        options = _COMMON_OPTIONS | segment.options
        with av.open(
            segment.file, "r", segment.demuxer, container_options=options, timeout=timeouts_s
        ) as container:
            track = Track(container)
            if track.format_name in ("hls", "dash") and not container.duration:
                raise SettingsError(
                    f"{self.name} is a live playlist. Pipe it in: "
                    "ffmpeg -i URL -f wav - | livecls --input -"
                )
            if not self._has_frames:
                # A live MP3 stream may include the duration header of its first file.
                has_duration = track.declared_s and track.format_name != "mp3"
                self.is_live &= not (segment.is_finite or has_duration)
                self._duration_s = segment.duration_s or (container.duration or 0) / av.time_base
                self._format_name = track.format_name
                self._codec_name = track.stream.codec_context.name
            if (channel_count := track.stream.codec_context.channels) > MAX_CHANNELS:
                raise AudioError(
                    f"it has {channel_count} channels, and the maximum is {MAX_CHANNELS}. "
                    "Extract the channels that you need"
                )
            for item in track.decode_frames(is_live=self.is_live):
                self._has_frames = True
                yield item
            _raise_read_error(segment)
            truncation = track.describe_truncation()
        # Audio editors keep the original header when they trim an MP3 file.
        if truncation and track.format_name == "mp3":
            log_warning(f"{self.name} may be truncated: {truncation}.")
            return track.damage
        return truncation or track.damage

    def _translate_error(self, error: Exception) -> AudioError:
        return translate_error(
            error, self.source, self.name, has_frames=self._has_frames, is_live=self.is_live
        )


def _raise_read_error(segment: Segment) -> None:
    if isinstance(segment.file, ByteStream):
        segment.file.raise_error()


def _check_source(source: Path | int | str) -> str:
    """Return the name to show for `source`. Raise AudioError if a path is not a file."""
    if isinstance(source, int):
        return "standard input"
    if isinstance(source, str):
        return get_redacted_url(source)
    if not source.exists():
        raise AudioError(f"{redact_all_urls(str(source))} does not exist. Check the path.")
    if source.is_dir():
        raise AudioError(f"{source} is a directory. Pass a file in it, or use `livecls classify`.")
    return str(source)


def read_clip(path: Path, *, rate_hz: int) -> Samples:
    """Decode all of `path` to mono float32 at `rate_hz`, up to MAX_CLIP_MINUTES."""
    blocks, remaining_samples = [], MAX_CLIP_MINUTES * 60 * rate_hz
    with closing(Decoder(path)) as decoder:
        for block in decoder.read_resampled(rate_hz):
            if (remaining_samples := remaining_samples - len(block)) < 0:
                raise AudioError(
                    f"{path} exceeds {MAX_CLIP_MINUTES} minutes. Split it into shorter files."
                )
            blocks.append(block)
    return np.concatenate(blocks)
