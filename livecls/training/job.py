"""Training job setup: recipe validation, data-dependent defaults and dataset splits."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from livecls.audio.samples import RATE_HZ
from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.corpus import Clip, Corpus, Splits
from livecls.datasets.recipe_datasets import list_bundled_recipes, load_recipe_splits
from livecls.datasets.specification import DatasetConfig
from livecls.datasets.user_dataset import UserDataset
from livecls.errors import SettingsError
from livecls.labels import QUIET, SILENCE, casefold_label, is_background
from livecls.model_format.archive import ModelFile
from livecls.models.registry import get_option_types, list_architectures
from livecls.phrases.lexicon import PHONEME_LABELS
from livecls.progress import print_progress
from livecls.schema import convert_to_struct, format_suggestion
from livecls.training.fine_tuning import (
    add_few_shot_defaults,
    add_negative_speech,
    is_few_shot_job,
    prepare_fine_tuning,
)
from livecls.training.recipe import Recipe, TrainingConfig, merge_tables
from livecls.training.registry import TRAINING_TASKS, get_training_architecture

_PAPER_TRAINING_DEFAULTS = {"batch_size": 32, "augment": False, "weight_decay": 0.0}
_PAPER_PLAIN_CNN_OPTIMIZER = {"learning_rate": 0.005}
_ASNET_MAX_WINDOW_COUNT, _ASNET_MAX_WINDOWS_PER_CLASS = 6000, 400
_STEPS_PER_CLIP, _MIN_DEFAULT_STEPS, _MAX_DEFAULT_STEPS = 2, 1500, 15_000
_MIN_FULL_AUGMENTATION_CLIPS = 2500
_MAX_PRINTED_LABELS = 12


def prepare_job(
    data_path: Path,
    recipe_values: Mapping[str, Any],
    dataset_configs: list[DatasetConfig],
    *,
    origin: object,
    cache_directory: Path,
    group_pattern: str | None,
    base_model: ModelFile | None = None,
) -> tuple[Recipe, Splits]:
    """Load the splits from `data_path`, and complete `recipe_values` with defaults.

    If `dataset_configs` is empty, the layout of `data_path` is detected. `origin` names the recipe
    in error messages. `base_model` is fine-tuned, and keeps its labels if the data has them all.
    """
    base_labels = base_model.card.event_labels if base_model else []
    if dataset_configs:
        recipe_values = {"labels": base_labels, **recipe_values}
        if not recipe_values["labels"]:
            raise SettingsError(f'{origin} names no labels. Add a line such as labels = ["yes"].')
        # `eval` looks up a bundled model's split lists by name, so it needs no content hashes.
        is_bundled = origin == recipe_values.get("name") and origin in list_bundled_recipes()
        values = {"task": "keywords", **recipe_values}
        splits = load_recipe_splits(
            dataset_configs,
            data_directory=data_path,
            cache_directory=cache_directory,
            hash_clips=not is_bundled,
        )
    else:
        dataset = UserDataset(
            data_path, cache_directory=cache_directory, group_pattern=group_pattern
        )
        if set(map(casefold_label, base_labels)) <= set(map(casefold_label, dataset.labels)):
            recipe_values = {"labels": base_labels, **recipe_values}
        values = resolve_labels_and_task(recipe_values, dataset)
        training_hashes = base_model.training_hashes if base_model else b""
        splits = dataset.create_splits(values["task"], training_hashes=training_hashes)
    if base_model is None:
        return create_recipe(values, splits, origin=origin), splits
    if is_few_shot_job(values, base_model.card, splits.train):
        values = add_few_shot_defaults(values)
        if TRAINING_TASKS[values["task"]].has_unknown_class:
            splits = add_negative_speech(splits, cache_directory)
    return prepare_fine_tuning(base_model, create_recipe(values, splits, origin=origin), splits)


def resolve_labels_and_task(
    recipe_values: Mapping[str, Any], dataset: UserDataset
) -> dict[str, Any]:
    """Default `task` and `labels` from `dataset`, and convert each label to the dataset's case."""
    label_by_key = {casefold_label(label): label for label in dataset.labels}
    labels = recipe_values.get("labels") or dataset.manifest.labels or dataset.labels
    for label in labels:
        if casefold_label(label) not in label_by_key:
            suggestion = format_suggestion(label, dataset.labels)
            raise SettingsError(f"The dataset has no clip with label {label!r}. {suggestion}")
    resolved_labels = [label_by_key[casefold_label(label)] for label in labels]
    return {"task": dataset.manifest.task, **recipe_values, "labels": resolved_labels}


