"""The detector and the clip-level pooling function for each kind of detector config."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from livecls.arrays import Probabilities
from livecls.detection import keyword_rules, keyword_verifier, keywords, multi_label, scenes, sounds
from livecls.detection.energy import PowerHistory
from livecls.detection.events import EventKind
from livecls.detection.phrases import PhraseDetector
from livecls.detection.protocols import Detector
from livecls.model_format.card import Card
from livecls.model_format.phrase_card import PhraseCard


class DetectionMethod(NamedTuple):
    """Post-processing of a primary head's per-hop probabilities."""

    create_detector: Callable[[Card, Sequence[float], PowerHistory], Detector]
    pool_probabilities: Callable[[Iterable[Probabilities], Card], list[float]]
    event_kind: EventKind


_DETECTION_METHODS = {
    "keywords": DetectionMethod(
        keywords.KeywordDetector, keywords.pool_probabilities, EventKind.UTTERANCE
    ),
    "keyword_rules": DetectionMethod(
        keyword_rules.KeywordRulesDetector, keywords.pool_probabilities, EventKind.UTTERANCE
    ),
    "keyword_verifier": DetectionMethod(
        keyword_verifier.VerifiedKeywordDetector, keywords.pool_probabilities, EventKind.UTTERANCE
    ),
    "sounds": DetectionMethod(sounds.SoundDetector, sounds.pool_probabilities, EventKind.INTERVAL),
    "multi_label": DetectionMethod(
        multi_label.HysteresisDetector, multi_label.pool_probabilities, EventKind.INTERVAL
    ),
    "scenes": DetectionMethod(scenes.SceneDetector, scenes.pool_probabilities, EventKind.STATE),
}


def get_detection_method(card: Card) -> DetectionMethod:
    """Return the method that the detector config of `card.primary_head` selects."""
    method = _DETECTION_METHODS[card.primary_head.detector.kind]
    if isinstance(card, PhraseCard):
        return method._replace(create_detector=partial(PhraseDetector, method.create_detector))
    return method


def get_event_kind(card: Card) -> EventKind:
    """Return the kind of the events that the model of `card` produces."""
    return get_detection_method(card).event_kind
