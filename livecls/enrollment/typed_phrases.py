"""The typed phrases of an enrolled model: their correction by hard negatives, and their merge."""

import re
from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from livecls.labels import casefold_label
from livecls.model_format.card import TypedPhrase
from livecls.models.templates import Frames
from livecls.phrases.generator import TemplateGenerator
from livecls.phrases.thresholds import MAX_THRESHOLD, compute_style_scores

type TypedPhrases = dict[str, TypedPhrase]

_SCORE_MARGIN = 0.03  # A repetition of a hard negative may score this much higher.


def suppress_phrase(
    phrase: TypedPhrase, generator: TemplateGenerator, frames: Frames
) -> TypedPhrase | None:
    """Return `phrase` with thresholds above its scores on `frames` (hops, embedding_size).

    Return None if that would exceed `MAX_THRESHOLD`, and so reject the phrase itself.
    """
    peaks = compute_style_scores(generator, [phrase.pronunciations], frames).max(axis=0)[0]
    thresholds = tuple(np.maximum(phrase.thresholds, peaks + _SCORE_MARGIN).round(4).tolist())
    if thresholds == phrase.thresholds:
        return phrase
    if max(thresholds) > MAX_THRESHOLD:
        return None
    return replace(phrase, thresholds=thresholds, corrections=phrase.corrections + 1)


def merge_phrases(base: TypedPhrases, local: TypedPhrases, saved: TypedPhrases) -> TypedPhrases:
    """Apply the changes between `base` and `local` to `saved`. The higher threshold wins."""
    changed_keys = {
        casefold_label(label) for label in base | local if base.get(label) != local.get(label)
    }
    merged = {
        label: phrase
        for label, phrase in saved.items()
        if casefold_label(label) not in changed_keys
    }
    for label, phrase in local.items():
        if casefold_label(label) in changed_keys:
            other = saved.get(label, phrase)
            if other != base.get(label) and other.pronunciations == phrase.pronunciations:
                thresholds = tuple(map(max, other.thresholds, phrase.thresholds))
                phrase = replace(phrase, thresholds=thresholds)
            merged[label] = phrase
    return merged


def match_directory_labels[T](
    inputs_by_label: Mapping[str, list[T]], phrases: Collection[str]
) -> dict[str, list[T]]:
    """Rename a label such as hey_jarvis to the one of `phrases` that has the same words."""

    def get_words(label: str) -> tuple[str, ...]:
        return tuple(re.split(r"[\s_-]+", casefold_label(label)))

    phrase_by_words = {get_words(phrase): phrase for phrase in phrases}
    matched: dict[str, list[T]] = {}
    for label, inputs in inputs_by_label.items():
        matched.setdefault(phrase_by_words.get(get_words(label), label), []).extend(inputs)
    return matched
