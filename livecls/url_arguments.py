"""Validation and encoding of URLs in flags and settings."""

import re
from urllib.parse import quote, unquote

from livecls.errors import SettingsError
from livecls.urls import split_url


def encode_url_credentials(url: str) -> str:
    """Return `url` with its user name and password percent-encoded. This is idempotent."""
    if (parts := split_url(url)) is None:
        raise SettingsError(
            "The URL's host is ambiguous. Encode every @ except the one before the host as %40, "
            "and a / in the password as %2F."
        )
    scheme, credentials, host, path_and_query = parts
    encoded = ":".join(quote(unquote(part), safe="") for part in credentials.split(":", 1))
    return f"{scheme.lower()}{encoded}{'@' * bool(encoded)}{host}{path_and_query}"


def reject_url(name: str, value: object) -> None:
    """Raise SettingsError if `value`, of the setting or flag `name`, contains a URL.

    Otherwise it would be split into labels or created as a path, which bypasses redaction.
    """
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str) and re.search(r"\w\w://", item):
            raise SettingsError(
                f"The value of {name} cannot be a URL. Download a file and pass its path, or "
                "pass a stream to --input and a broker to --mqtt."
            )
