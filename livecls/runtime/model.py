"""Model loading, stream creation and clip classification."""

import copy
import dataclasses
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace
from numpy.typing import ArrayLike

from livecls.arrays import Probabilities
from livecls.audio.samples import HOP_SAMPLES, NO_SAMPLES, RATE_HZ, Samples
from livecls.detection.events import DEFAULT_TOP_K, Prediction
from livecls.detection.registry import get_detection_method
from livecls.detection.thresholds import Thresholds
from livecls.errors import AudioError, DamagedAudioError, ModelError, SettingsError
from livecls.inference.factory import open_engine
from livecls.inference.level_engine import create_level_model_file
from livecls.labels import SILENCE, UNKNOWN, casefold_label, convert_to_list
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import DEFAULT_SENSITIVITY, collect_event_labels
from livecls.model_format.lookup import find_model, read_encoder_file
from livecls.phrases.lexicon import Pronunciation
from livecls.runtime.stream import Stream

_TYPED_MODEL_NAME = "typed-keywords"
_logger = logging.getLogger("livecls")


class Model:
    """A model file opened on the inference engine that `compute` selects."""

    def __init__(self, file: ModelFile, *, compute: str = "auto", path: Path | None = None) -> None:
        self.path = path
        self.file, self.card, self.engine = file, file.card, open_engine(file, compute)
        self.name, self.labels = file.card.name, file.card.labels
        self._network = self.engine
        if file.card.typed:
            self._attach_phrases({})

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.engine.name}>"

    def stream(
        self,
        rate_hz: int = RATE_HZ,
        *,
        sensitivity: int = DEFAULT_SENSITIVITY,
        threshold: float | Mapping[str, float] | None = None,
        only: Collection[str] | None = None,
        top_k: int = DEFAULT_TOP_K,
    ) -> Stream:
        """Create a stream for audio at `rate_hz`. Streams of one model share no state."""
        thresholds = Thresholds.from_options([self.card], sensitivity, threshold, only)
        return self._create_stream(rate_hz, thresholds, top_k)

    def classify(
        self,
        clip: str | os.PathLike[str] | ArrayLike,
        *,
        rate_hz: int | None = None,
        top_k: int = DEFAULT_TOP_K,
        on_damage: Callable[[DamagedAudioError], object] | None = None,
    ) -> Prediction:
        """Return one prediction for a whole file, or for samples at `rate_hz`.

        Its `at_s` is the audio's duration. A damaged file is classified from the part that can
        be decoded. Its error is passed to `on_damage`, or else logged as a warning.
        """
        if isinstance(clip, str | os.PathLike):
            from livecls.audio.decode import Decoder
            from livecls.audio.diagnostics import log_warning

            def read_samples(decoder: Decoder) -> Iterator[Samples]:
                try:
                    yield from decoder.read_samples()
                except DamagedAudioError as error:
                    (on_damage or log_warning)(error)

            with closing(Decoder(Path(clip))) as decoder:
                return self._classify_blocks(read_samples(decoder), decoder.rate_hz, top_k)
        if rate_hz is None:
            raise AudioError(
                "rate_hz is required unless clip is one file's path. Pass the sample rate."
            )
        return self._classify_blocks([clip], rate_hz, top_k)

    @property
    def accepts_keywords(self) -> bool:
        """Whether `add_keywords` is possible: this is a keyword model with the encoder's hop."""
        card = self.card
        return (card.task, card.rate_hz, card.hop_samples) == ("keywords", RATE_HZ, HOP_SAMPLES)

    def add_keywords(self, keywords: Collection[str]) -> "Model":
        """Return a model that shares this one's engine, and also detects the typed `keywords`.

        A trained or recorded label takes precedence over a phrase with its name.
        """
        from livecls.phrases.pronunciation import parse_phrases

        if not self.accepts_keywords:
            raise ModelError(
                f"Typed keywords need a live keyword model, got {self.name}. Omit the model."
            )
        file_keys = set(map(casefold_label, self.file.card.engine_labels))
        pronunciations = {
            label: variants
            for label, variants in parse_phrases(convert_to_list(keywords)).items()
            if casefold_label(label) not in file_keys
        }
        if not pronunciations:
            return self
        model = copy.copy(self)
        model._attach_phrases(pronunciations)
        return _warn_about_phrases(model)

    def _attach_phrases(self, pronunciations: Mapping[str, list[Pronunciation]]) -> None:
        """Replace the card and the engine. Use the file's own encoder if it has a generator."""
        from livecls.inference.phrase_engine import PhraseEngine
        from livecls.inference.template_engine import open_encoder
        from livecls.phrases.card_builder import add_phrases, build_phrase_card
        from livecls.phrases.generator import TemplateGenerator, has_generator

        encoder_file, encoder = self.file, None
        if not has_generator(encoder_file):
            encoder_file = read_encoder_file("keywords")
            with encoder_file.open_arrays() as arrays:
                encoder = open_encoder(encoder_file, arrays)
        generator = TemplateGenerator(encoder_file)
        phrases = add_phrases(generator, self.card.typed, pronunciations)
        self.card = card = build_phrase_card(self.file.card, phrases, generator)
        self.engine, self.labels = (
            PhraseEngine(card, generator, self._network, encoder),
            card.labels,
        )

    def _create_stream(self, rate_hz: int, thresholds: Thresholds | None, top_k: int) -> Stream:
        if top_k < 1:
            raise SettingsError(f"top_k must be at least 1, got {top_k}.")
        stepper = self.engine.create_stepper()
        return Stream(self.card, stepper, rate_hz=rate_hz, thresholds=thresholds, top_k=top_k)

    def _classify_blocks(self, blocks: Iterable[ArrayLike], rate_hz: int, top_k: int) -> Prediction:
        stream = self._create_stream(rate_hz, None, top_k)

        def iterate_probabilities() -> Iterator[Probabilities]:
            block_iterator = iter(blocks)
            # Delay by one block, so that the final block and the tail padding share one step.
            pending_block = next(block_iterator, NO_SAMPLES)
            for block in block_iterator:
                yield stream.feed(pending_block).probabilities
                pending_block = block
            yield stream.finish(pending_block, padded=True).probabilities

        probabilities = get_detection_method(self.card).pool_probabilities(
            iterate_probabilities(), self.card
        )
        is_multi_label = self.card.primary_head.is_multi_label
        return Prediction(
            self.name, stream.position_s, self.labels, probabilities, top_k, is_multi_label
        )


