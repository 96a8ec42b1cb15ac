"""Nearest-neighbor search for the reviewed example that an event's audio repeats."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from livecls.audio.samples import HOP_SAMPLES, Samples
from livecls.inference.blas import limit_blas_threads
from livecls.inference.protocols import EMBEDDINGS_OUTPUT
from livecls.inference.template_engine import open_encoder
from livecls.model_format.archive import ModelFile
from livecls.models.templates import DtwMatcher, Frames, TemplateBank
from livecls.runtime.example_store import (
    EncoderTask,
    Example,
    get_encoder_path,
)

# A match must end within this many hops before the detection.
_RECENT_HOPS = {"keywords": 10, "sounds": 2}


class AudioEncoder:
    """The stored encoder `encoder_id`. It may be called from several threads."""

    def __init__(self, encoder_id: str) -> None:
        file = ModelFile.read(get_encoder_path(encoder_id))
        with file.open_arrays() as arrays:
            self._engine = open_encoder(file, arrays)

    def __call__(self, audio: Samples) -> Frames:
        """Return (hops, embedding_size + 1) for 16 kHz `audio`, padded at its start to a hop."""
        audio = np.pad(audio, (-len(audio) % HOP_SAMPLES, 0))
        return self._engine.create_stepper()(audio)[EMBEDDINGS_OUTPUT].copy()


class ExampleMatcher:
    """Compares an event with the `examples` of its label, if any of them is a mistake."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._examples = defaultdict[tuple[str, str], list[Example]](list)
        for example in examples:
            self._examples[example.task, example.label].append(example)
        self._encoders: dict[str, AudioEncoder] = {}
        self._banks: dict[tuple[str, str], TemplateBank] = {}  # By (encoder id, label).

    def find_example(self, task: EncoderTask, label: str, audio: Samples) -> Example | None:
        """Return the example that is most similar to the end of `audio`, if it is a match."""
        margin, example = self.find_nearest_example(task, label, audio)
        return example if margin >= 0 else None

    def find_nearest_example(
        self, task: EncoderTask, label: str, audio: Samples
    ) -> tuple[float, Example | None]:
        """Return the highest similarity less `min_similarity`, and the example that has it."""
        examples = self._examples.get((task, label), [])
        if all(example.true_label == label for example in examples):
            return -np.inf, None
        candidates: list[tuple[float, Example]] = []
        for encoder_id in dict.fromkeys(example.encoder_id for example in examples):
            group = [example for example in examples if example.encoder_id == encoder_id]
            for similarity, example in zip(self._score_group(group, audio), group, strict=True):
                candidates.append((similarity - example.min_similarity, example))
        return max(candidates, key=lambda candidate: candidate[0])

    def _score_group(self, examples: list[Example], audio: Samples) -> list[float]:
        """Return the similarity to each of `examples`, which have one encoder and one label."""
        encoder_id, label, task = examples[0].encoder_id, examples[0].label, examples[0].task
        if encoder_id not in self._encoders:
            self._encoders[encoder_id] = AudioEncoder(encoder_id)
        if (encoder_id, label) not in self._banks:
            arrays = (np.frombuffer(item.templates, "<f2").reshape(item.shape) for item in examples)
            templates = [template for array in arrays for template in array.astype(np.float32)]
            self._banks[encoder_id, label] = TemplateBank(templates)
        embeddings = self._encoders[encoder_id](audio)[:, :-1]
        if task == "sounds":  # A template of one frame needs no earlier hops.
            embeddings = embeddings[-_RECENT_HOPS[task] :]
        with limit_blas_threads():
            scores = DtwMatcher(self._banks[encoder_id, label])(embeddings)
        start_indices = np.cumsum([0, *(example.shape[0] for example in examples[:-1])])
        template_scores = scores[-_RECENT_HOPS[task] :].max(axis=0)
        return list(map(float, np.maximum.reduceat(template_scores, start_indices)))
