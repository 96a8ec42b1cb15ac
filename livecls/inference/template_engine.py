"""The inference engine for enrolled models: an encoder followed by template matching.

For each hop, an encoder outputs a unit-norm embedding followed by one activity probability: of
speech for keywords, of any sound for sounds, and always 1 for scenes.
"""

import numpy as np

from livecls.arrays import Array, Arrays
from livecls.audio.samples import Samples
from livecls.errors import ModelError
from livecls.inference.blas import limit_blas_threads
from livecls.inference.protocols import EMBEDDINGS_OUTPUT, Engine, HeadOutputs, Stepper
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.models.asnet.extractor import FeatureExtractor
from livecls.models.templates import ActivityScorer, ScoringRules, TemplateScorer, normalize_vectors

ENCODER_PREFIX = "encoder."  # The npz key prefix of the encoder's arrays.


class TemplateEngine:
    """Loads an enrolled model's encoder and templates, and validates them by running one step."""

    def __init__(self, file: ModelFile) -> None:
        if not file.card.event_labels:
            raise ModelError(f"{file.card.name} has no labels yet. Add one with `livecls teach`.")
        self._head_name = file.card.primary_head.name
        with file.open_arrays() as arrays:
            self.encoder = open_encoder(file, arrays)
            self._rules = ScoringRules(arrays) if file.card.taught else None
            outputs = self.create_stepper()(np.zeros(file.card.hop_samples, np.float32))
            outputs[self._head_name].reshape(len(file.card.engine_labels))  # Raises on a mismatch.
        self.name = self.encoder.name

    def create_stepper(self) -> "TemplateStepper":
        scorer = TemplateScorer(self._rules) if self._rules else ActivityScorer()
        return TemplateStepper(self.encoder.create_stepper(), scorer, self._head_name)


class TemplateStepper:
    """Holds one stream's encoder and scorer state."""

    def __init__(
        self, encoder: Stepper, scorer: TemplateScorer | ActivityScorer, head_name: str
    ) -> None:
        self._encoder, self._scorer, self._head_name = encoder, scorer, head_name

    def __call__(self, audio: Samples) -> HeadOutputs:
        outputs = self._encoder(audio)
        return {self._head_name: self._scorer(outputs[EMBEDDINGS_OUTPUT]), **outputs}

    def reset(self) -> None:
        self._encoder.reset()
        self._scorer.reset()


def open_encoder(file: ModelFile, arrays: Arrays) -> Engine:
    """Return an engine that outputs (hops, embedding_size + 1): the ONNX graph, or else ASNet."""
    if not file.graph:
        return _SceneEncoder(file.card, arrays)
    from livecls.inference.onnx_engine import OnnxEngine

    return OnnxEngine(file, embedding_size=arrays[f"{ENCODER_PREFIX}size"].item())


def compute_descriptor_vector(extractor: FeatureExtractor, ridge: float) -> Array:
    """Return the descriptor of the extractor's current window, concatenated into one vector."""
    return np.concatenate(list(extractor.compute_descriptor(ridge).values()))


class _SceneEncoder:
    name = "numpy cpu"

    def __init__(self, card: Card, arrays: Arrays) -> None:
        self._card = card
        self._arrays = {
            name.removeprefix(ENCODER_PREFIX): arrays[name]
            for name in arrays
            if name.startswith(ENCODER_PREFIX)
        }
        self._arrays["projection"] = self._arrays["projection"].astype(np.float32)

    def create_stepper(self) -> "_SceneStepper":
        return _SceneStepper(self._card, self._arrays)


class _SceneStepper:
    def __init__(self, card: Card, arrays: Arrays) -> None:
        self._card, self._arrays = card, arrays
        self.reset()

    def __call__(self, audio: Samples) -> HeadOutputs:
        arrays, ridge, descriptors = self._arrays, self._arrays["ridge"].item(), []
        with limit_blas_threads():
            for hop in audio.reshape(-1, self._card.hop_samples):
                self._extractor.process_audio(hop)
                descriptors.append(compute_descriptor_vector(self._extractor, ridge))
            standardized = ((descriptors - arrays["centre"]) / arrays["spread"]).astype(np.float32)
            embeddings = normalize_vectors(standardized @ arrays["projection"])
        return {EMBEDDINGS_OUTPUT: np.hstack((embeddings, np.ones_like(embeddings[:, :1])))}

    def reset(self) -> None:
        window_hops = round(self._card.window_s / self._card.hop_s)
        self._extractor = FeatureExtractor(self._arrays, window_hops=window_hops)
