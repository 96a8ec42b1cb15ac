"""Train a `live` VQCCM on one thread for a fixed CPU time. Print its throughput and tune accuracy.

    python scripts/bench_training.py DATA TASK CPU_SECONDS ['{"optimiser": "adamw"}']

The last argument is JSON that overrides keys of the recipe's `training` table.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from livecls.evaluation.runner import create_validated_suite
from livecls.evaluation.scoring import compute_clip_results, rank_clips
from livecls.runtime.model import Model
from livecls.training.distributed import DistributedContext
from livecls.training.job import prepare_job
from livecls.training.pipeline import calibrate_model, fit_model


def main(data_path: Path, task: str, budget_s: float, overrides: dict[str, Any]) -> None:
    values = {"task": task, "training": {"minutes": budget_s / 60, **overrides}}
    with (
        TemporaryDirectory() as directory,
        patch("livecls.training.loop.monotonic", time.process_time),
        patch.object(DistributedContext, "core_count", 1),
    ):
        cache = Path(directory)
        recipe, splits = prepare_job(
            data_path, values, [], origin="arguments", cache_directory=cache, group_pattern=None
        )
        fitted = fit_model(recipe, splits, cache_directory=cache, context=DistributedContext())
        checkpoint = torch.load(next(cache.glob("*.checkpoint")))
        model = Model(calibrate_model(fitted, recipe, splits), compute="cpu")
        rankings = list(rank_clips(model, create_validated_suite(model, splits.tune).clips))
    example_s = fitted.window_s if task == "scenes" else recipe.training.stream_s
    audio_s = checkpoint["step"] * recipe.training.batch_size * example_s
    accuracy = compute_clip_results(rankings, recipe.classes).accuracy
    print(
        f"{task}: {checkpoint['step']} steps, {audio_s / checkpoint['spent_s']:.0f} s of audio "
        f"per CPU second, accuracy {accuracy:.1%} on {len(rankings)} tune clips"
    )


if __name__ == "__main__":
    data_argument, task_name, seconds, *options = sys.argv[1:]
    main(Path(data_argument), task_name, float(seconds), json.loads(options[0]) if options else {})