type ModelChoice = str | os.PathLike[str] | Model


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    task: str | None = None,
    compute: str = "auto",
    keywords: Collection[str] | None = None,
) -> Model:
    """Load a model by family ("vqccm"), id or path. Default: the best for `task`, or vqccm.

    Typed `keywords` replace the default model's commands, and add to those of a chosen model.
    """
    if keywords and not (model or task):
        return _create_typed_model(keywords)
    file = ModelFile.read(path := find_model(model, task))
    if task and file.card.task != task:
        raise ModelError(
            f"Model {file.card.name} is for {file.card.task}, but task is {task!r}. Omit task."
        )
    loaded = Model(file, compute=compute, path=path)
    return loaded.add_keywords(keywords) if keywords else loaded


def _create_typed_model(keywords: Collection[str]) -> Model:
    """Return the word encoder with `keywords` as its only labels."""
    from livecls.phrases.card_builder import add_phrases
    from livecls.phrases.generator import TemplateGenerator
    from livecls.phrases.pronunciation import parse_phrases

    file, pronunciations = read_encoder_file("keywords"), parse_phrases(convert_to_list(keywords))
    card = replace(
        file.card,
        name=_TYPED_MODEL_NAME,
        description="Typed keywords",
        labels=[SILENCE, UNKNOWN, *pronunciations],
        typed=add_phrases(TemplateGenerator(file), {}, pronunciations),
    )
    return _warn_about_phrases(Model(dataclasses.replace(file, card=card), compute="cpu"))


def _warn_about_phrases(model: Model) -> Model:
    from livecls.phrases.card_builder import format_reliability_warning

    if warning := format_reliability_warning(model.card):
        _logger.warning("%s", warning)
    return model


def load_models(
    choices: Sequence[ModelChoice],
    *,
    task: str | None,
    compute: str,
    keywords: Sequence[str] = (),
    required_keywords: Sequence[str] = (),
) -> list[Model]:
    """Load each distinct entry of `choices`, or the default model if `choices` is empty.

    `keywords` are as in `load`. Each of `required_keywords` that no model has is typed too.
    """
    unique_choices = {
        choice if isinstance(choice, Model) else find_model(choice, task).resolve(): choice
        for choice in choices
    }
    models = [
        choice if isinstance(choice, Model) else load(choice, task=task, compute=compute)
        for choice in unique_choices.values()
    ]
    if not models and (task or not keywords):
        models = [load(task=task, compute=compute)]
    labels = collect_event_labels(model.card for model in models)
    keys = {casefold_label(entry.partition("=")[0].strip()) for entry in (*labels, *keywords)}
    missing = [label for label in required_keywords if casefold_label(label.strip()) not in keys]
    return add_keywords_to_models(models, [*keywords, *missing], compute)


def add_keywords_to_models(
    models: Sequence[Model], keywords: Sequence[str], compute: str
) -> list[Model]:
    """Add `keywords` to the first of `models` that accepts them, or else append a model."""
    if not keywords:
        return list(models)
    for index, model in enumerate(models):
        # The UI reloads a taught model after each correction, which would drop `keywords`.
        if model.accepts_keywords and not (model.card.is_enrolled and model.path):
            return [*models[:index], model.add_keywords(keywords), *models[index + 1 :]]
    return [*models, load(compute=compute, keywords=keywords)]


def create_level_models(level_db: float | None) -> list[Model]:
    """Return the auxiliary `loud` model for `level_db` dBFS, or [] if `level_db` is None."""
    return [] if level_db is None else [Model(create_level_model_file(level_db))]
