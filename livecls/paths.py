"""Locations of bundled assets and of the per-user configuration, data and cache directories."""

import os
from pathlib import Path

import platformdirs

_PACKAGE_DIRECTORY = Path(__file__).parent
# Assets are inside the package in a wheel, and at the repository root in a checkout.
_BUNDLE_ROOT = (
    _PACKAGE_DIRECTORY / "bundled"
    if (_PACKAGE_DIRECTORY / "bundled").is_dir()
    else _PACKAGE_DIRECTORY.parent
)

DEFAULT_SETTINGS_PATH = _BUNDLE_ROOT / "config.toml"
BUNDLED_MODELS_DIRECTORY = _BUNDLE_ROOT / "assets" / "models"
ENCODERS_DIRECTORY = _BUNDLE_ROOT / "assets" / "encoders"
DEMO_DIRECTORY = _BUNDLE_ROOT / "assets" / "demo"
NEGATIVE_SPEECH_PATH = _BUNDLE_ROOT / "assets" / "negatives" / "speech.opus"
PRONUNCIATION_DIRECTORY = _BUNDLE_ROOT / "assets" / "pronunciation"
RECIPES_DIRECTORY = _BUNDLE_ROOT / "recipes"


def get_user_settings_path() -> Path:
    """Return the path of the user's config.toml, which need not exist."""
    return platformdirs.user_config_path("livecls", appauthor=False) / "config.toml"


def get_user_models_directory() -> Path:
    """Return the directory of the user's enrolled and trained models."""
    return platformdirs.user_data_path("livecls", appauthor=False) / "models"


def get_user_corrections_directory() -> Path:
    """Return the directory of the corrections that the user has applied."""
    return platformdirs.user_data_path("livecls", appauthor=False) / "corrections"


def get_user_cache_directory() -> Path:
    """Return the platform's cache directory for livecls."""
    return platformdirs.user_cache_path("livecls", appauthor=False)


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~` in `path`. `Path.expanduser` raises on a name such as ~song.wav."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
