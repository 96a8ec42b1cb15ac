"""Fine-tuning of a trained model (`--start-from`): more steps, more data or new labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from livecls import paths
from livecls.audio.hashing import split_content_hashes
from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.corpus import Corpus, Splits
from livecls.datasets.specification import DatasetConfig
from livecls.errors import SettingsError
from livecls.labels import casefold_label
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.training.recipe import Recipe, get_training_rounds, merge_tables

_FIXED_RECIPE_KEYS = ("architecture", "preset", "task")
# The other network options change no tensor shape, or `transfer_weights` validates them.
_FIXED_NETWORK_OPTIONS = ("bands", "linear_head", "memory", "normed", "plain", "seconds")
# With few clips, training the lower layers takes longer and gives more false positives.
_FEW_SHOT_TRAINING = {"batch_size": 4, "trainable_layers": 3}
_MAX_FEW_SHOT_CLIPS, _MIN_STEPS, _STEPS_PER_LABEL = 1000, 400, 60


def get_inherited_values(base_model: ModelFile) -> dict[str, Any]:
    """Return the recipe values that default to those of `base_model`, except for its labels."""
    card = base_model.card
    if not base_model.weights:
        raise SettingsError(f"{card.name} has no network weights to fine-tune. Omit --start-from.")
    if card.primary_head.is_multi_label:
        raise SettingsError(
            f"Only a softmax head can be fine-tuned, and {card.name} has a sigmoid head. "
            "Omit --start-from."
        )
    values = {key: getattr(card, key) for key in (*_FIXED_RECIPE_KEYS, "network", "licence")}
    # A false positive limit depends on the base model's hours of tune speech.
    tuning = {**card.recipe.get("tuning", {}), "max_false_positives_per_hour": None}
    return values | {"tuning": tuning}


def is_few_shot_job(recipe_values: Mapping[str, Any], base_card: Card, corpus: Corpus) -> bool:
    """Return whether the few clips of `corpus` give an unchanged `live` network new labels."""
    new_labels = set(map(casefold_label, recipe_values["labels"]))
    new_labels -= set(map(casefold_label, base_card.labels))
    return (
        bool(new_labels)
        and base_card.preset == "live"
        and recipe_values.get("network") == base_card.network
        and len(corpus.get_clips(LABELED_ROLE_BY_TASK[base_card.task])) <= _MAX_FEW_SHOT_CLIPS
    )


def add_few_shot_defaults(recipe_values: Mapping[str, Any]) -> dict[str, Any]:
    """Default to a short run on the upper layers, whose length depends on the label count."""
    defaults: dict[str, Any] = dict(_FEW_SHOT_TRAINING)
    if not recipe_values.get("training", {}).get("minutes"):
        defaults["steps"] = max(_MIN_STEPS, _STEPS_PER_LABEL * len(recipe_values["labels"]))
    return merge_tables({"training": defaults}, recipe_values)


def add_negative_speech(splits: Splits, cache_directory: Path) -> Splits:
    """Add the bundled synthetic speech to a train split that has no speech.

    Without it, the network would lose the base model's rejection of speech.
    """
    if splits.train.get_clips("speech"):
        return splits
    digest = compute_files_digest(audio_paths := [paths.NEGATIVE_SPEECH_PATH])
    clips = load_clips(audio_paths, ["speech"], cache_directory / digest, title="speech")
    config = DatasetConfig("synthetic speech", "speech")
    train_corpus = splits.train.append_dataset(config, list(filter(None, clips)), digest)
    return splits._replace(train=train_corpus)


def prepare_fine_tuning(
    base_model: ModelFile, recipe: Recipe, splits: Splits
) -> tuple[Recipe, Splits]:
    """Check that `recipe` is compatible with `base_model`, and merge in that model's provenance.

    The result includes the base model's training rounds, licence, credits and content hashes.
    """
    card = base_model.card
    comparisons = [(key, getattr(card, key), getattr(recipe, key)) for key in _FIXED_RECIPE_KEYS]
    comparisons += [
        (key, card.network.get(key, "unset"), recipe.network.get(key, "unset"))
        for key in _FIXED_NETWORK_OPTIONS
    ]
    for key, expected, actual in comparisons:
        if actual != expected:
            raise SettingsError(
                f"{key} must be {expected} to fine-tune {card.name}, got {actual}. "
                "Use that value, or omit --start-from."
            )
    licence = "; ".join(dict.fromkeys((recipe.licence, card.licence)))
    credits = list(dict.fromkeys(splits.credits + card.credits))
    content_hashes = split_content_hashes(base_model.training_hashes + splits.training_hashes)
    return (
        replace(recipe, earlier=get_training_rounds(card.recipe), licence=licence),
        splits._replace(credits=credits, training_hashes=b"".join(sorted(content_hashes))),
    )