def create_recipe(recipe_values: Mapping[str, Any], splits: Splits, *, origin: object) -> Recipe:
    """Return a complete recipe, with defaults computed from the labeled clips of `splits.train`."""
    role = LABELED_ROLE_BY_TASK[recipe_values["task"]]
    if not (clips := splits.train.get_clips(role)):
        raise SettingsError(f"The train split has no clips with role {role!r}. Add labeled clips.")
    recipe = apply_recipe_defaults(recipe_values, clips, origin=origin)
    if recipe.training.phoneme_weight:
        _validate_phonemes(splits.train)
    return recipe


def _validate_phonemes(corpus: Corpus) -> None:
    transcripts = {clip.phonemes for clip in corpus.get_clips("words", "other_words", "speech")}
    phonemes = {phoneme for transcript in transcripts for phoneme in transcript.split()}
    if not phonemes:
        raise SettingsError(
            "phoneme_weight needs phoneme transcripts, and the train split has none. "
            "Set `phonemes` for a dataset of the recipe, or remove phoneme_weight."
        )
    if invalid_phonemes := phonemes.difference(PHONEME_LABELS[1:]):
        raise SettingsError(
            f"Phonemes must be ARPAbet without stress marks, got {min(invalid_phonemes)!r}. "
            "Correct the dataset's `phonemes` file."
        )


def validate_recipe(recipe_values: Mapping[str, Any], *, origin: object) -> Recipe:
    """Validate a partial recipe before any data is read. Missing required keys get placeholders."""
    if isinstance(training_values := recipe_values.get("training"), dict):
        # Converting the nested table separately adds a suggestion for a misspelled key.
        convert_to_struct(training_values, TrainingConfig, origin=origin)
    placeholders = {"name": "model", "architecture": "vqccm", "labels": ["?"], "task": "keywords"}
    recipe = convert_to_struct(merge_tables(placeholders, recipe_values), Recipe, origin=origin)
    if recipe.architecture not in (architectures := list_architectures()):
        suggestion = format_suggestion(recipe.architecture, architectures)
        raise SettingsError(
            f"{origin}: there is no architecture {recipe.architecture!r}. {suggestion}"
        )
    has_budget = recipe.training.steps or recipe.training.minutes
    is_closed_form = get_training_architecture(recipe.architecture).is_closed_form
    if is_closed_form and (has_budget or recipe.preset == "paper"):
        raise SettingsError(
            "ASNet is fitted in one pass and has one preset. Omit preset, steps and minutes."
        )
    for key in filter(partial(getattr, recipe.training), ("phoneme_weight", "embedding_teacher")):
        if recipe.task != "keywords":
            raise SettingsError(f"{key} needs task 'keywords', got {recipe.task!r}. Remove {key}.")
        if is_closed_form or recipe.preset == "paper":
            raise SettingsError(
                f"{key} needs a second head, which ASNet and the paper preset lack. "
                f"Use a live network, or remove {key}."
            )
    if background_labels := list(filter(is_background, recipe.labels)):
        raise SettingsError(
            f"{background_labels[0]!r} is background and emits no events. Remove it from labels."
        )
    if duplicates := [label for label in recipe.labels if recipe.labels.count(label) > 1]:
        raise SettingsError(f"{origin}: labels has {duplicates[0]!r} twice. Remove the duplicate.")
    return recipe


