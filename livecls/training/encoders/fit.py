"""Training of the word and sound encoder networks from their recipes."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from livecls import paths
from livecls.datasets.corpus import Corpus
from livecls.datasets.recipe_datasets import read_recipe
from livecls.datasets.specification import DatasetConfig
from livecls.inference.step import load_network
from livecls.model_format.archive import ModelFile
from livecls.models.network import Network
from livecls.models.registry import build_network
from livecls.schema import convert_to_struct
from livecls.training.distributed import DistributedContext
from livecls.training.embedding_loss import EMBEDDING_TERM, WORD_OUTPUT_SIZE
from livecls.training.encoders import losses
from livecls.training.encoders.alignments import read_alignments
from livecls.training.loop import train_network
from livecls.training.objectives import create_objective
from livecls.training.pipeline import get_checkpoint_name
from livecls.training.recipe import Recipe
from livecls.training.synthesis.keywords import KeywordStreamGenerator

# Sentences have far more phone contexts than isolated words.
_SENTENCE_FRACTION = 0.75


class _EncoderTask(NamedTuple):
    # Takes the train corpus, the recipe and the data directory.
    create_loss: Callable[[Corpus, Recipe, Path], losses.WordEncoderLoss | losses.SoundEncoderLoss]
    output_size: int


_ENCODER_TASKS = {
    "keywords": _EncoderTask(
        lambda _, recipe, directory: losses.WordEncoderLoss(recipe, read_alignments(directory)),
        WORD_OUTPUT_SIZE,
    ),
    "sounds": _EncoderTask(
        lambda corpus, recipe, _: losses.SoundEncoderLoss(corpus, recipe), losses.SOUND_OUTPUT_SIZE
    ),
}


def read_encoder_recipe(name: str) -> tuple[Recipe, list[DatasetConfig]]:
    """Return the recipe and the dataset configurations in recipes/encoders/`name`.toml."""
    values, dataset_configs = read_recipe(paths.RECIPES_DIRECTORY / "encoders" / f"{name}.toml")
    return convert_to_struct(values, Recipe, origin=name), dataset_configs


def fit_encoder(
    recipe: Recipe,
    train_corpus: Corpus,
    *,
    data_directory: Path,
    cache_directory: Path,
    context: DistributedContext,
) -> Network:
    """Train the word teacher or the sound encoder, as `recipe.task` selects."""
    torch.manual_seed(recipe.training.seed)
    create_loss, output_size = _ENCODER_TASKS[recipe.task]
    encoder_loss = create_loss(train_corpus, recipe, data_directory)
    network = build_network(recipe.architecture, recipe.preset, output_size, recipe.network)
    # As a submodule, the loss has its parameters optimized and checkpointed with the network's.
    # The attribute name is the prefix of their checkpoint keys.
    network.tutor = encoder_loss
    train_network(
        network,
        train_corpus,
        recipe,
        checkpoint_path=cache_directory / get_checkpoint_name(recipe, train_corpus, b"encoder"),
        context=context,
        objective=encoder_loss.create_objective(),
    )
    del network.tutor
    return network


def distill_word_encoder(
    base_model: ModelFile,
    recipe: Recipe,
    train_corpus: Corpus,
    *,
    cache_directory: Path,
    context: DistributedContext,
) -> Network:
    """Fine-tune the backbone of `base_model`, with a new head, on the recipe's teacher."""
    torch.manual_seed(recipe.training.seed)
    network = build_network(recipe.architecture, recipe.preset, WORD_OUTPUT_SIZE, recipe.network)
    # The base model's heads have other parameter names than a linear head, and so are skipped.
    network.load_state_dict(load_network(base_model).state_dict(), strict=False)
    objective = create_objective(network, recipe)
    objective = objective._replace(
        create_generator=lambda corpus, rng: KeywordStreamGenerator(
            corpus, recipe, rng=rng, sentence_fraction=_SENTENCE_FRACTION
        ),
        loss_terms={EMBEDDING_TERM: objective.loss_terms[EMBEDDING_TERM]},
        mask_probability=0,
        mined_roles=(),
    )
    checkpoint_name = get_checkpoint_name(recipe, train_corpus, base_model.weights)
    train_network(
        network,
        train_corpus,
        recipe,
        checkpoint_path=cache_directory / checkpoint_name,
        context=context,
        objective=objective,
    )
    return network
