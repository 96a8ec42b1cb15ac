"""Resolve parsed flags into settings, models and paths, and add context to errors."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livecls import paths
from livecls.errors import LabelError, LiveclsError, SettingsError
from livecls.settings import COMMAND_LINE_ORIGIN, DEFAULT_ORIGIN, Settings, read_settings
from livecls.text import format_install_hint

if TYPE_CHECKING:
    from livecls.runtime.model import Model


def load_settings(options: argparse.Namespace) -> tuple[Settings, dict[str, str]]:
    """Return the settings with flags applied, and each setting's origin by name."""
    return read_settings(Path(options.config) if options.config else None, vars(options))


def load_configured_models(settings: Settings, *, is_session: bool = False) -> "list[Model]":
    """Load the models and typed keywords that `settings` select, on `settings.compute`.

    A session also needs the keywords that `settings.wake` and `settings.capture_after` name.
    """
    from livecls.runtime.model import load_models

    return load_models(
        settings.model,
        task=settings.task or None,
        compute=settings.compute,
        keywords=settings.keyword,
        required_keywords=settings.wake + settings.capture_after if is_session else (),
    )


def get_cache_directory(options: argparse.Namespace) -> Path:
    """Return the value of --cache, or the user's cache directory by default."""
    return Path(options.cache) if options.cache else paths.get_user_cache_directory()


def omit_unset(**values: Any) -> dict[str, Any]:
    """Return the `values` that are not None, which is the default of an omitted flag."""
    return {name: value for name, value in values.items() if value is not None}


def get_budget_overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Return recipe overrides for `steps` and `minutes`. Setting either flag overrides both."""
    budget = {"steps": options.steps, "minutes": options.minutes}
    return budget if omit_unset(**budget) else {}


@contextmanager
def require_train_extra() -> Iterator[None]:
    """Convert `ModuleNotFoundError` to a `LiveclsError` that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LiveclsError(
            f"This command needs {error.name}, from the train extra. {format_install_hint('train')}"
        ) from error


@contextmanager
def explain_label_errors(settings: Settings, origins: dict[str, str]) -> Iterator[None]:
    """Add to a `LabelError` the settings file that names the label, or the task that has it."""
    try:
        yield
    except LabelError as error:
        from livecls.model_format.lookup import find_task_for_label

        for name, origin in origins.items():
            is_from_file = origin not in (DEFAULT_ORIGIN, COMMAND_LINE_ORIGIN)
            if is_from_file and error.label in settings.get_referenced_labels(name):
                raise SettingsError(f"{origin}, in {name}: {error}") from error
        if task := find_task_for_label(error.label):
            raise SettingsError(
                f"The model has no label {error.label!r}. For that one, use --task {task}."
            ) from error
        raise
