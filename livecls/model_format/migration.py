"""Decoding of each supported card version.

A version 1 card lists no heads. It becomes a card with one softmax head and the default detector
parameters, and its `format_version` stays 1 until it is written again.
"""

import msgspec
from msgspec.structs import replace

from livecls.errors import ModelError
from livecls.model_format.card import FORMAT_VERSION, Card
from livecls.model_format.heads import Head, PositiveInt


class _VersionHeader(msgspec.Struct):
    format_version: PositiveInt


class _StoredHeads(msgspec.Struct):
    heads: list[Head]


def decode_card(card_json: bytes, *, origin: object) -> Card:
    """Raise `ModelError`, which names `origin`, if `card_json` is invalid or too new."""
    try:
        version = msgspec.json.decode(card_json, type=_VersionHeader).format_version
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{origin} has model format {version}, and this livecls reads up to "
                f"{FORMAT_VERSION}. Upgrade livecls."
            )
        card = msgspec.json.decode(card_json, type=Card)
        if version > 1 and msgspec.json.decode(card_json, type=_StoredHeads).heads != card.heads:
            raise msgspec.ValidationError(
                "`heads` must start with a head that has the card's labels, calibration and "
                "thresholds"
            )
    except msgspec.DecodeError as error:
        raise ModelError(f"The card in {origin} is invalid ({error}). Get a fresh copy.") from error
    return card


def upgrade_card(card: Card) -> Card:
    """Return `card` with a `format_version` of at least `FORMAT_VERSION`, for writing."""
    return replace(card, format_version=max(card.format_version, FORMAT_VERSION))
