"""URL parsing and redaction. A password may contain unencoded @, /, ? and # characters."""

import re
from collections.abc import Callable

URL_SETTINGS = ("input", "mqtt", "on", "wyoming")  # Only these may contain a URL.
_SCHEME = r"[A-Za-z][\w+.-]+:/++"
# Repetitions are bounded, or start at a word boundary, so that a search takes linear time.
_EMBEDDED_URL = re.compile(
    rf"""(?<![\w+.%-])(?:
        {_SCHEME} [^\s/:@]{{1,256}} :(?!\d+\b) [^@]{{0,256}} @\S+  # The password may have spaces.
        | {_SCHEME} \S+
        | [\w+.%-]+ :(?![/\\]) \S{{1,256}} @\S+  # No scheme, and not a Windows drive.
    )""",
    re.VERBOSE,
)
_HOST_AND_PORT = re.compile(r"(\[.*]|[^:]*)(:\d*)?")


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme and "://"."""
    return bool(re.match(r"[A-Za-z][\w+.-]*://", text))


def get_redacted_url(url: str) -> str:
    """Mask the credentials, path and query of `url`. Cameras accept secrets in all three."""
    scheme, credentials, host, path_and_query = split_url(url) or ("", "", "***", "")
    if not _HOST_AND_PORT.fullmatch(host):  # USER:PASSWORD, truncated before its @ by a shell.
        return f"{scheme}***"
    return f"{scheme}{'***@' * bool(credentials)}{host}{'/***' * (len(path_and_query) > 1)}"


def redact_all_urls(text: str) -> str:
    """Redact every URL in `text`."""
    return _replace_urls(text, get_redacted_url)


def redact_credentials(message: str) -> str:
    """Redact the URLs in `message` that have credentials or a query, and keep plain links."""

    def redact_url(url: str) -> str:
        is_syntax_example = "USER:PASSWORD@" in url
        is_plain_link = re.fullmatch(rf"{_SCHEME}[^:@?/]*(:\d+)?(/[^@?=]*)?", url)
        return url if is_syntax_example or is_plain_link else get_redacted_url(url)

    return _replace_urls(message, redact_url)


def _replace_urls(text: str, replace_url: Callable[[str], str]) -> str:
    def replace_match(match: re.Match[str]) -> str:
        url = match[0].rstrip("'\").,:")  # This punctuation belongs to the surrounding sentence.
        return replace_url(url) + match[0][len(url) :]

    return _EMBEDDED_URL.sub(replace_match, text)


def split_url(url: str) -> tuple[str, str, str, str] | None:
    """Return (scheme, credentials, host and port, path and query), or None if ambiguous."""
    match = re.fullmatch(rf"({_SCHEME})?([^/?#]*)(.*)", url, re.DOTALL)
    assert match
    scheme, authority, path_and_query = match.groups("")
    if "@" in path_and_query and ":" in authority:
        if "@" in authority or re.search(r":\d+$|]$", authority):
            return None
        credentials, _, remainder = (authority + path_and_query).rpartition("@")
        host = re.split("[/?#]", remainder)[0]
        return scheme, credentials, host, remainder.removeprefix(host)
    credentials, _, host = authority.rpartition("@")
    return scheme, credentials, host, path_and_query
