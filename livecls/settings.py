"""Layered settings: flags override the user's file, which overrides the defaults."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from livecls import paths
from livecls.errors import SettingsError
from livecls.labels import WILDCARD_LABEL
from livecls.schema import convert_to_struct, read_toml
from livecls.setting_paths import resolve_name_or_path, resolve_path
from livecls.url_arguments import reject_url
from livecls.urls import URL_SETTINGS

FORMAT_VERSION = 1
# The origins that are not file paths.
DEFAULT_ORIGIN, COMMAND_LINE_ORIGIN = "default", "command line"
PASSWORD_VARIABLE = "LIVECLS_MQTT_PASSWORD"
# The settings that take LABEL=VALUE entries, each with an example value for error messages.
_PER_LABEL_EXAMPLES = {"threshold": "0.8", "cooldown": "60", "min_duration": "2.5"}
_LABEL_KEYS = ("only", "on", "clip_labels", "wake", "capture_after", *_PER_LABEL_EXAMPLES)
_ENUM_KEYS = ("task", "compute", "theme")
_PATH_KEYS = ("log", "save_clips", "mqtt_ca")
_NAME_OR_PATH_KEYS = ("input", "model")

PositiveFloat = Annotated[float, Meta(gt=0, le=1e6)]


class Settings(Struct, frozen=True):
    """The effective settings. config.toml documents each field."""

    version: int
    model: list[str]
    task: Literal["", "keywords", "sounds", "scenes"]
    keyword: list[str]
    input: str | int
    channel: Annotated[int, Meta(ge=0)]
    wait: bool
    compute: Literal["auto", "cpu", "cuda", "mps"]
    sensitivity: Annotated[int, Meta(ge=1, le=9)]
    threshold: list[str | float]
    cooldown: list[str | float]
    min_duration: list[str | float]
    only: list[str]
    wake: list[str]
    wake_timeout: PositiveFloat
    capture_after: list[str]
    loud: bool | float
    theme: Literal["auto", "dark", "light"]
    top_k: Annotated[int, Meta(ge=1)]
    json: bool
    predictions: bool
    log: str
    save_clips: str
    clip_labels: list[str]
    clips_mb: PositiveFloat
    on: list[str]
    on_timeout: PositiveFloat
    mqtt: str
    mqtt_ca: str
    name: str

    def get_referenced_labels(self, name: str) -> list[str]:
        """Return the labels that the setting `name` refers to, without normalizing them."""
        entries = getattr(self, name) if name in _LABEL_KEYS else ()
        return [
            label.strip() for entry in entries for label in str(entry).partition("=")[0].split(",")
        ]

    def parse_label_values(self, name: str) -> dict[str, float]:
        """Parse the setting `name` into values by label. The key "*" holds the default value."""
        values, example = dict[str, float](), _PER_LABEL_EXAMPLES[name]
        for entry in getattr(self, name):
            label, _, value = str(entry).rpartition("=")
            try:
                parsed_value = float(value)
            except ValueError as error:
                raise SettingsError(
                    f"Cannot parse the {name} {entry!r}. Write it as {example}, or LABEL={example}."
                ) from error
            if not label.strip() and values.get(WILDCARD_LABEL, parsed_value) != parsed_value:
                raise SettingsError(
                    f"{name} has two values without a label: {values[WILDCARD_LABEL]:g} and "
                    f"{parsed_value:g}. Keep one, and use a point as the decimal separator."
                )
            values[label.strip() or WILDCARD_LABEL] = parsed_value
        return values


def read_settings(file: Path | None, flags: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
    """Return the effective settings and the origin of each key.

    `file` replaces the user's default settings file. Values of None in `flags` are ignored.
    """
    layers = {DEFAULT_ORIGIN: read_toml(paths.DEFAULT_SETTINGS_PATH)}
    if (user_path := file or paths.get_user_settings_path()).exists() or file:
        layers[str(user_path)] = _read_settings_file(user_path, flags)
    layers[COMMAND_LINE_ORIGIN] = {
        name: str(paths.expand_user(value)) if name in _PATH_KEYS and value else value
        for name in Settings.__struct_fields__
        if (value := flags.get(name)) is not None
    }
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, layer in layers.items():
        if layer.get("task") and "model" not in layer and values.get("model"):
            layer["model"] = []  # A model from a lower layer may belong to another task.
        values |= layer
        origins |= dict.fromkeys(layer, origin)
        settings = convert_to_struct(values, Settings, origin=origin)
    return settings, origins


def _read_settings_file(path: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    raw_values = read_toml(path)
    if len(values := {_normalize_key(name): value for name, value in raw_values.items()}) < len(
        raw_values
    ):
        raise SettingsError(f"{path} defines a key twice (keys ignore case and - or _). Keep one.")
    if values.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise SettingsError(
            f"{path} declares version {values['version']!r}, but this livecls reads version "
            f"{FORMAT_VERSION}. Upgrade livecls, or correct that line."
        )
    try:
        for key, value in values.items():
            values[key] = _normalize_value(key, value)
            if key in Settings.__struct_fields__ and key not in URL_SETTINGS:
                reject_url(key, values[key])
            if flags.get(key) is None:  # An overridden path may name an unset variable.
                values[key] = _resolve_paths(key, values[key], path.parent)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from error
    return values


def _resolve_paths(key: str, value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_paths(key, item, directory) for item in value]
    if not (value and isinstance(value, str)):
        return value
    if key in _NAME_OR_PATH_KEYS:
        return resolve_name_or_path(key, value, directory)
    return resolve_path(key, value, directory) if key in _PATH_KEYS else value


def _normalize_value(key: str, value: Any) -> Any:
    """Convert a scalar or a table to a list where `key` expects one, and lowercase enum values."""
    if key.startswith("mqtt") and key != "mqtt_ca" and (key != "mqtt" or isinstance(value, dict)):
        raise SettingsError('write the broker as one line: mqtt = "mqtt://USER:PASSWORD@HOST"')
    if isinstance(value, dict):
        return _flatten_table(key, value)
    if key in ("model", "keyword", *_LABEL_KEYS) and not isinstance(value, list):
        return [value]
    return value.strip().lower() if key in _ENUM_KEYS and isinstance(value, str) else value


def _flatten_table(key: str, table: dict[str, Any]) -> list[str]:
    if key not in (*_PER_LABEL_EXAMPLES, "on"):
        raise SettingsError(f"settings have no section [{key}]. Delete that line.")
    values_by_label = {
        label: value if isinstance(value, list) else [value] for label, value in table.items()
    }
    # Every key after a TOML table header belongs to that table, so a setting name here is
    # misplaced, except `on` and `loud`, which are also labels.
    for name, value in table.items():
        is_label = _normalize_key(name) in ("on", "loud") and (
            key == "on" or not isinstance(value, bool | list | str)
        )
        if _normalize_key(name) in Settings.__struct_fields__ and not is_label:
            raise SettingsError(
                f"the setting {name!r} is under [{key}]. Move it above that line; "
                f'or if it is a label, write {key} = ["{name}=..."].'
            )
    return [f"{label}={entry}" for label, entries in values_by_label.items() for entry in entries]


def _normalize_key(name: str) -> str:
    return name.lower().replace("-", "_")
