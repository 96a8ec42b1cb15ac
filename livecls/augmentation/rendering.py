"""Batched rendering of tracks from a corpus that is resident in GPU memory."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from livecls.augmentation.tracks import BLOCK_SAMPLES, Track
from livecls.datasets.corpus import Clip

_MAX_TRANSFER_SAMPLES = 1 << 26


class TrackRenderer:
    """Holds `clips` as one int16 tensor, and renders tracks of them by cubic interpolation."""

    def __init__(self, clips: Sequence[Clip], device: torch.device, *, use_compile: bool) -> None:
        ends = np.cumsum([len(clip.pcm) for clip in clips]).tolist()
        self._offsets = {
            id(clip): end - len(clip.pcm) for clip, end in zip(clips, ends, strict=True)
        }
        self._samples = torch.empty(ends[-1], dtype=torch.int16, device=device)
        pending, position = [], 0
        for clip, end in zip(clips, ends, strict=True):
            pending.append(clip.pcm)
            if end - position >= _MAX_TRANSFER_SAMPLES or end == ends[-1]:
                self._samples[position:end] = torch.from_numpy(np.concatenate(pending))
                pending, position = [], end
        self._interpolate = torch.compile(_interpolate, dynamic=False, disable=not use_compile)

    def encode_tracks(self, tracks: Sequence[Track]) -> Tensor:
        """Return float64 (tracks, segments, 5): start, length, source position, speed and gain.

        This does not access the device, so a forked worker can call it.
        """
        rows = np.zeros((len(tracks), max(len(track.segments) for track in tracks) + 1, 5))
        rows[..., 0] = 2 * tracks[0].sample_count  # Padding rows start after the track's end.
        for track_rows, track in zip(rows, tracks, strict=True):
            for index, (clip, start, length, position, speed, gain) in enumerate(track.segments):
                track_rows[index] = start, length, self._offsets[id(clip)] + position, speed, gain
        return torch.from_numpy(rows)

    def render(self, segments: Tensor, sample_count: int) -> Tensor:
        """Map the output of `encode_tracks` to audio with shape (tracks, sample_count)."""
        times = torch.arange(0, sample_count, BLOCK_SAMPLES, device=segments.device).double()
        times = times.expand(len(segments), -1).contiguous()
        indices = torch.searchsorted(segments[..., 0].contiguous(), times, right=True) - 1
        rows = segments.gather(1, indices.clamp(min=0)[..., None].expand(-1, -1, 5))
        start, length, origin, speed, gain = rows.unbind(-1)
        elapsed = times - start
        position = origin + elapsed * speed
        # Positions in the corpus exceed float32's precision, so each block has an integer base.
        base = position.floor()
        parameters = torch.stack((position - base, speed, gain, elapsed, length - elapsed), -1)
        return self._interpolate(self._samples, base.long(), parameters.float())[:, :sample_count]


def _interpolate(samples: Tensor, base: Tensor, parameters: Tensor) -> Tensor:
    """Catmull-Rom interpolation of each block, with linear fades at the ends of its segment."""
    fraction, speed, gain, elapsed, remaining = parameters[..., None].unbind(-2)
    steps = torch.arange(BLOCK_SAMPLES, device=samples.device)
    position = fraction + steps * speed
    index = (base[..., None] + position.floor().long()).clamp(1, samples.shape[0] - 3)
    x = position - position.floor()
    a, b, c, d = (samples[index + shift].float() for shift in (-1, 0, 1, 2))
    value = b + 0.5 * x * (c - a + x * (2 * a - 5 * b + 4 * c - d + x * (3 * (b - c) + d - a)))
    fade = (torch.minimum(elapsed + steps, remaining - steps) / BLOCK_SAMPLES).clamp(0, 1)
    return (value * gain * fade).flatten(-2)
