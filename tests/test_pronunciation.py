"""Typed text to phonemes: CMUdict, the letter-to-sound model, numbers and overrides."""

import pytest
from hypothesis import given, strategies

from livecls.errors import SettingsError
from livecls.phrases.lexicon import PHONEME_LABELS, look_up_word
from livecls.phrases.pronunciation import parse_phrases, pronounce_text


def list_phonemes(text):
    return [" ".join(variant) for variant in pronounce_text(text)]


def test_every_dictionary_variant_is_included():
    assert list_phonemes("lights on") == ["L AY T S AA N", "L AY T S AO N"]


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("  Hey,  JARVIS! ", "hey jarvis"),
        ("\ufeff“lights\u00a0on”", "lights on"),
        ("what’s up", "what's up"),
        ("cafe\u0301 wake-up", "cafe wake up"),
        ("ＬＩＧＨＴＳ_on", "lights on"),
        ("channel 42", "channel forty two"),
        ("3rd floor", "third floor"),
        ("2.5%", "two point five percent"),
        ("12,000", "twelve thousand"),
        ("1984", "nineteen eighty four"),
        ("room 105", "room one oh five"),
        ("007", "oh oh seven"),
        ("rock & roll", "rock and roll"),
        ("RGB", "are gee bee"),
    ],
)
def test_text_is_read_as_its_plain_equivalent(text, equivalent):
    assert pronounce_text(equivalent)[0] in pronounce_text(text)


def test_a_word_outside_the_dictionary_is_predicted():
    assert look_up_word("zorblax") == []
    assert list_phonemes("zorblax") == ["Z AO R B L AE K S"]


def test_overrides_replace_the_pronunciation_and_accumulate_for_one_label():
    phrases = parse_phrases(["Ciao = ch aw1", "ciao=CH AA OW", "stop"])
    assert phrases == {"Ciao": [("CH", "AW"), ("CH", "AA", "OW")], "stop": [("S", "T", "AA", "P")]}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["привет"], "Cannot pronounce"),
        (["lights 💡"], "Cannot pronounce"),
        (["?!"], "Cannot pronounce"),
        ([" "], "cannot be a label"),
        (["ciao=CH OU"], "got 'OU'"),
        (["ciao="], "needs ARPAbet"),
        ([5], "must be text"),
        (["9" * 80], "the limit is 60"),
        ([f"a{index}=AH" for index in range(1001)], "1,000 keywords"),
    ],
)
def test_invalid_keywords_are_rejected_with_the_cause(entries, message):
    with pytest.raises(SettingsError, match=message):
        parse_phrases(entries)


@given(strategies.text() | strategies.text("aeKxyz0159 ,.'-=é%", max_size=12))
def test_any_text_gives_valid_phonemes_or_a_settings_error(text):
    try:
        (variants,) = parse_phrases([text]).values()
    except SettingsError:
        return
    assert variants and all(
        variant and set(variant) <= set(PHONEME_LABELS[1:]) for variant in variants
    )
