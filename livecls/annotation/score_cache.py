"""Checkpoints of a model's scores on a long recording, in segments of five minutes.

A session always decodes and detects from the start of its recording, because the state of those
stages can last for hours. Only the model step, which dominates the cost, is replaced by stored
scores. They come from an interrupted run, or from another process that works ahead of the session.
"""

import copy
import math
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from livecls.arrays import Probabilities
from livecls.audio.samples import Samples
from livecls.files import replace_atomically
from livecls.inference.protocols import HeadOutputs, Stepper
from livecls.runtime.model import Model

SEGMENT_S = 300
_WARM_UP_S = 30  # The audio that restores a model's state.
# A segment file starts with this many of the preceding hops, which must match the session's.
_OVERLAP_HOPS = 16
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-3, 1e-7


class ScoreMismatchError(Exception):
    """Two runs disagree on the same hops, so the model's state outlasts `_WARM_UP_S`."""


class CachingStepper:
    """A `Stepper` that reads and writes segment files in `directory`.

    With a `segment_range`, only those segments are read and written, and scores that precede their
    warm-up are zeros. The output has only the primary head.
    """

    def __init__(self, model: Model, directory: Path, segment_range: range | None = None) -> None:
        card = self._card = model.card
        self._stepper, self._directory = model.engine.create_stepper(), directory
        self._segment_range = segment_range
        self._segment_hops = round(SEGMENT_S / card.hop_s)
        self._warm_up_hops = math.ceil(_WARM_UP_S / card.hop_s)
        self._skipped_chunks = deque[Samples]()  # The latest audio that `_stepper` has not had.
        self._hop_count = 0
        # The scores of the current segment, after its overlap.
        self._history = [np.zeros((_OVERLAP_HOPS, len(card.labels)), np.float32)]
        self._stored_segment = self._load_segment(0)

    @property
    def segment_index(self) -> int:
        """The index of the segment that contains the next hop."""
        return self._hop_count // self._segment_hops

    def __call__(self, audio: Samples) -> HeadOutputs:
        hop_samples, parts = self._card.hop_samples, []
        while len(audio):
            offset = self._hop_count % self._segment_hops
            sample_count = (self._segment_hops - offset) * hop_samples
            parts.append(scores := self._get_scores(audio[:sample_count], offset))
            audio = audio[sample_count:]
            self._history.append(scores)
            self._hop_count += len(scores)
            if not self._hop_count % self._segment_hops:
                self._finish_segment()
        return {self._card.primary_head.name: np.concatenate(parts)}

    def reset(self) -> None:
        self._stepper.reset()
        self._skipped_chunks.clear()

    def _get_scores(self, audio: Samples, offset: int) -> Probabilities:
        """Return the scores of `audio`, which starts `offset` hops into the current segment."""
        hop_count = len(audio) // self._card.hop_samples
        if self._stored_segment is not None:
            self._skip_audio(audio)
            return self._stored_segment[_OVERLAP_HOPS + offset :][:hop_count]
        first_hop = self._segment_range.start * self._segment_hops if self._segment_range else 0
        if self._hop_count + hop_count <= first_hop - self._warm_up_hops:
            return np.zeros((hop_count, len(self._card.labels)), np.float32)
        if self._skipped_chunks:
            self._stepper.reset()
            scores = np.concatenate([self._step_model(chunk) for chunk in self._skipped_chunks])
            self._skipped_chunks.clear()
            self._verify_overlap(scores[-_OVERLAP_HOPS:])
        return self._step_model(audio)

    def _step_model(self, audio: Samples) -> Probabilities:
        # A stepper may reuse its output buffer.
        return self._stepper(audio)[self._card.primary_head.name].copy()

    def _skip_audio(self, audio: Samples) -> None:
        chunks = self._skipped_chunks
        chunks.append(audio.copy())
        while sum(map(len, chunks)) - len(chunks[0]) >= self._warm_up_hops * self._card.hop_samples:
            chunks.popleft()

    def _finish_segment(self) -> None:
        scores, index = np.concatenate(self._history), self.segment_index - 1
        if self._stored_segment is None and self._is_in_range(index):
            with suppress(OSError):  # A missing checkpoint only costs time.
                self._directory.mkdir(parents=True, exist_ok=True)
                with replace_atomically(get_segment_path(self._directory, index)) as file:
                    np.save(file, scores)
        self._history = [scores[-_OVERLAP_HOPS:]]
        self._stored_segment = self._load_segment(index + 1)
        if self._stored_segment is not None:
            self._verify_overlap(self._stored_segment[:_OVERLAP_HOPS])

    def _load_segment(self, index: int) -> Probabilities | None:
        if self._is_in_range(index):
            with suppress(OSError, ValueError, EOFError):
                scores: Probabilities = np.load(get_segment_path(self._directory, index))
                if scores.shape == (_OVERLAP_HOPS + self._segment_hops, len(self._card.labels)):
                    return scores
        return None

    def _is_in_range(self, index: int) -> bool:
        return self._segment_range is None or index in self._segment_range

    def _verify_overlap(self, scores: Probabilities) -> None:
        """Raise ScoreMismatchError unless `scores` are the last that this stepper returned."""
        expected = np.concatenate(self._history)[-len(scores) :]
        if not np.allclose(scores, expected, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE):
            raise ScoreMismatchError


class _CachingEngine:
    def __init__(self, model: Model, directory: Path) -> None:
        self.name, self._model, self._directory = model.engine.name, model, directory

    def create_stepper(self) -> Stepper:
        return CachingStepper(self._model, self._directory)


def add_score_cache(model: Model, directory: Path) -> Model:
    """Return a copy of `model` whose steppers are `CachingStepper`s."""
    cached_model = copy.copy(model)
    cached_model.engine = _CachingEngine(model, directory)
    return cached_model


def get_segment_path(directory: Path, index: int) -> Path:
    return directory / f"{index}.npy"
