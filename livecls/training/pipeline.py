"""The stages from a recipe to a model file: fit, calibrate, tune thresholds and evaluate."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec
import torch
from msgspec.structs import replace

from livecls.audio.samples import RATE_HZ
from livecls.datasets.annotations import LABELED_ROLE_BY_TASK, PHONEME_FRAMES_PER_HOP
from livecls.datasets.corpus import Corpus, Splits
from livecls.datasets.specification import Role
from livecls.errors import AudioError, SettingsError
from livecls.evaluation.calibration import fit_calibration
from livecls.evaluation.runner import evaluate_model
from livecls.evaluation.tuning import DetectorTuner
from livecls.inference.step import load_network
from livecls.labels import QUIET
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import SENSITIVITIES, Card
from livecls.model_format.detector_config import CtcDecoderConfig
from livecls.model_format.heads import Head
from livecls.model_format.lookup import find_model
from livecls.models.network import WARM_UP_S, BackboneNetwork, Network
from livecls.models.registry import build_network
from livecls.phrases.lexicon import PHONEME_LABELS
from livecls.progress import print_progress
from livecls.runtime.model import Model
from livecls.schema import convert_to_struct
from livecls.training.distributed import DistributedContext
from livecls.training.embedding_loss import WORD_OUTPUT_SIZE
from livecls.training.loop import train_network
from livecls.training.optimizer import scale_head_weights
from livecls.training.recipe import Recipe
from livecls.training.registry import get_training_architecture
from livecls.training.synthesis.sampling import create_class_samplers
from livecls.training.transfer import freeze_lower_layers, transfer_weights
from livecls.training.verifier import can_fit_verifier, fit_verifier


class FittedModel(NamedTuple):
    """An uncalibrated model's timing, and a function that packages its weights with a card."""

    create_model_file: Callable[[Card], ModelFile]
    rate_hz: int
    hop_samples: int
    window_s: float
    warm_up_s: float


def fit_model(
    recipe: Recipe,
    splits: Splits,
    *,
    cache_directory: Path,
    context: DistributedContext,
    base_model: ModelFile | None = None,
) -> FittedModel:
    """Validate `splits`, then fit the recipe's architecture to `splits.train`."""
    _validate_splits(recipe, splits)
    if get_training_architecture(recipe.architecture).is_closed_form:
        return _fit_asnet(recipe, splits.train, context)
    from livecls.training.packaging import package_network

    network = fit_network(
        recipe,
        splits.train,
        cache_directory=cache_directory,
        context=context,
        base_model=base_model,
    )
    timing = network.rate_hz, network.hop_samples, network.window_s
    return FittedModel(partial(package_network, network), *timing, warm_up_s=WARM_UP_S)


def fit_network(
    recipe: Recipe,
    train_corpus: Corpus,
    *,
    cache_directory: Path,
    context: DistributedContext,
    base_model: ModelFile | None = None,
) -> Network:
    """Build and train the recipe's network, initialized from `base_model` if it is given."""
    torch.manual_seed(recipe.training.seed)
    network = build_network(recipe.architecture, recipe.preset, len(recipe.classes), recipe.network)
    if recipe.training.phoneme_weight:
        network.add_head(len(PHONEME_LABELS), frames_per_hop=PHONEME_FRAMES_PER_HOP)
    if recipe.training.embedding_teacher:
        network.add_head(WORD_OUTPUT_SIZE)
    if isinstance(network, BackboneNetwork):
        scale_head_weights(network)
    if base_model:
        transfer_weights(load_network(base_model), base_model.card.labels, network, recipe.classes)
    if recipe.training.trainable_layers is not None:
        if not base_model:
            raise SettingsError(
                "trainable_layers would freeze untrained layers. Add --start-from, or remove it."
            )
        freeze_lower_layers(network, recipe.training.trainable_layers)
    teacher = _read_teacher(recipe)
    base_weights = b"".join(model.weights for model in (base_model, teacher) if model)
    train_network(
        network,
        train_corpus,
        recipe,
        checkpoint_path=cache_directory / get_checkpoint_name(recipe, train_corpus, base_weights),
        context=context,
        teacher=load_network(teacher) if teacher else None,
    )
    if recipe.training.embedding_teacher and isinstance(network, BackboneNetwork):
        del network.auxiliary_heads[-1]  # It only supervises the backbone.
    return network


def _read_teacher(recipe: Recipe) -> ModelFile | None:
    """Return the recipe's teacher. Raise `SettingsError` if its outputs do not fit the recipe."""
    if recipe.training.teacher is None:
        return None
    teacher = ModelFile.read(find_model(recipe.training.teacher, None))
    card = teacher.card
    if not teacher.weights or {card.preset, recipe.preset} != {"live"}:
        raise SettingsError(
            f"Distillation needs two live networks, got teacher {card.name}. "
            "Choose another teacher, or remove it from the recipe."
        )
    if card.labels != recipe.classes:
        raise SettingsError(
            f"labels must be {card.event_labels} to distill {card.name}, got {recipe.labels}. "
            "Use those labels, or remove teacher from the recipe."
        )
    return teacher


