"""Per-label event criteria: confidence threshold, minimum duration, cooldown and allowlist."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

from livecls.errors import SettingsError
from livecls.labels import WILDCARD_LABEL, convert_to_list, is_background, resolve_labels
from livecls.model_format.card import DEFAULT_SENSITIVITY, SENSITIVITIES, Card, collect_event_labels

type PerLabelValue = float | Mapping[str, float] | None
DEFAULT_WAKE_TIMEOUT_S = 5.0
_MAX_DURATION_S = 7 * 86400


@dataclass(frozen=True)
class Thresholds:
    """Event criteria. Mappings are keyed by label, and the key "*" sets the default."""

    sensitivity: int = DEFAULT_SENSITIVITY
    confidence_overrides: Mapping[str, float] = field(default_factory=dict)
    only: Collection[str] = ()
    cooldown_s: Mapping[str, float] = field(default_factory=dict)
    min_duration_s: Mapping[str, float] = field(default_factory=dict)
    # If not empty, any other keyword must start within `wake_timeout_s` of one of these.
    wake: Collection[str] = ()
    wake_timeout_s: float = DEFAULT_WAKE_TIMEOUT_S
    capture_after: Collection[str] = ()  # The keywords whose following speech is delivered.

    @classmethod
    def from_options(
        cls,
        cards: Sequence[Card],
        sensitivity: int,
        threshold: PerLabelValue,
        only: Collection[str] | None,
        *,
        cooldown_s: PerLabelValue = None,
        min_duration_s: PerLabelValue = None,
        wake: Collection[str] | None = None,
        wake_timeout_s: float = DEFAULT_WAKE_TIMEOUT_S,
        capture_after: Collection[str] | None = None,
    ) -> "Thresholds":
        """Validate user options, matching labels case-insensitively to the event labels of `cards`.

        Raises `SettingsError` for an unknown label or an out-of-range value.
        """
        if sensitivity not in SENSITIVITIES:
            raise SettingsError(f"sensitivity must be an integer from 1 to 9, got {sensitivity!r}.")
        event_labels = collect_event_labels(cards)
        overrides, cooldowns_s, min_durations_s = (
            _resolve_label_values(values, event_labels)
            for values in (threshold, cooldown_s, min_duration_s)
        )
        duration_options = {
            "cooldown_s": cooldowns_s,
            "min_duration_s": min_durations_s,
            "wake_timeout_s": {WILDCARD_LABEL: wake_timeout_s},
        }
        for option, values in {"threshold": overrides, **duration_options}.items():
            for value in values.values():
                if not isinstance(value, Real):
                    raise SettingsError(f"{option} must be a number, such as 0.8, got {value!r}.")
        for value in overrides.values():
            if not 0 < value <= 1:
                raise SettingsError(f"threshold must be in (0, 1], got {value}.")
        for option, values in duration_options.items():
            for value in values.values():
                if not 0 <= value <= _MAX_DURATION_S:
                    raise SettingsError(f"{option} must be in [0, {_MAX_DURATION_S}], got {value}.")
        keyword_labels = collect_event_labels(card for card in cards if card.task == "keywords")
        wake_labels, capture_labels = (
            resolve_labels(convert_to_list(labels), keyword_labels, error_prefix="No keyword is")
            for labels in (wake, capture_after)
        )
        if allowlist := resolve_labels(convert_to_list(only), event_labels):
            allowlist = list(dict.fromkeys(allowlist + wake_labels + capture_labels))
        return cls(
            int(sensitivity),
            overrides,
            allowlist,
            cooldowns_s,
            min_durations_s,
            wake_labels,
            wake_timeout_s,
            capture_labels,
        )

    def replace_sensitivity(self, sensitivity: int) -> "Thresholds":
        """Return a copy with `sensitivity`, clamped to the range of `SENSITIVITIES`."""
        return replace(self, sensitivity=min(max(sensitivity, SENSITIVITIES[0]), SENSITIVITIES[-1]))

    def is_label_allowed(self, label: str) -> bool:
        """Return whether `only` admits `label`. An empty `only` admits every label."""
        return not self.only or label in self.only or WILDCARD_LABEL in self.only

    def compute_label_thresholds(self, card: Card) -> list[float]:
        """Return a threshold for each of `card.labels`: infinity if filtered or background."""
        return [
            get_label_value(
                self.confidence_overrides, label, card.get_thresholds(label)[self.sensitivity - 1]
            )
            if self.is_label_allowed(label) and not is_background(label)
            else math.inf
            for label in card.labels
        ]


def get_label_value(values: Mapping[str, float], label: str, default: float = 0.0) -> float:
    """Return `values[label]`, falling back to the "*" entry and then to `default`."""
    return values.get(label, values.get(WILDCARD_LABEL, default))


def _resolve_label_values(values: PerLabelValue, labels: Sequence[str]) -> dict[str, float]:
    if not isinstance(values, Mapping):
        values = {} if values is None else {WILDCARD_LABEL: values}
    return {
        label: value for key, value in values.items() for label in resolve_labels([key], labels)
    }
