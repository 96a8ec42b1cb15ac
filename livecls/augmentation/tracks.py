"""Plans of audio tracks. Planning reads few samples, so that rendering can run on a GPU."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import soxr
from numpy.random import Generator

from livecls.audio.samples import Samples
from livecls.datasets.corpus import Clip, ClipSampler

BLOCK_SAMPLES = 128  # Segments start at multiples of this. It is also the length of their fades.
_FADE_RAMP = np.arange(BLOCK_SAMPLES, dtype=np.float32) / BLOCK_SAMPLES
_MAX_RMS_SAMPLE_COUNT = 4096


@dataclass(slots=True)
class Excerpt:
    """The active region `clip.pcm[start:end]`, with margins of room tone, in source samples.

    `speed` is the number of source samples per output sample. If negative, time is reversed.
    """

    clip: Clip
    start: int
    end: int
    leading_margin: int = 0
    trailing_margin: int = 0
    speed: float = 1.0
    rms: float = 0.0  # In 16-bit units. It defaults to that of the active region.

    def __post_init__(self) -> None:
        self.rms = self.rms or estimate_rms(self.clip, self.start, self.end)

    @property
    def output_samples(self) -> float:
        """The duration of the active region after the speed change."""
        return (self.end - self.start) / abs(self.speed)

    def reverse(self) -> "Excerpt":
        """Return a copy that plays backwards."""
        return replace(self, speed=-self.speed)


def estimate_rms(clip: Clip, start: int, end: int) -> float:
    """Return the RMS of a strided subsample of `clip.pcm[start:end]`, plus 1 for a safe divisor."""
    stride = (end - start) // _MAX_RMS_SAMPLE_COUNT | 1
    samples = clip.pcm[start:end:stride].astype(np.float32)
    return float(samples.dot(samples) / max(len(samples), 1)) ** 0.5 + 1


class Segment(NamedTuple):
    """Output samples `start` to `start + length`, read from `source_position` of `clip`."""

    clip: Clip
    start: int
    length: int
    source_position: float
    speed: float
    gain: float


class Track:
    """Disjoint segments in time order. An active region at a gain of 0 dB has an RMS of 1."""

    def __init__(self, sample_count: int) -> None:
        self.sample_count = sample_count
        self.segments: list[Segment] = []
        self.active_end = 0.0  # The end of the last active region, in output samples.

    def append(self, excerpt: Excerpt, onset: float, gain_db: float = 0.0) -> float:
        """Start the active region at output sample `onset`, or as soon after it as possible.

        Margins that would overlap are cropped at the middle of the gap. Return the actual onset.
        """
        clip, speed = excerpt.clip, abs(excerpt.speed)
        leading = min(excerpt.leading_margin, excerpt.start) / speed
        trailing = min(excerpt.trailing_margin, len(clip.pcm) - excerpt.end) / speed
        origin = excerpt.start
        if excerpt.speed < 0:
            origin, leading, trailing = excerpt.end - 1, trailing, leading
        onset = max(onset, self.active_end)
        earliest = max(0.0, onset - leading)
        if self.segments:
            previous = self.segments[-1]
            previous_end = previous.start + previous.length
            if previous_end > earliest:
                earliest = min(previous_end, max(earliest, (self.active_end + onset) / 2))
                self.segments[-1] = previous._replace(length=int(earliest) - previous.start)
        start = -(-int(earliest) // BLOCK_SAMPLES) * BLOCK_SAMPLES
        onset = max(onset, start)
        self.active_end = onset + excerpt.output_samples
        if start < self.sample_count:
            end = min(self.active_end + trailing, self.sample_count + BLOCK_SAMPLES)
            position = origin - (onset - start) * excerpt.speed
            gain = 10 ** (gain_db / 20) / excerpt.rms
            self.segments.append(
                Segment(clip, start, int(end) - start, position, excerpt.speed, gain)
            )
        return onset

    def fill(self, sampler: ClipSampler, gain_db: float, rng: Generator) -> None:
        """Append random excerpts of clips, without pauses, until the track is full."""
        while sampler and (remaining := self.sample_count - self.active_end) > BLOCK_SAMPLES:
            clip, speed = sampler.sample_clip(rng), 0.8 + 0.45 * rng.random()
            start = int(rng.random() * max(len(clip.pcm) - self.sample_count // 4, 0))
            end = min(len(clip.pcm), start + int(remaining * speed) + 1)
            self.append(Excerpt(clip, start, end, speed=speed), 0, gain_db)

    def render(self) -> Samples:
        """Return the audio, with shape (sample_count,). `TrackRenderer` does so on a GPU."""
        audio = np.zeros(self.sample_count + BLOCK_SAMPLES, np.float32)
        for clip, start, length, position, speed, gain in self.segments:
            pcm = clip.pcm[max(0, round(position)) :: 1 if speed > 0 else -1]
            samples = pcm[: int(length * abs(speed)) + 3].astype(np.float32) * np.float32(gain)
            if abs(speed) != 1:
                samples = soxr.resample(samples, abs(speed), 1, quality="QQ")
            output = audio[start : start + min(length, len(samples))]
            output[:] = samples[: len(output)]
            output[:BLOCK_SAMPLES] *= _FADE_RAMP[: len(output)]
            output[: -BLOCK_SAMPLES - 1 : -1] *= _FADE_RAMP[: len(output)]
        return audio[: self.sample_count]
