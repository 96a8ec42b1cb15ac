"""Label validation, matching and encoding.

A label that starts with an underscore is a background label: it is ranked but emits no events.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from livecls.errors import LabelError, SettingsError
from livecls.schema import format_suggestion

SILENCE = "_silence_"
UNKNOWN = "_unknown_"
QUIET = "quiet"  # The scene label for silence. Unlike SILENCE, it emits events.
LOUD = "loud"
WILDCARD_LABEL = "*"
MAX_LABEL_LENGTH = 80
# Device names that Windows reserves, which are invalid as file names.
WINDOWS_DEVICE_PATTERN = r"(?i:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)"
_UNSAFE_CHARACTER = re.compile(rf'[\x00-\x1f"%*/:<>?\\|]|^\.|\.$|^(?={WINDOWS_DEVICE_PATTERN}).')
_ESCAPE_SEQUENCE = re.compile(
    "%([01][0-9A-F]|2[25AEF]|3[ACEF]|[57]C|(?<=^%)(?:[46][13CE]|[57]0))", re.IGNORECASE
)


def is_background(label: str) -> bool:
    """Return whether `label` is a background label, which emits no events."""
    return label.startswith("_")


def get_display_label(label: str) -> str:
    """Return the user-facing text for `label`."""
    return {SILENCE: "background", UNKNOWN: "something else"}.get(label, label)


def join_labels(labels: Sequence[str]) -> str:
    """Join `labels` with spaces, or with commas if any label contains a space."""
    return (", " if any(" " in label for label in labels) else " ").join(labels)


def casefold_label(label: str) -> str:
    """Return a comparison key for `label` that ignores case and Unicode normalization form."""
    return unicodedata.normalize("NFC", label).casefold()


def convert_to_list(labels: Iterable[str] | None) -> list[str]:
    """Return an option that is None, one string or several strings as a list."""
    return [labels] if isinstance(labels, str) else list(labels or ())


def resolve_labels(
    entries: Iterable[str],
    known_labels: Iterable[str],
    *,
    error_prefix: str = "The model has no label",
) -> list[str]:
    """Return the labels in `entries` as spelled in `known_labels`, or raise LabelError.

    An entry is split at commas, unless the whole entry matches a known label.
    """
    label_by_key = {casefold_label(label): label for label in known_labels}
    label_lists = (
        [entry] if casefold_label(entry.strip()) in label_by_key else entry.split(",")
        for entry in entries
    )
    requested_labels = [
        label.strip() for labels in label_lists for label in labels if label.strip()
    ]
    for label in requested_labels:
        if label != WILDCARD_LABEL and casefold_label(label) not in label_by_key:
            suggestion = format_suggestion(label, label_by_key.values())
            raise LabelError(f"{error_prefix} {label!r}. {suggestion}", label=label)
    return [label_by_key.get(casefold_label(label), label) for label in requested_labels]


def validate_user_label(text: str) -> str:
    """Return `text`, a typed label or a directory name, normalized.

    Raise SettingsError if it is empty, too long, the wildcard or a background label.
    """
    label = unicodedata.normalize("NFC", text).strip()
    if (
        not label
        or label == WILDCARD_LABEL
        or is_background(label)
        or len(label) > MAX_LABEL_LENGTH
    ):
        raise SettingsError(
            f"{text!r} cannot be a label. Use 1 to {MAX_LABEL_LENGTH} characters that do not "
            f"start with _ and are not just {WILDCARD_LABEL}."
        )
    return normalize_label(label)


def normalize_label(text: str) -> str:
    """Return `text` in NFC form, because macOS decomposes accents in directory names.

    Background labels are accepted. Control characters and surrogates raise SettingsError.
    """
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in text):
        raise SettingsError(
            f"The label {text!r} is not plain text. Remove any unprintable characters."
        )
    return unicodedata.normalize("NFC", text)


def encode_label_directory(label: str) -> str:
    """Percent-encode the characters of `label` that are invalid in a directory name (/ as %2F)."""
    return _UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", label)


def decode_label_directory(name: str) -> str:
    """Return the label of the directory `name`. This inverts `encode_label_directory`."""
    return unicodedata.normalize(
        "NFC", _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), name)
    )
