"""Decoding the default audio track of a container, with its timestamp gaps and any damage."""

from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from livecls.audio.wav import is_placeholder_size
from livecls.errors import AudioError
from livecls.text import format_duration

# Concatenated MP3 files, and streams that start mid-frame, have a few invalid packets but lose no
# audio.
_MAX_CONSECUTIVE_INVALID_PACKETS = 8
_SELF_SYNCHRONIZING_FORMATS = ("mp3", "aac", "mpegts", "mpeg")
# Smaller differences are codec delay and timestamp rounding.
_TOLERANCE_S = 0.1
# A timestamp that jumps outside this range starts a new timeline.
_MIN_JUMP_S, _MAX_JUMP_S = -1.0, 86_400.0
# These timelines start at 0, unless they are cut from a live stream. Others start anywhere.
_ZERO_BASED_FORMATS, _MAX_START_OFFSET_S = ("matroska", "mov"), 3600.0
# The header of these declares the number of samples, or the end time of the longest track.
_SAMPLE_COUNT_FORMATS = ("aiff", "ape", "au", "flac", "hls", "mp3", "tta", "wv")
_END_TIME_FORMATS = ("flv", "matroska", "mov")


class Track:
    """Once the frames are exhausted, `damage` describes any audio that could not be decoded."""

    def __init__(self, container: InputContainer) -> None:
        self._container, self.format_name = container, container.format.name.partition(",")[0]
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        if not streams:
            qualifier = " in a supported codec" if container.streams.audio else ""
            raise AudioError(f"it has no audio track{qualifier}. Give an audio file")
        self.stream = max(streams, key=lambda stream: Disposition.default in stream.disposition)
        self.damage = ""
        self._decoded_s = self._demuxed_end_s = 0.0
        self.declared_s = self._get_declared_duration()

    def decode_frames(self, *, is_live: bool) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield each frame with the gap before it, in seconds.

        A live stream has no gaps, since its timestamps may follow another clock.
        """
        expected_s = self._get_origin()
        for frame in self._decode_packets(is_live):
            gap_s, time_s = 0.0, None if is_live else frame.time
            if time_s is not None:
                if expected_s is None or not _MIN_JUMP_S < time_s - expected_s < _MAX_JUMP_S:
                    expected_s = time_s
                elif time_s - expected_s > _TOLERANCE_S:
                    gap_s, expected_s = time_s - expected_s, time_s
            frame_s = frame.samples / frame.sample_rate
            self._decoded_s += frame_s
            if expected_s is not None:
                expected_s += frame_s
            yield gap_s, frame

    def describe_truncation(self) -> str:
        """Return how the audio falls short of the declared duration, or "" if it does not."""
        actual_s = self._demuxed_end_s if self.format_name in _END_TIME_FORMATS else self._decoded_s
        # Playlists round their durations, and the last video frame may have none.
        tolerance_s = 2 * _TOLERANCE_S
        if self.format_name == "hls":
            tolerance_s = 1 + 0.05 * self.declared_s
        elif len(self._container.streams) > 1:
            tolerance_s = 2.0
        if actual_s >= self.declared_s - tolerance_s:
            return ""
        actual, declared = format_duration(actual_s), format_duration(self.declared_s)
        return f"it has {actual} of the {declared} that it declares"

    def _demux_packets(self) -> Iterator["av.Packet[Stream]"]:
        # Only the other tracks can show that a short audio track is complete.
        needs_all_tracks = self.format_name in _END_TIME_FORMATS
        for stream in () if needs_all_tracks else self._container.streams:
            if stream.index != self.stream.index:
                stream.discard = Discard.all
        try:
            for packet in self._container.demux():
                if needs_all_tracks and packet.pts is not None:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._demuxed_end_s = max(self._demuxed_end_s, end_s)
                if packet.stream is self.stream:
                    yield packet
        except av.InvalidDataError:
            # Without seeking, a demuxer may reach the tags that follow the complete audio.
            if not self.declared_s or self.describe_truncation():
                raise

    def _decode_packets(self, is_live: bool) -> Iterator[av.AudioFrame]:
        consecutive_count, invalid_s = 0, 0.0
        for packet in self._demux_packets():
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                consecutive_count += 1
                if self.format_name not in _SELF_SYNCHRONIZING_FORMATS and not is_live:
                    invalid_s += float((packet.duration or 0) * packet.time_base)
                if consecutive_count > _MAX_CONSECUTIVE_INVALID_PACKETS or invalid_s > _TOLERANCE_S:
                    if is_live:
                        raise
                    self.damage = "some of its packets are invalid"
            else:
                consecutive_count = 0
                yield from frames

    def _get_origin(self) -> float | None:
        """Return the timestamp of time 0, or None if that is the first audio frame's."""
        if self._container.start_time is None:
            return None
        start_s = self._container.start_time / av.time_base
        if self.format_name in _ZERO_BASED_FORMATS and start_s < _MAX_START_OFFSET_S:
            return 0.0
        return start_s if self._container.streams.video else None

    def _get_declared_duration(self) -> float:
        """Return the duration in the header, or 0 if it is absent, estimated or a placeholder."""
        declared_s = (self._container.duration or 0) / av.time_base
        if self.format_name == "hls":
            return declared_s
        is_declared = (
            self.format_name in _SAMPLE_COUNT_FORMATS + _END_TIME_FORMATS
            and self._container.duration_estimation_method == "stream"
            and not (
                self.stream.codec_context.name.startswith("pcm_")
                and is_placeholder_size(
                    round(declared_s * (self.stream.codec_context.bit_rate or 8) / 8)
                )
            )
        )
        return declared_s if is_declared else 0.0
