"""Path resolution in settings files: environment variables, `~` and relative paths."""

import os
import re
import sys
from pathlib import Path

from livecls import paths
from livecls.errors import SettingsError
from livecls.urls import is_url, redact_credentials

_POSIX_VARIABLE = r"\$\$|\$([A-Za-z_]\w*)|\$\{([^}]+)\}"
_WINDOWS_VARIABLE = r"%([A-Za-z_][\w()]*)%"


def resolve_path(key: str, value: str, directory: Path) -> str:
    """Resolve the `value` of the setting `key` against the settings file's `directory`."""
    return str(directory / paths.expand_user(_expand_variables(key, value)))


def resolve_name_or_path(key: str, value: str, directory: Path) -> str:
    """Like `resolve_path`, for a `value` that may also be a device name, a model name or a URL."""
    if is_url(value) or redact_credentials(value) != value:
        return value  # A $ in a password is literal.
    # An existing file's name may contain a literal $.
    if not any(_is_file(base, value) for base in (directory, Path())):
        value = _expand_variables(key, value)
    is_path = Path(value).suffix or Path(value).name != value
    if is_path and _is_file(directory, value):
        return str(directory / paths.expand_user(value))
    return value


def _is_file(directory: Path, name: str) -> bool:
    # Before Python 3.14, Path.is_file raises OSError for a name that is too long.
    return os.path.isfile(directory / paths.expand_user(name))  # noqa: PTH113


def _expand_variables(key: str, value: str) -> str:
    """Unlike os.path.expandvars, raise SettingsError for a variable that is unset or empty."""
    if re.search(r"[\x00-\x1f]", value):
        raise SettingsError(f"a \\ in {key} is an escape. Use / or 'single quotes'.")

    def expand_match(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return "$"
        if expansion := os.environ.get(name := match[match.lastindex]):
            return expansion
        raise SettingsError(
            f"{key} uses the environment variable {name}, which is unset or empty. "
            "Set it, or write $$ for a literal $."
        )

    windows_patterns = [_WINDOWS_VARIABLE] if sys.platform == "win32" else []
    return re.sub("|".join([_POSIX_VARIABLE, *windows_patterns]), expand_match, value)
