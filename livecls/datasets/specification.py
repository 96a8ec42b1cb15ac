"""Schemas of a recipe's dataset entries and of their split lists."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, to_builtins

from livecls.errors import SettingsError
from livecls.schema import convert_to_struct, read_toml

# Plain aliases instead of `type` statements, because `get_args` does not unwrap the latter.
Split = Literal["train", "tune", "report"]
Role = Literal[
    "words", "other_words", "speech", "music", "sounds", "events", "scenes", "noise", "rooms"
]
type PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
_MAX_INCLUDE_DEPTH = 2  # Bounds the recursion when `shared` references form a cycle.


class DatasetConfig(Struct, forbid_unknown_fields=True):
    """One `[[sets]]` entry of a recipe's data file.

    `files`, `transcripts` and `phonemes` are glob patterns relative to DATA. Paths that match the
    regular expression `exclude` are in no split. `group` and `label` are regular expressions whose
    first capture group extracts those values from a path, and `names` renames the labels. `lists`
    is a `SplitLists` file; without it, all files belong to `split`. Training uses one file in
    `stride`, and excludes files whose transcript matches `without`. `weight` is the relative
    sampling weight. With `negatives_only`, evaluation streams the entire dataset to count false
    positives, and never mixes it into other audio.
    """

    name: str
    role: Role
    files: str = ""
    exclude: str | None = None
    stride: Annotated[int, Meta(ge=1)] = 1
    group: str = "(.*)"
    lists: str | None = None
    split: Split | None = None
    weight: PositiveFloat = 1.0
    label: str = r"([^/]+)/[^/]+$"
    names: dict[str, str] | None = None
    transcripts: str | None = None
    phonemes: str | None = None
    without: str | None = None
    negatives_only: bool = False
    credit: str | None = None

    def __post_init__(self) -> None:
        for key in ("files", "transcripts", "phonemes"):
            if Path(glob := getattr(self, key) or "").is_absolute():
                raise ValueError(f"`{key}` of {self.name} must be relative to DATA, got {glob!r}")
        for key in ("group", "label", "without", "exclude"):
            expression = getattr(self, key)
            try:
                pattern = re.compile(expression or "()")
            except re.error as error:
                raise ValueError(
                    f"`{key}` of {self.name} must be a valid regular expression, "
                    f"got {expression!r} ({error})"
                ) from error
            if key in ("group", "label") and not pattern.groups:
                raise ValueError(
                    f"`{key}` of {self.name} must have a capture group in parentheses, "
                    f"got {expression!r}"
                )

    def parse_label(self, path: Path) -> str | None:
        """Return the label captured from `path` and mapped by `names`, or None if there is none."""
        match = re.search(self.label, path.absolute().as_posix())
        if match is None:
            return None
        return match[1] if self.names is None else self.names.get(match[1])


class _DatasetsFile(Struct):
    sets: list[dict[str, Any]]
    shared: str | None = None


class SplitLists(Struct):
    """The group ids (speakers or source recordings) of each split."""

    train: list[str] = []
    tune: list[str] = []
    report: list[str] = []


def read_dataset_configs(path: Path, *, depth: int = 0) -> list[DatasetConfig]:
    """Read the `[[sets]]` entries of a TOML file. `depth` is the current include depth.

    An entry inherits its defaults from the entry of the same name in the `shared` file.
    """
    datasets_file = convert_to_struct(read_toml(path), _DatasetsFile, origin=path)
    defaults_by_name = {}
    if datasets_file.shared and depth < _MAX_INCLUDE_DEPTH:
        shared_configs = read_dataset_configs(path.parent / datasets_file.shared, depth=depth + 1)
        defaults_by_name = {config.name: to_builtins(config) for config in shared_configs}
    configs = []
    for values in datasets_file.sets:
        if "lists" in values:
            values["lists"] = str((path.parent / str(values["lists"])).absolute())
        defaults = defaults_by_name.get(str(values.get("name")), {})
        configs.append(convert_to_struct(defaults | values, DatasetConfig, origin=path))
    for config in configs:
        if not (depth or config.lists or config.split):
            raise SettingsError(
                f"{path}: dataset {config.name!r} is in no split. Set its `lists` or `split`."
            )
    return configs
