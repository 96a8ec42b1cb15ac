"""Hard negative mining: the positions in negative audio with the highest event probability."""

import heapq
from collections.abc import Iterator
from itertools import batched, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.augmentation.tracks import Excerpt, Track
from livecls.datasets.corpus import seconds_to_samples
from livecls.datasets.specification import Role
from livecls.labels import is_background
from livecls.training.batches import BatchDataset
from livecls.training.loss_module import ForwardPass
from livecls.training.recipe import Recipe

_STEPS_PER_SCANNED_BATCH = 6  # Limits mining to under a tenth of the training time.
_STREAMS_PER_HARD_NEGATIVE, _MIN_HARD_NEGATIVE_COUNT = 12, 100
_PRE_ROLL_SAMPLES, _POST_ROLL_SAMPLES = seconds_to_samples(2.0), seconds_to_samples(0.4)
# A shorter recording of speech may be one unlabeled keyword.
_MIN_SPEECH_SAMPLES = seconds_to_samples(1.5)


class HardNegative(NamedTuple):
    """The position of a peak in false positive probability."""

    clip_index: int  # An index into the miner's clip list.
    sample_index: int


class HardNegativeMiner:
    """Finds hard negatives in the clips of `roles`, augmented as in training."""

    def __init__(self, dataset: BatchDataset, recipe: Recipe, roles: tuple[Role, ...]) -> None:
        self._dataset, self._config = dataset, recipe.training
        self._hop_count = recipe.training.stream_hops
        self._clips = [
            (role, clip)
            for role in roles
            for clip in dataset.corpus.get_clips(role)
            for start, end in [clip.active_span]
            if role != "speech" or end - start >= _MIN_SPEECH_SAMPLES
        ]
        self._index_by_clip_id = {id(clip): index for index, (_, clip) in enumerate(self._clips)}
        # A label that equals the clip's role, such as "speech", is not a false positive.
        self._false_positive_masks: dict[str, list[bool]] = {
            role: [not is_background(label) and label != role for label in recipe.classes]
            for role in roles
        }

    @torch.no_grad()
    def find_hard_negatives(self, forward_pass: ForwardPass, seed: int) -> list[HardNegative]:
        """Return the highest peaks, at most one per stream, in descending order of probability.

        `seed` selects the subset of audio to scan and its augmentation.
        """
        batch_size, candidates = self._config.batch_size, []
        stream_count = -(-self._config.mining_steps // _STEPS_PER_SCANNED_BATCH) * batch_size
        streams = islice(self._iterate_streams(np.random.default_rng(seed)), stream_count)
        for batch_index, group in enumerate(batched(streams, batch_size)):
            # Repeating a stream keeps the batch shape constant, which avoids recompilation.
            padded = group + group[-1:] * (batch_size - len(group))
            examples = [
                {"foreground": track, "backgrounds": [], "mask": self._false_positive_masks[role]}
                for role, track in padded
            ]
            batch = self._dataset.collate_examples(examples, (seed + batch_index) % 2**63)
            batch = self._dataset.transfer_batch(batch)
            probabilities = forward_pass(batch["audio"])[0].softmax(-1)
            scores, hops = (probabilities * batch["mask"][:, None]).amax(-1).max(-1)
            for (_, track), score, hop in zip(group, scores.tolist(), hops.tolist(), strict=False):
                candidates.append((score, self._locate_hop(track, hop)))
        count = max(_MIN_HARD_NEGATIVE_COUNT, len(candidates) // _STREAMS_PER_HARD_NEGATIVE)
        return [negative for _, negative in heapq.nlargest(count, candidates)]

    def extract_excerpts(self, hard_negatives: list[HardNegative]) -> list[tuple[str, Excerpt]]:
        """Return the role and the audio from 2 s before to 0.4 s after each peak."""
        excerpts: list[tuple[str, Excerpt]] = []
        for clip_index, sample_index in hard_negatives:
            role, clip = self._clips[clip_index]
            first, last = clip.active_span
            start = max(first, sample_index - _PRE_ROLL_SAMPLES)
            end = min(last, sample_index + _POST_ROLL_SAMPLES)
            if end - start >= RATE_HZ // 4:
                excerpts.append((role, Excerpt(clip, start, end, RATE_HZ // 8, RATE_HZ // 8)))
        return excerpts

    def _iterate_streams(self, rng: Generator) -> Iterator[tuple[str, Track]]:
        """Yield streams of one role each, which cover the clips once, in random order."""
        sample_count = self._hop_count * HOP_SAMPLES
        chunks = [
            (role, clip, start)
            for role, clip in self._clips
            for start in range(0, len(clip.pcm), sample_count)
        ]
        tracks: dict[str, Track] = {}
        for index in rng.permutation(len(chunks)).tolist():
            role, clip, start = chunks[index]
            excerpt = Excerpt(clip, start, min(len(clip.pcm), start + sample_count))
            track = tracks.setdefault(role, Track(sample_count))
            if track.segments and track.active_end + excerpt.output_samples > sample_count:
                yield role, track
                track = tracks[role] = Track(sample_count)
            track.append(excerpt, track.active_end + RATE_HZ // 2 * bool(track.segments))
        yield from tracks.items()

    def _locate_hop(self, track: Track, hop: int) -> HardNegative:
        """Attribute a peak to the last segment that starts at least 0.25 s before it."""
        position, segment = (hop + 1) * HOP_SAMPLES, track.segments[0]
        for candidate in track.segments:
            segment = candidate if candidate.start + RATE_HZ // 4 <= position else segment
        sample_index = int(segment.source_position) + position - segment.start
        return HardNegative(self._index_by_clip_id[id(segment.clip)], sample_index)
