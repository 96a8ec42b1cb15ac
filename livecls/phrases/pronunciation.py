"""Conversion of typed phrases to phoneme sequences."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, product, zip_longest

from livecls.errors import SettingsError
from livecls.labels import casefold_label, validate_user_label
from livecls.phrases.lexicon import (
    PHONEME_LABELS,
    Pronunciation,
    look_up_word,
    predict_pronunciation,
)

MAX_PHRASE_COUNT, MAX_PHONEME_COUNT = 1000, 60
_MAX_VARIANT_COUNT = 16
_MAX_ACRONYM_LENGTH, _MAX_CARDINAL_DIGITS = 3, 6
_NUMBER_PATTERN = r"[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+|(?i:st|nd|rd|th)\b)?"
_TOKEN_PATTERN = re.compile(rf"{_NUMBER_PATTERN}|[A-Za-z]+(?:'[A-Za-z]+)*|\S")
_WORD_BY_SYMBOL = {"&": "and", "%": "percent", "+": "plus", "@": "at", "°": "degrees"}
# Characters that Unicode does not decompose to ASCII.
_ASCII_BY_CHARACTER = str.maketrans(
    {"’": "'", "ʼ": "'", "ß": "ss", "æ": "ae", "Æ": "Ae", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
)


def parse_phrases(entries: Iterable[str]) -> dict[str, list[Pronunciation]]:
    """Map each label to its pronunciations. An entry is PHRASE, or PHRASE=PHONEMES.

    Entries with the same phrase, ignoring case, are alternative pronunciations of one label.
    """
    pronunciations: dict[str, list[Pronunciation]] = {}
    label_by_key: dict[str, str] = {}
    for entry in entries:
        if not isinstance(entry, str):
            raise SettingsError(f'A keyword must be text, such as "lights on", got {entry!r}.')
        text, separator, phonemes = entry.partition("=")
        label = validate_user_label(text)
        label = label_by_key.setdefault(casefold_label(label), label)
        if len(label_by_key) > MAX_PHRASE_COUNT:
            raise SettingsError(f"The limit is {MAX_PHRASE_COUNT:,} keywords. Remove some.")
        variants = [_parse_phonemes(label, phonemes)] if separator else pronounce_text(label)
        if (phoneme_count := max(map(len, variants))) > MAX_PHONEME_COUNT:
            raise SettingsError(
                f"The keyword {label!r} has {phoneme_count} phonemes, and the limit is "
                f"{MAX_PHONEME_COUNT}. Shorten it."
            )
        pronunciations[label] = list(dict.fromkeys([*pronunciations.get(label, []), *variants]))
    return pronunciations


def pronounce_text(text: str) -> list[Pronunciation]:
    """Return the pronunciations of English `text`, the most common first. Punctuation is silent."""
    decomposed = unicodedata.normalize("NFKD", text.translate(_ASCII_BY_CHARACTER))
    letters = "".join(char for char in decomposed if unicodedata.category(char) not in ("Mn", "Cf"))
    tokens = [
        _WORD_BY_SYMBOL.get(token, token)
        for token in _TOKEN_PATTERN.findall(letters)
        if token in _WORD_BY_SYMBOL or not unicodedata.category(token[0]).startswith("P")
    ]
    if not tokens or not all(token[0].isascii() and token[0].isalnum() for token in tokens):
        raise SettingsError(
            f"Cannot pronounce the keyword {text!r}. Use English words and digits, give its "
            "phonemes as in 'ciao=CH AW', or record it with `livecls teach`."
        )
    return _concatenate_variants(list(map(_pronounce_token, tokens)))


def _parse_phonemes(label: str, text: str) -> Pronunciation:
    phonemes = tuple(phoneme.rstrip("012") for phoneme in text.upper().split())
    invalid_phonemes = [phoneme for phoneme in phonemes if phoneme not in PHONEME_LABELS[1:]]
    if invalid_phonemes or not phonemes:
        raise SettingsError(
            f"The keyword {label!r} needs ARPAbet phonemes after =, got "
            f"{next(iter(invalid_phonemes), '')!r}. Choose from: {' '.join(PHONEME_LABELS[1:])}."
        )
    return phonemes


def _pronounce_token(token: str) -> list[Pronunciation]:
    if token[0].isdigit():
        readings = map(pronounce_text, _spell_number(token))
        return list(filter(None, chain(*zip_longest(*readings))))
    word = token.lower()
    if variants := look_up_word(word):
        return variants
    # CMUdict lists the name of a letter with a period.
    spelled = tuple(chain(*(look_up_word(f"{letter}.")[0] for letter in word.replace("'", ""))))
    if not re.search("[aeiouy]", word) or (token.isupper() and len(word) <= _MAX_ACRONYM_LENGTH):
        return [spelled]
    return [predict_pronunciation(word) or spelled]


def _spell_number(token: str) -> list[str]:
    """Return the usual readings of a number: 105 is also "one oh five"."""
    import inflect  # The import takes about a second.

    def spell(**options: int | str) -> str:
        return str(inflect.engine().number_to_words(token, **options))  # type: ignore[arg-type]

    integer_digits = re.sub(r",|[^0-9,].*", "", token)
    if len(integer_digits) > _MAX_CARDINAL_DIGITS or re.match("0[0-9]", token):
        return [spell(group=1), spell(group=1, zero="oh")]
    readings = [spell(andword=""), spell()]
    if token.isdigit() and len(token) in (3, 4) and not token.endswith("00"):
        readings.append(f"{token[:-2]} {token[-2:].replace('0', 'oh ', token[-2] == '0')}")
    return readings


def _concatenate_variants(tokens: Sequence[Sequence[Pronunciation]]) -> list[Pronunciation]:
    """Return combinations of one variant per token, those with the earliest variants first."""
    combinations: list[tuple[int, Pronunciation]] = [(0, ())]
    for variants in tokens:
        extended = [
            (rank + index, prefix + variant)
            for (rank, prefix), (index, variant) in product(
                combinations, enumerate(dict.fromkeys(variants))
            )
        ]
        combinations = sorted(extended)[:_MAX_VARIANT_COUNT]
    return list(dict.fromkeys(phonemes for _, phonemes in combinations))
