"""Deterministic training batches: planned in worker processes, and rendered on the best device."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, get_args

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from livecls.audio.samples import RATE_HZ, Samples, convert_to_pcm
from livecls.augmentation import acoustics
from livecls.augmentation.rendering import TrackRenderer
from livecls.augmentation.simulator import RecordingSimulator, quantize_at_level
from livecls.augmentation.tracks import Track
from livecls.datasets.corpus import Clip, Corpus
from livecls.datasets.specification import DatasetConfig, Role
from livecls.training.objectives import Objective
from livecls.training.recipe import TrainingConfig

_UNAUGMENTED_LEVEL_DB = -22
_MAX_GPU_MEMORY_FRACTION = 0.5  # Of free memory, for a resident corpus.
_SYNTHETIC_NOISE_COUNT, _SYNTHETIC_NOISE_SAMPLES, _SYNTHETIC_NOISE_WEIGHT = 24, 2 * RATE_HZ, 0.25
_SAMPLE_COUNT_KEY, _SEED_KEY = "sample_count", "seed"


class BatchDataset(Dataset[dict[str, Any]]):
    """Maps a step index to a batch, which depends only on the seed, `rank` and hard negatives.

    With CUDA, audio is augmented on the GPU, and also rendered there if the corpus fits in its
    memory. Otherwise both happen in the workers, from memory-mapped clips. They also do if the
    network needs another rate than `RATE_HZ`, since resampling runs on the CPU.
    """

    def __init__(
        self,
        corpus: Corpus,
        config: TrainingConfig,
        objective: Objective,
        *,
        rank: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self._config, self._rank, self._rng = config, rank, np.random.default_rng()
        self._device = device or torch.device("cpu")
        self._rate_hz = objective.rate_hz
        self._use_gpu = self._device.type == "cuda" and self._rate_hz == RATE_HZ
        self.corpus = corpus = _add_synthetic_noise(corpus) if objective.uses_tracks else corpus
        self.generator = objective.create_generator(corpus, self._rng)
        self._simulator = RecordingSimulator(
            corpus.get_clips("rooms"),
            objective.augmentation,
            self._device if self._use_gpu else torch.device("cpu"),
        )
        self._renderer = None
        if self._use_gpu and objective.uses_tracks:
            free_bytes, _ = torch.cuda.mem_get_info(self._device)
            if 2 * corpus.duration_s * RATE_HZ < _MAX_GPU_MEMORY_FRACTION * free_bytes:
                clips = corpus.get_clips(*get_args(Role))
                self._renderer = TrackRenderer(clips, self._device, use_compile=config.compile)

    def __getitem__(self, step: int) -> dict[str, Any]:
        seed = self.compute_seed(step)
        self._rng.bit_generator.state = np.random.PCG64(seed).state
        examples = [self.generator.generate_example() for _ in range(self._config.batch_size)]
        batch = self.collate_examples(examples, seed)
        if self._rate_hz != RATE_HZ:
            rows = [soxr.resample(row, RATE_HZ, self._rate_hz) for row in batch["audio"].numpy()]
            batch["audio"] = torch.from_numpy(np.stack(rows))
        return batch

    def compute_seed(self, step: int) -> int:
        """Return the 64-bit seed for `step` on this rank."""
        seed_sequence = np.random.SeedSequence([self._config.seed, self._rank, step])
        return int(seed_sequence.generate_state(1, np.uint64)[0])

    def collate_examples(self, examples: Sequence[Mapping[str, Any]], seed: int) -> dict[str, Any]:
        """Stack `examples`, and do the audio processing that is assigned to the CPU."""
        batch: dict[str, Any] = {
            key: torch.from_numpy(np.stack([example[key] for example in examples]))
            for key in examples[0].keys() - {"foreground", "backgrounds"}
        }
        if "audio" in batch:
            return batch
        layers = [[example["foreground"], *example["backgrounds"]] for example in examples]
        tracks = [track for layer in zip(*layers, strict=True) for track in layer]
        if self._renderer:
            stacked = self._renderer.encode_tracks(tracks)
            batch[_SAMPLE_COUNT_KEY] = tracks[0].sample_count
        else:
            stacked = torch.from_numpy(np.stack(list(map(_render_layer, tracks))))
        batch |= {"tracks": stacked.unflatten(0, (-1, len(examples))), _SEED_KEY: seed}
        return batch if self._use_gpu else self._mix_tracks(batch)

    def transfer_batch(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """Move a collated batch to the device, and complete its `audio` (batch, samples)."""
        moved = {
            key: value.to(self._device, non_blocking=self._use_gpu)
            if isinstance(value, Tensor)
            else value
            for key, value in batch.items()
        }
        return moved if "audio" in moved else self._mix_tracks(moved)

    def iterate_batches(self, first_step: int, *, worker_count: int) -> Iterator[dict[str, Any]]:
        """Return an infinite iterator from `first_step`, using `worker_count` forked processes."""
        return iter(
            DataLoader(
                self,
                batch_size=None,
                sampler=count(first_step),
                num_workers=worker_count,
                pin_memory=self._use_gpu,
                multiprocessing_context="fork" if worker_count else None,
                # A signal to the parent's process group would otherwise terminate the workers
                # before the checkpoint is saved.
                worker_init_fn=lambda _: os.setpgid(0, 0),
            )
        )

    def _mix_tracks(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """Replace `tracks`, whose first axes are (layers, batch), with `audio`."""
        tracks, seed = batch.pop("tracks"), batch.pop(_SEED_KEY)
        if self._renderer:
            rendered = self._renderer.render(tracks.flatten(0, 1), batch.pop(_SAMPLE_COUNT_KEY))
            tracks = rendered.unflatten(0, tracks.shape[:2])
        if self._config.embedding_teacher:
            batch["foreground_audio"] = quantize_at_level(tracks[0], _UNAUGMENTED_LEVEL_DB)
        if self._config.augment:
            background = tracks[1] if len(tracks) == 2 else tracks[1:].sum(0)
            audio = self._simulator.simulate(tracks[0], background, seed, batch.pop("rms_db", None))
            return batch | {"audio": audio}
        return batch | {"audio": quantize_at_level(tracks.sum(0), _UNAUGMENTED_LEVEL_DB)}


def _render_layer(layer: Track | Samples) -> Samples:
    return layer.render() if isinstance(layer, Track) else layer


def _add_synthetic_noise(corpus: Corpus) -> Corpus:
    """Return `corpus` with a dataset of colored noise and mains hum, so that it has some noise."""
    rng = np.random.default_rng(0)
    generators = (*[acoustics.generate_colored_noise] * 2, acoustics.generate_mains_hum)
    clips = [
        Clip("noise", convert_to_pcm(0.1 * generate(_SYNTHETIC_NOISE_SAMPLES, rng)), 0, 0)
        for generate in generators * (_SYNTHETIC_NOISE_COUNT // len(generators))
    ]
    config = DatasetConfig("synthetic noise", "noise", weight=_SYNTHETIC_NOISE_WEIGHT)
    return corpus.append_dataset(config, clips)
