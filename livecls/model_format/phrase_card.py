"""The card of a model with typed keywords. It is derived at load time, and never stored."""

from livecls.model_format.card import Card


class PhraseCard(Card, frozen=True, kw_only=True):
    """`labels` are those of `base`, which its own detector handles, then the keys of `typed`."""

    base: Card
    class_labels: list[str]  # The `engine_labels` of the file's card.
    phrase_thresholds: list[float]  # One per sensitivity.

    def get_thresholds(self, label: str) -> list[float]:
        is_typed_only = label in self.typed and label not in self.taught
        return self.phrase_thresholds if is_typed_only else self.thresholds

    def get_phrase_duration_s(self, label: str) -> float | None:
        recorded_s = Card.get_phrase_duration_s(self, label)
        return recorded_s or (self.typed[label].duration_s if label in self.typed else None)
