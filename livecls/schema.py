"""TOML parsing and struct validation, with a one-line error for an invalid key or value."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from livecls.errors import SettingsError

# Patterns of common TOML syntax errors, each with its fix. The error message never quotes the line,
# because it may contain a password.
_SYNTAX_ERROR_HINTS = (
    ("[“”„‘’]", "Use straight quotes"),
    (r'"[^"]*\\', "Write a path with / or in 'single quotes'"),
    (r"(?i)=\s*(true|false|yes|no|on|off)\s*(#|$)", "Write true or false, in lowercase"),
    (r"=\s*-?(\d+,|\.)\d+\s*(#|$)", "Write a number as 0.5"),
    (r"=[^[]*,", 'Write a list as ["dog", "cat"]'),
    (r"[^\S \t]", "Replace the non-ASCII whitespace on that line with spaces"),
)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the UTF-8 file at `path`, with or without a BOM, or raise SettingsError."""
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = _get_syntax_hint(str(error), text.split("\n"))
        raise SettingsError(f"{path} is not valid TOML: {error}. {hint}.") from error


def convert_to_struct[StructT: msgspec.Struct](
    values: dict[str, Any], struct_type: type[StructT], *, origin: object
) -> StructT:
    """Validate `values` as a `struct_type`, or raise a SettingsError prefixed with `origin`."""
    for key in values:
        if key not in struct_type.__struct_fields__:
            hint = format_suggestion(key, struct_type.__struct_fields__)
            raise SettingsError(f"{origin}: there is no setting {key!r}. {hint}")
    try:
        return msgspec.convert(values, struct_type, strict=False)
    except msgspec.ValidationError as error:
        message, _, field_path = str(error).partition(" - at `$.")
        field_types = {field.name: field.type for field in msgspec.structs.fields(struct_type)}
        name = re.split(r"[`[]", field_path)[0]
        if name in field_types and (
            expected := _describe_type(inspect.type_info(field_types[name]))
        ):
            raise SettingsError(f"{origin}: {name} must be {expected}. Correct it.") from error
        location = f" for `{field_path}" if field_path else ""
        raise SettingsError(f"{origin}: {message}{location}. Correct that value.") from error


def find_closest_match(query: str, choices: Iterable[str]) -> str | None:
    """Return the first choice that contains `query` as a word, or else the closest spelling."""
    names, word = list(choices), query.lower()
    word_matches = (name for name in names if word in re.split(r"[ _]", name.lower()))
    return next(word_matches, None) or next(iter(difflib.get_close_matches(word, names, n=1)), None)


def format_suggestion(query: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `query`, or lists all `choices`."""
    names = list(dict.fromkeys(choices))
    if closest_match := find_closest_match(query, names):
        return f"Did you mean {closest_match!r}?"
    return f"Choose from: {', '.join(names)}."


def _get_syntax_hint(message: str, lines: list[str]) -> str:
    if message.startswith("Cannot overwrite"):
        return 'Give each name once, with a list for several values: ["one", "two"]'
    line_match = re.search(r"at line (\d+)", message)
    line = lines[int(line_match[1]) - 1 if line_match else -1]
    hints = (hint for pattern, hint in _SYNTAX_ERROR_HINTS if re.search(pattern, line))
    return next(hints, 'Write each line as name = "text" or name = 0.5')


def _describe_type(type_info: inspect.Type) -> str:
    """Return a description of the valid values of `type_info`, or "" if there is no short one."""
    if isinstance(type_info, inspect.UnionType):
        parts = [
            _describe_type(member)
            for member in type_info.types
            if not isinstance(member, inspect.NoneType)
        ]
        return " or ".join(parts) if all(parts) else ""
    if isinstance(type_info, inspect.LiteralType):
        return f"one of: {', '.join(str(value) for value in type_info.values if value)}"
    if isinstance(type_info, inspect.ListType) and not type_info.min_length:
        return (item := _describe_type(type_info.item_type)) and f"a list, each entry {item}"
    if isinstance(type_info, inspect.IntType | inspect.FloatType):
        limits = (
            ("above", type_info.gt),
            ("from", type_info.ge),
            ("below", type_info.lt),
            ("up to", type_info.le),
        )
        type_name = "an integer" if isinstance(type_info, inspect.IntType) else "a number"
        return " ".join(
            (type_name, *(f"{word} {limit:.0f}" for word, limit in limits if limit is not None))
        )
    return {inspect.BoolType: "true or false", inspect.StrType: '"in quotes"'}.get(
        type(type_info), ""
    )
