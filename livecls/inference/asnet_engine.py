"""The ASNet inference engine, in NumPy."""

import numpy as np

from livecls.arrays import Arrays
from livecls.audio.samples import Samples
from livecls.inference.blas import limit_blas_threads
from livecls.inference.protocols import HeadOutputs
from livecls.labels import is_background
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.models.asnet import classifier
from livecls.models.asnet.extractor import FeatureExtractor, stack_descriptors


class AsnetEngine:
    """Loads ASNet's arrays, and validates them by running one step."""

    name = "numpy cpu"

    def __init__(self, file: ModelFile) -> None:
        self._card = file.card
        with file.open_arrays() as stored_arrays:
            self._arrays = classifier.prepare_arrays(stored_arrays)
            self.create_stepper()(np.zeros(file.card.hop_samples, np.float32))

    def create_stepper(self) -> "AsnetStepper":
        return AsnetStepper(self._card, self._arrays)


class AsnetStepper:
    """Classifies the sliding window at each hop, and applies the card's calibration."""

    def __init__(self, card: Card, arrays: Arrays) -> None:
        self._card, self._arrays = card, arrays
        background_mask = np.array([is_background(label) for label in card.labels])
        self._bias = background_mask * card.calibration.background_bias
        self.reset()

    def __call__(self, audio: Samples) -> HeadOutputs:
        ridge, descriptors = self._arrays["ridge"].item(), []
        with limit_blas_threads():
            for hop in audio.reshape(-1, self._card.hop_samples):
                self._extractor.process_audio(hop)
                descriptors.append(self._extractor.compute_descriptor(ridge))
            scores = classifier.compute_scores(stack_descriptors(descriptors), self._arrays)
        logits = scores / self._card.calibration.temperature + self._bias
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        return {self._card.primary_head.name: weights.astype(np.float32)}

    def reset(self) -> None:
        window_hops = round(self._card.window_s / self._card.hop_s)
        self._extractor = FeatureExtractor(self._arrays, window_hops=window_hops)