def apply_recipe_defaults(
    recipe_values: Mapping[str, Any], clips: Sequence[Clip], *, origin: object
) -> Recipe:
    """Fill in the `network` and `training` defaults for the task and the training `clips`.

    `recipe_values` must contain `labels` and `task`.
    """
    recipe = validate_recipe(recipe_values, origin=origin)
    for label in recipe.training.class_weights:
        if label not in recipe.classes:
            suggestion = format_suggestion(label, recipe.labels)
            raise SettingsError(f"class_weights: there is no class {label!r}. {suggestion}")
    label_count = len(recipe.labels)
    label_summary = f"{label_count} label{'s' * (label_count > 1)}"
    defaults = {
        "description": f"{recipe.architecture}, {recipe.preset} preset: {label_summary}",
        "network": _compute_network_defaults(recipe, clips),
        "training": _compute_training_defaults(recipe, len(clips)),
    }
    return validate_recipe(merge_tables(defaults, recipe_values), origin=origin)


def _compute_network_defaults(recipe: Recipe, clips: Sequence[Clip]) -> dict[str, float]:
    task = TRAINING_TASKS[recipe.task]
    if get_training_architecture(recipe.architecture).is_closed_form:
        windows_per_class = min(
            _ASNET_MAX_WINDOWS_PER_CLASS, _ASNET_MAX_WINDOW_COUNT // len(recipe.classes)
        )
        return {"window_hops": task.asnet_window_hops, "windows_per_class": windows_per_class}
    defaults = task.live_network_defaults
    if recipe.preset == "paper":
        median_samples = median(
            clip.end - clip.start if task.requires_whole_span else len(clip.pcm) for clip in clips
        )
        window_s = math.ceil(median_samples / RATE_HZ - 0.1)
        defaults = {"seconds": min(max(1, window_s), task.paper_max_window_s)}
    option_types = get_option_types(recipe.architecture, recipe.preset)
    return {name: value for name, value in defaults.items() if name in option_types}


def _compute_training_defaults(recipe: Recipe, clip_count: int) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    architecture = get_training_architecture(recipe.architecture)
    if not architecture.is_closed_form and not recipe.training.minutes:
        step_count = _STEPS_PER_CLIP * clip_count
        defaults["steps"] = min(max(step_count, _MIN_DEFAULT_STEPS), _MAX_DEFAULT_STEPS)
    if recipe.task == "keywords" and clip_count < _MIN_FULL_AUGMENTATION_CLIPS:
        defaults["light_augmentation"] = True
    if recipe.preset == "paper":
        defaults |= _PAPER_TRAINING_DEFAULTS
        is_plain_cnn = recipe.network.get("plain")
        defaults |= _PAPER_PLAIN_CNN_OPTIMIZER if is_plain_cnn else architecture.paper_optimizer
    return defaults


def print_job_summary(recipe: Recipe, splits: Splits) -> None:
    """Print the labels, the clip count of each split, and warnings about missing data."""
    role = LABELED_ROLE_BY_TASK[recipe.task]
    train_clips, tune_clips, report_clips = (corpus.get_clips(role) for corpus in splits[:3])
    label_list = ", ".join(recipe.labels[:_MAX_PRINTED_LABELS])
    label_list += ", ..." * (len(recipe.labels) > _MAX_PRINTED_LABELS)
    print_progress(f"{recipe.name}: {recipe.architecture} for {recipe.task}, labels: {label_list}")
    print_progress(
        f"Clips: {len(train_clips)} to train on, {len(tune_clips)} to tune on "
        f"and {len(report_clips)} to measure on"
    )
    train_labels = {clip.label for clip in train_clips}
    report_labels = {clip.label for clip in report_clips}
    if unmeasured_labels := sorted(train_labels.intersection(recipe.labels) - report_labels):
        print_progress(f"Too few speakers or recordings to measure: {', '.join(unmeasured_labels)}")
    unused_labels = sorted(train_labels - set(recipe.labels))
    if SILENCE not in recipe.classes and unused_labels:
        print_progress(
            f"With a {QUIET!r} label, scenes have no background class. "
            f"Left out: {', '.join(unused_labels)}"
        )
    if TRAINING_TASKS[recipe.task].has_unknown_class and not splits.train.get_clips("speech"):
        print_progress(
            "The training data has no speech, so speech may cause false positives. "
            "Add some in a _speech_ directory."
        )
