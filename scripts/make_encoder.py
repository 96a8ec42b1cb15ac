"""Train one of the pretrained encoders for `teach`, and write it to assets/encoders.

    python scripts/make_encoder.py words|phrases|sounds|places|word-teacher DATA

word-teacher is written to the current directory, where the recipe of words reads it.
Run scripts/align_speech.py before it. Training resumes from its last checkpoint.
"""

import argparse
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from livecls import paths
from livecls.datasets.recipe_datasets import load_recipe_corpus, read_recipe
from livecls.model_format.archive import MODEL_SUFFIX, ModelFile
from livecls.model_format.lookup import find_model, read_encoder_file
from livecls.training.distributed import open_distributed_context
from livecls.training.encoders.alignments import read_alignments
from livecls.training.encoders.fit import distill_word_encoder, fit_encoder, read_encoder_recipe
from livecls.training.encoders.keyword_packaging import package_word_encoder
from livecls.training.encoders.phrase_generator import add_template_generator
from livecls.training.encoders.scene_packaging import package_scene_encoder
from livecls.training.encoders.sound_packaging import package_sound_encoder

PHRASES_DATASET = "spoken_phrases"


def fit_template_generator(data_directory: Path, cache_directory: Path) -> ModelFile:
    """Return the bundled word encoder, with a new generator of typed phrases' templates."""
    configs = [config for config in read_recipe("vqccm-keywords")[1] if config.role == "speech"]
    load = partial(
        load_recipe_corpus, data_directory=data_directory, cache_directory=cache_directory
    )
    phrases = load([config for config in configs if config.name == PHRASES_DATASET], "train")
    return add_template_generator(
        read_encoder_file("keywords"),
        phrases.get_clips("speech"),
        read_alignments(data_directory / PHRASES_DATASET),
        load(configs, "tune").get_clips("speech"),
    )


def build_encoder(name: str, data_directory: Path, cache_directory: Path) -> ModelFile:
    if name == "phrases":
        return fit_template_generator(data_directory, cache_directory)
    recipe, configs = read_encoder_recipe(name)
    corpus = load_recipe_corpus(
        configs, "train", data_directory=data_directory, cache_directory=cache_directory
    )
    if name == "places":
        return package_scene_encoder(recipe, configs, corpus)
    with open_distributed_context("auto") as context:
        options = {"cache_directory": cache_directory, "context": context}
        if name == "words":
            base_model = ModelFile.read(find_model("vqccm", None))
            recipe = replace(recipe, network=base_model.card.network | recipe.network)
            network = distill_word_encoder(base_model, recipe, corpus, **options)
            return package_word_encoder(network, recipe, configs, corpus)
        network = fit_encoder(recipe, corpus, data_directory=data_directory, **options)
    package_encoder = package_sound_encoder if name == "sounds" else package_word_encoder
    return package_encoder(network, recipe, configs, corpus)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("name", choices=("words", "phrases", "sounds", "places", "word-teacher"))
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=paths.get_user_cache_directory())
    options = parser.parse_args()
    file = build_encoder(options.name, options.data, options.cache)
    stem = (
        Path(options.name)
        if options.name == "word-teacher"
        else paths.ENCODERS_DIRECTORY / file.card.task
    )
    file.write(stem.with_suffix(MODEL_SUFFIX))


if __name__ == "__main__":
    main()
