"""Network accuracy by the papers' protocol: one forward pass per clip, no background class."""

from itertools import batched
from typing import NamedTuple

import numpy as np
import soxr
import torch
from msgspec.structs import asdict

from livecls.audio.samples import RATE_HZ
from livecls.datasets.corpus import Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.models.network import WindowedNetwork
from livecls.training.distributed import open_distributed_context
from livecls.training.job import apply_recipe_defaults
from livecls.training.pipeline import fit_network
from livecls.training.recipe import Recipe, merge_tables

BATCH_SIZE = 32


class ExperimentConfig(NamedTuple):
    """The clip duration, training length, validation scheme and VQCCM sizes for one dataset."""

    clip_duration_s: int
    step_count: int
    fold_count: int | None  # None selects the dataset's predefined folds, and 1 its splits.
    codebook_size: int = 256
    memory_size: int = 100


class ClosedSetRecipe(Recipe):
    """A recipe whose classes exclude the background labels."""

    @property
    def classes(self):
        return self.labels


def measure_accuracy(dataset, variant, config, cache_directory):
    """Train one network per fold with the recipe values `variant`. Return the pooled accuracy."""
    labels = list(dataset.manifest.labels or dataset.labels)
    recipe_values = {
        "task": "scenes",
        "labels": labels,
        "training": {"steps": config.step_count, "batch_size": BATCH_SIZE, "augment": False},
    }
    if variant.get("preset") == "paper":
        recipe_values["network"] = {"seconds": config.clip_duration_s}
        if variant["architecture"] == "vqccm":
            recipe_values["network"] |= {
                "codebook": config.codebook_size,
                "memory": config.memory_size,
            }
    else:  # Average the head's output over the whole clip, as in the papers.
        averaged_hops = round(config.clip_duration_s / 0.08)
        recipe_values["network"] = {"bands": 40, "averaged_hops": averaged_hops}
    folds = (
        [dataset.create_splits("scenes")]
        if config.fold_count == 1
        else dict(dataset.iterate_folds("scenes", config.fold_count)).values()
    )
    is_correct = []
    for splits in folds:
        # No hyperparameter is tuned in this run, so the tune split is added to the training data.
        train_clips = splits.train.get_clips("scenes") + splits.tune.get_clips("scenes")
        digest = f"{splits.train.digest}+{splits.tune.digest}"
        corpus = Corpus([(DatasetConfig("train", "scenes"), train_clips)], digest=digest)
        recipe = apply_recipe_defaults(
            merge_tables(recipe_values, variant), train_clips, origin="a variant"
        )
        with open_distributed_context("auto") as context:
            network = fit_network(
                ClosedSetRecipe(**asdict(recipe)),
                corpus,
                cache_directory=cache_directory,
                context=context,
            )
        test_clips = [clip for clip in splits.report.get_clips("scenes") if clip.label in labels]
        for batch in batched(test_clips, BATCH_SIZE):
            logits = _compute_logits(network, [clip.get_samples() for clip in batch])
            is_correct += [
                labels[class_index] == clip.label
                for class_index, clip in zip(logits.argmax(-1), batch, strict=True)
            ]
    return np.mean(is_correct)


@torch.no_grad()
def _compute_logits(network, waveforms):
    """Return logits of shape (clips, classes), with each waveform centered in the input window."""
    padded_waveforms = []
    for waveform in waveforms:
        resampled = soxr.resample(waveform, RATE_HZ, network.rate_hz)[: network.clip_samples]
        padding = network.clip_samples - len(resampled)
        padded_waveforms.append(np.pad(resampled, (padding // 2, (padding + 1) // 2)))
    audio = torch.from_numpy(np.stack(padded_waveforms))
    if isinstance(network, WindowedNetwork):
        return network.compute_clip_logits(audio)
    return network(audio, {})[0][:, -1]
