"""Derivation of a model's card with typed keywords."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from livecls.labels import casefold_label
from livecls.model_format.card import Card, TypedPhrase
from livecls.model_format.detector_config import KeywordDetectorConfig
from livecls.model_format.phrase_card import PhraseCard
from livecls.phrases.generator import TemplateGenerator
from livecls.phrases.lexicon import Pronunciation
from livecls.phrases.thresholds import estimate_thresholds

_PHONEME_DURATION_S, _PHRASE_OVERHEAD_S = 0.075, 0.2
_MAX_CONTINUATION_S = 2.0
_MAX_RELIABLE_RATE_PER_HOUR = 2.0


def add_phrases(
    generator: TemplateGenerator,
    phrases: Mapping[str, TypedPhrase],
    pronunciations: Mapping[str, list[Pronunciation]],
) -> dict[str, TypedPhrase]:
    """Return `phrases`, and a phrase with its own thresholds for each label in `pronunciations`."""
    # Sorted phrases share more prefixes in each of the threshold estimate's matchers.
    labels = sorted(pronunciations)
    fits = estimate_thresholds(generator, [pronunciations[label] for label in labels])
    added = {
        label: TypedPhrase(
            pronunciations[label],
            fit.thresholds,
            fit.false_positives_per_hour,
            _estimate_duration_s(pronunciations[label][0]),
        )
        for label, fit in zip(labels, fits, strict=True)
    }
    new_keys = set(map(casefold_label, labels))
    kept = {label: row for label, row in phrases.items() if casefold_label(label) not in new_keys}
    return kept | {label: added[label] for label in pronunciations}


def build_phrase_card(
    card: Card, phrases: Mapping[str, TypedPhrase], generator: TemplateGenerator
) -> PhraseCard:
    """Return `card` with `phrases`, each of which may also be one of its enrolled labels."""
    phrases = _link_nested_phrases(phrases)
    base = replace(card, labels=[x for x in card.engine_labels if x not in phrases], typed={})
    detector = card.primary_head.detector if base.event_labels else KeywordDetectorConfig()
    wait_s = max(phrase.continuation_s for phrase in phrases.values())
    detector = replace(detector, tail_padding_s=detector.tail_padding_s + wait_s)
    values: dict[str, Any] = asdict(base) | {
        "labels": [*base.labels, *phrases],
        "heads": [replace(card.primary_head, detector=detector)],
        "results": None,
        "typed": phrases,
    }
    return PhraseCard(
        **values,
        base=base,
        class_labels=card.engine_labels,
        phrase_thresholds=generator.confidence_thresholds,
    )


def format_reliability_warning(card: Card) -> str:
    """Return a warning about the phrases that ordinary speech often triggers, or ""."""
    rates = {
        label: phrase.false_positives_per_hour
        for label, phrase in card.typed.items()
        if phrase.false_positives_per_hour > _MAX_RELIABLE_RATE_PER_HOUR
    }
    if not rates:
        return ""
    label = max(rates, key=rates.__getitem__)
    others = f" So are {len(rates) - 1} more: see `livecls pronounce`." * (len(rates) > 1)
    return (
        f"The keyword {label!r} is too short or common to be reliable: expect about "
        f"{rates[label]:.0f} false positives per hour of speech. Add a word.{others}"
    )


def _estimate_duration_s(phonemes: Sequence[str]) -> float:
    return _PHRASE_OVERHEAD_S + _PHONEME_DURATION_S * len(phonemes)


def _link_nested_phrases(phrases: Mapping[str, TypedPhrase]) -> dict[str, TypedPhrase]:
    """Make "lights" wait for the rest of "lights on", by comparing their first pronunciations."""
    label_by_phonemes = {phrase.pronunciations[0]: label for label, phrase in phrases.items()}
    inner_labels: dict[str, set[str]] = {label: set() for label in phrases}
    continuations_s = dict.fromkeys(phrases, 0.0)
    for phonemes, label in label_by_phonemes.items():
        for end in range(1, len(phonemes)):
            for start in range(end):
                if inner_label := label_by_phonemes.get(phonemes[start:end]):
                    inner_labels[label].add(inner_label)
                    wait_s = min(1.5 * _estimate_duration_s(phonemes[end:]), _MAX_CONTINUATION_S)
                    continuations_s[inner_label] = max(continuations_s[inner_label], wait_s)
    return {
        label: replace(
            phrase,
            inner_labels=tuple(sorted(inner_labels[label])),
            continuation_s=continuations_s[label],
        )
        for label, phrase in phrases.items()
    }
