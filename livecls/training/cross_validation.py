"""K-fold cross-validation of a model's recipe, training from scratch for each fold."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from livecls.datasets.user_dataset import UserDataset
from livecls.errors import SettingsError
from livecls.evaluation.runner import create_validated_suite
from livecls.evaluation.scoring import ClipRanking, compute_clip_results, rank_clips
from livecls.labels import is_background
from livecls.model_format.card import Card, CrossValidationResults
from livecls.model_format.phrase_card import PhraseCard
from livecls.progress import print_progress
from livecls.runtime.model import Model
from livecls.training.distributed import DistributedContext
from livecls.training.job import create_recipe, resolve_labels_and_task
from livecls.training.pipeline import calibrate_model, fit_model
from livecls.training.recipe import get_training_rounds


def cross_validate(
    card: Card,
    dataset: UserDataset,
    *,
    training_overrides: dict[str, Any],
    fold_count: int | None,
    cache_directory: Path,
    context: DistributedContext,
) -> CrossValidationResults:
    """Return the pooled clip results and the per-fold accuracy of `card.recipe` on `dataset`.

    `training_overrides` replaces keys of the recipe's `training` table.
    """
    if card.is_enrolled or isinstance(card, PhraseCard):
        raise SettingsError(
            f"{card.name} has taught or typed labels, and no recipe. Omit --cross-validate."
        )
    labels = [label for label in card.event_labels if label in dataset.labels]
    recipe_values = resolve_labels_and_task(
        card.recipe | {"labels": labels if len(labels) > 1 else []}, dataset
    )
    training_values = merge_training_rounds(card.recipe, recipe_values["labels"])
    recipe_values |= {"training": training_values | training_overrides, "earlier": []}
    all_rankings: list[ClipRanking] = []
    accuracy_by_fold = {}
    for fold_name, splits in dataset.iterate_folds(card.task, fold_count):
        print_progress(f"Fold {fold_name}")
        recipe = create_recipe(recipe_values, splits, origin=card.name)
        fitted_model = fit_model(recipe, splits, cache_directory=cache_directory, context=context)
        model = Model(calibrate_model(fitted_model, recipe, splits), compute="cpu")
        rankings = list(rank_clips(model, create_validated_suite(model, splits.report).clips))
        accuracy_by_fold[fold_name] = compute_clip_results(rankings, recipe.classes).accuracy
        all_rankings += rankings
    accuracy_std = round(float(np.std(list(accuracy_by_fold.values()), ddof=1)), 4)
    pooled_results = compute_clip_results(all_rankings, recipe.classes)
    return CrossValidationResults(
        **asdict(pooled_results), folds=accuracy_by_fold, spread=accuracy_std
    )


def merge_training_rounds(recipe_values: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    """Return one `training` table that replaces all training rounds in `recipe_values`.

    It has the first round's hyperparameters, the sum of `steps` and of `minutes`, and the last
    round's `class_weights` for `labels` and the background classes. It has no phoneme loss, since
    the folds have no transcripts, and no teacher, which may have been trained on them.
    """
    rounds = get_training_rounds(recipe_values)
    class_weights = {
        label: weight
        for label, weight in rounds[-1].get("class_weights", {}).items()
        if label in labels or is_background(label)
    }
    total_budget = {
        key: sum(table[key] for table in rounds)
        for key in ("steps", "minutes")
        if all(table.get(key) for table in rounds)
    }
    first_round = {
        key: value
        for key, value in rounds[0].items()
        if key not in ("phoneme_weight", "teacher", "embedding_teacher")
    }
    return {**first_round, **total_budget, "class_weights": class_weights}
