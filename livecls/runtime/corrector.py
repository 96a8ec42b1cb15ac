"""Suppresses or relabels the detections that repeat a mistake which the user has corrected."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from livecls.audio.samples import RATE_HZ, Resampler, Samples
from livecls.detection.events import EventKind
from livecls.detection.localizer import Offset, Onset
from livecls.detection.thresholds import Thresholds
from livecls.errors import ModelError
from livecls.model_format.card import Card
from livecls.runtime.example_store import (
    CLEAR_COMMAND,
    EncoderTask,
    Example,
    get_encoder_task,
    get_examples_path,
    read_examples,
)

if TYPE_CHECKING:
    from livecls.runtime.example_matcher import ExampleMatcher

# Maps the task, the detected label and the 16 kHz audio before a detection to a matching example.
type ExampleFinder = Callable[[EncoderTask, str, Samples], Example | None]

_QUERY_DURATION_S = {"keywords": 4.0, "sounds": 2.4}


def compute_query_samples(card: Card) -> int:
    """Return how many past samples, at `card.rate_hz`, a `DetectionCorrector` reads."""
    return round(_QUERY_DURATION_S[get_encoder_task(card.task)] * card.rate_hz)


class DetectionCorrector:
    """Corrects one stream's detections. It does no work between them."""

    def __init__(self, card: Card, thresholds: Thresholds, find_example: ExampleFinder) -> None:
        self._card, self._find_example = card, find_example
        self._open_labels: dict[str, str] = {}  # Detected label -> reported label.
        self.set_thresholds(thresholds)

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Restrict relabeling to the labels that `thresholds` enables."""
        card = self._card
        pairs = zip(card.labels, thresholds.compute_label_thresholds(card), strict=True)
        self._enabled_labels = {label for label, threshold in pairs if threshold <= 1}

    def correct_detection(
        self, detection: Onset | Offset, get_samples: Callable[[int], Samples]
    ) -> Sequence[Onset | Offset]:
        """Return the replacements of `detection`. `get_samples(count)` ends at its `at_s`."""
        if isinstance(detection, Offset):
            return self._correct_offset(detection)
        label = self._find_true_label(detection.label, get_samples)
        is_open = label in self._open_labels.values()
        if detection.kind is EventKind.STATE:
            previous_labels = self._open_labels.values()
            self._open_labels = {detection.label: label} if label else {}
            if not label:  # A suppressed state still ends the previous one.
                times = detection.start_s, detection.at_s
                return [Offset("detection", previous, *times) for previous in previous_labels]
        elif label and detection.kind is EventKind.INTERVAL:
            self._open_labels[detection.label] = label
        return [detection._replace(label=label)] if label and not is_open else []

    def _correct_offset(self, offset: Offset) -> Sequence[Offset]:
        if offset.cause == "reset":
            self._open_labels.clear()
            return [offset]
        label = self._open_labels.pop(offset.label, None)
        if label is None or label in self._open_labels.values():
            return []
        return [offset._replace(label=label)]

    def _find_true_label(self, label: str, get_samples: Callable[[int], Samples]) -> str | None:
        audio = get_samples(compute_query_samples(self._card))
        if self._card.rate_hz != RATE_HZ:
            audio = Resampler(self._card.rate_hz, RATE_HZ)(audio, last=True)
        example = self._find_example(get_encoder_task(self._card.task), label, audio)
        if example is None or example.true_label == label:
            return label
        return example.true_label if example.true_label in self._enabled_labels else None


def find_applied_example(task: EncoderTask, label: str, audio: Samples) -> Example | None:
    """Search the user's applied examples, reloading their file if it has changed."""
    path = get_examples_path()
    try:
        status = path.stat()
    except OSError:
        return None
    try:
        matcher = _load_matcher(path, status.st_ino, status.st_mtime_ns)
        return matcher.find_example(task, label, audio)
    except (ModelError, ValueError) as error:  # Damaged corrections must not stop a listener.
        _warn_once(f"Corrections are not in effect: {error} To reset them: {CLEAR_COMMAND}")
        return None


@lru_cache(maxsize=1)
def _load_matcher(_path: Path, _inode: int, _modification_time_ns: int) -> "ExampleMatcher":
    """The parameters are the cache key."""
    from livecls.runtime.example_matcher import ExampleMatcher

    return ExampleMatcher(read_examples())


@lru_cache(maxsize=1)
def _warn_once(message: str) -> None:
    logging.getLogger("livecls").warning("%s", message)