def calibrate_model(fitted_model: FittedModel, recipe: Recipe, splits: Splits) -> ModelFile:
    """Return a model file calibrated on `splits.tune`, with placeholder thresholds of 0.5.

    Its card stores the task's default detector config, which `finalize_model` may replace.
    """
    print_progress("Calibrating")
    thresholds = [0.5] * len(SENSITIVITIES)
    card = Card(
        name=recipe.name,
        description=recipe.description,
        architecture=recipe.architecture,
        preset=recipe.preset,
        network=recipe.network,
        task=recipe.task,
        labels=recipe.classes,
        rate_hz=fitted_model.rate_hz,
        hop_samples=fitted_model.hop_samples,
        window_s=fitted_model.window_s,
        warm_up_s=fitted_model.warm_up_s,
        thresholds=thresholds,
        licence=recipe.licence,
        credits=splits.credits,
        recipe=msgspec.to_builtins(recipe),
    )
    if recipe.training.phoneme_weight:
        phoneme_head = Head(
            name="phonemes",
            activation="ctc",
            labels=PHONEME_LABELS,
            frames_per_hop=PHONEME_FRAMES_PER_HOP,
            thresholds=thresholds,
            detector=CtcDecoderConfig(),
        )
        card = replace(card, heads=[*card.heads, phoneme_head])
    uncalibrated_model = Model(fitted_model.create_model_file(card), compute="cpu")
    calibration = fit_calibration(uncalibrated_model, splits.tune)
    model_file = fitted_model.create_model_file(replace(card, calibration=calibration))
    return dataclasses.replace(model_file, training_hashes=splits.training_hashes)


def finalize_model(model_file: ModelFile, recipe: Recipe, splits: Splits) -> ModelFile:
    """Add any verifier, tuned thresholds, and results on `splits.report` to the card."""
    if can_fit_verifier(model_file.card, splits):
        print_progress("Fitting the verifier")
        verifier = fit_verifier(Model(model_file, compute="cpu"), splits)
        model_file = dataclasses.replace(
            model_file, card=model_file.card.replace_detector(verifier)
        )
    tuned_card = DetectorTuner(
        Model(model_file, compute="cpu"),
        splits.tune,
        false_positive_cost=recipe.tuning.false_alarm_cost,
        max_false_positives_per_hour=recipe.tuning.max_false_positives_per_hour,
    ).tune_card()
    tuned_file = dataclasses.replace(model_file, card=tuned_card)
    print_progress("Measuring")
    results = evaluate_model(Model(tuned_file, compute="cpu"), splits.report)
    return dataclasses.replace(tuned_file, card=replace(tuned_card, results=results))


def get_checkpoint_name(recipe: Recipe, train_corpus: Corpus, base_weights: bytes) -> str:
    """Hash all inputs that determine the weights, so that only an identical run is resumed."""
    dataset_settings = [
        (config.role, config.weight, config.label, config.names)
        for config, _ in train_corpus.get_datasets(*get_args(Role))
    ]
    model_settings = recipe.architecture, recipe.preset, recipe.network, recipe.task, recipe.classes
    inputs = model_settings, recipe.training, dataset_settings, train_corpus.digest, base_weights
    digest = hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()
    return f"{digest[:16]}.checkpoint"


def _fit_asnet(recipe: Recipe, train_corpus: Corpus, context: DistributedContext) -> FittedModel:
    from livecls.models.asnet.features import HOP_SAMPLES
    from livecls.training.asnet.fit import AsnetOptions, fit_asnet

    if context.world_size > 1:
        raise SettingsError(
            f"ASNet is fitted in one process, got {context.world_size}. Run it without torchrun."
        )
    options = convert_to_struct(recipe.network, AsnetOptions, origin=recipe.name)
    create_model_file = partial(ModelFile, arrays=fit_asnet(train_corpus, recipe, options))
    window_s = options.window_hops * HOP_SAMPLES / RATE_HZ
    warm_up_s = min(1.0, window_s / 3)
    return FittedModel(create_model_file, RATE_HZ, HOP_SAMPLES, window_s, warm_up_s)


def _validate_splits(recipe: Recipe, splits: Splits) -> None:
    """Raise AudioError for insufficient data before training starts, not hours later."""
    train_labels = create_class_samplers(splits.train, recipe).keys()
    if missing_labels := set(recipe.labels) - train_labels - {QUIET}:
        raise AudioError(
            f"The train split has no clip with label {min(missing_labels)!r}. Add clips for it."
        )
    for split_name, corpus in ("tune", splits.tune), ("report", splits.report):
        clips = corpus.get_clips(LABELED_ROLE_BY_TASK[recipe.task])
        if not any(clip.label in recipe.labels for clip in clips):
            raise AudioError(
                f"The {split_name} split has no labeled clip. Give each class three or more "
                "speakers or recordings; each subdirectory of a class directory counts as one."
            )
