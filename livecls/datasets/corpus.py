"""Decoded clips of one split, grouped by dataset, and weighted sampling from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from livecls.audio.samples import RATE_HZ, Samples
from livecls.datasets.specification import DatasetConfig, Role

MAX_UTTERANCE_SAMPLES = 40 * RATE_HZ  # A longer recording has no `utterance_span`.


@dataclass(frozen=True, slots=True)
class Clip:
    """Labeled mono audio at `RATE_HZ`.

    In a single-word clip, `start` and `end` are the word's boundaries as sample indices.
    """

    label: str
    pcm: NDArray[np.int16]
    start: int
    end: int
    # Of the file's samples before DC removal and scaling, as model files store it in `seen.bin`.
    content_hash: bytes = b""
    phonemes: str = ""
    # From the first to the last active sample. None for a long recording.
    utterance_span: tuple[int, int] | None = None

    @property
    def active_span(self) -> tuple[int, int]:
        """`utterance_span`, or the whole clip if it has none."""
        return self.utterance_span or (0, len(self.pcm))

    def get_samples(self, start: int = 0, stop: int | None = None) -> Samples:
        """Return a float32 copy of `pcm[start:stop]`, scaled to [-1, 1)."""
        return self.pcm[start:stop].astype(np.float32) / np.float32(32768)


class Corpus:
    """The clips of one split, grouped by dataset. `digest` changes when any clip changes."""

    def __init__(
        self, datasets: Iterable[tuple[DatasetConfig, list[Clip]]], *, digest: str = ""
    ) -> None:
        self._datasets = [(config, clips) for config, clips in datasets if clips]
        self.digest = digest

    def get_datasets(self, *roles: Role) -> Iterator[tuple[DatasetConfig, list[Clip]]]:
        """Yield (config, clips) for each non-empty dataset whose role is in `roles`."""
        return ((config, clips) for config, clips in self._datasets if config.role in roles)

    def get_clips(self, *roles: Role) -> list[Clip]:
        """Return the clips of all datasets whose role is in `roles`."""
        return [clip for _, clips in self.get_datasets(*roles) for clip in clips]

    def append_dataset(
        self, config: DatasetConfig, clips: list[Clip], digest: str = ""
    ) -> "Corpus":
        """Return a copy with one more dataset, and with `digest` appended to its own."""
        return Corpus([*self._datasets, (config, clips)], digest=self.digest + digest)

    @property
    def duration_s(self) -> float:
        return compute_total_duration_s(clip for _, clips in self._datasets for clip in clips)

    def subsample(self, max_duration_s: float) -> "Corpus":
        """Return a label-balanced subset with at most about `max_duration_s` per dataset."""
        max_samples = seconds_to_samples(max_duration_s)
        return Corpus(
            (config, _subsample_clips(clips, max_samples)) for config, clips in self._datasets
        )


class Splits(NamedTuple):
    """The train, tune (validation) and report (test) corpora, with their attribution lines."""

    train: Corpus
    tune: Corpus
    report: Corpus
    credits: list[str]
    training_hashes: bytes = b""  # Concatenated content hashes of the train and tune clips.


class ClipSampler:
    """Two-stage sampler over (weight, clips) groups. It is falsy when all groups are empty."""

    def __init__(self, groups: list[tuple[float, list[Clip]]]) -> None:
        self._groups = [clips for _, clips in groups if clips]
        self._cumulative_weights = np.cumsum([weight for weight, clips in groups if clips])

    @classmethod
    def from_corpus(cls, corpus: Corpus, role: Role) -> "ClipSampler":
        """Create a sampler with one group per dataset of `role`, at the dataset's weight."""
        return cls([(config.weight, clips) for config, clips in corpus.get_datasets(role)])

    def __bool__(self) -> bool:
        return bool(self._groups)

    def sample_clip(self, rng: Generator) -> Clip:
        """Sample a group in proportion to its weight, then one of its clips uniformly."""
        clips = self._groups[sample_weighted_index(self._cumulative_weights, rng)]
        return clips[int(rng.integers(len(clips)))]


def sample_weighted_index(cumulative_weights: NDArray[np.float64], rng: Generator) -> int:
    """Sample an index with probability proportional to its increment in `cumulative_weights`."""
    return int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1]))


def group_by_label(clips: Iterable[Clip]) -> defaultdict[str, list[Clip]]:
    """Map each label to its clips, in input order. A missing label maps to an empty list."""
    clips_by_label = defaultdict(list)
    for clip in clips:
        clips_by_label[clip.label].append(clip)
    return clips_by_label


def compute_total_duration_s(clips: Iterable[Clip]) -> float:
    """Return the summed duration of `clips`, in seconds."""
    return sum(len(clip.pcm) for clip in clips) / RATE_HZ


def seconds_to_samples(duration_s: float) -> int:
    """Convert `duration_s` to the nearest sample count at `RATE_HZ`."""
    return round(duration_s * RATE_HZ)


def _subsample_clips(clips: list[Clip], max_samples: int) -> list[Clip]:
    """Select clips round-robin over labels, in a fixed random order, up to `max_samples`."""
    if sum(len(clip.pcm) for clip in clips) <= max_samples:
        return clips
    order = np.random.default_rng(0).permutation(len(clips))
    clips_by_label = group_by_label(clips[index] for index in order)
    max_clip_samples = max(max_samples // len(clips_by_label), seconds_to_samples(10))
    selected: list[Clip] = []
    selected_samples = 0
    for batch in zip_longest(*clips_by_label.values()):
        truncated = [replace(clip, pcm=clip.pcm[:max_clip_samples]) for clip in batch if clip]
        selected += truncated
        selected_samples += sum(len(clip.pcm) for clip in truncated)
        if selected_samples >= max_samples:
            break
    return selected
