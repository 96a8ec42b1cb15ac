"""Loading of the datasets that a recipe lists, split by committed group lists."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import asdict

from livecls import paths
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.corpus import Corpus, Splits
from livecls.datasets.specification import (
    DatasetConfig,
    Role,
    Split,
    SplitLists,
    read_dataset_configs,
)
from livecls.errors import AudioError, SettingsError
from livecls.schema import convert_to_struct, read_toml


def list_bundled_recipes() -> dict[str, Path]:
    """Map the id of each bundled recipe to its TOML file."""
    return {
        path.stem: path
        for path in paths.RECIPES_DIRECTORY.glob("*.toml")
        if "-data" not in path.stem
    }


def read_recipe(name: str | Path) -> tuple[dict[str, Any], list[DatasetConfig]]:
    """Return the values and dataset configs of `name`, a bundled recipe id or a TOML path."""
    path = list_bundled_recipes().get(str(name), Path(name))
    if not path.is_file():
        raise SettingsError(
            f"There is no recipe {name}. Set --recipe to a TOML file or a bundled model's id."
        )
    values = read_toml(path)
    if "data" not in values:
        return values, []
    configs = read_dataset_configs(path.parent / str(values.pop("data")))
    return values, configs


def find_bundled_datasets(data_directory: Path, model_id: str) -> list[DatasetConfig]:
    """Return the dataset configs of a bundled model if `data_directory` has its data, else []."""
    configs = read_recipe(model_id)[1] if model_id in list_bundled_recipes() else []
    return configs if configs and any(data_directory.glob(configs[0].files)) else []


def load_recipe_splits(
    configs: list[DatasetConfig], *, data_directory: Path, cache_directory: Path, hash_clips: bool
) -> Splits:
    """Load all three splits. `Splits.training_hashes` is empty unless `hash_clips` is set."""
    train, tune, report = (
        load_recipe_corpus(
            configs, split, data_directory=data_directory, cache_directory=cache_directory
        )
        for split in get_args(Split)
    )
    roles = get_args(Role)
    hashed_clips = train.get_clips(*roles) + tune.get_clips(*roles) if hash_clips else []
    training_hashes = b"".join(sorted({clip.content_hash for clip in hashed_clips}))
    credits = [config.credit for config in configs if config.credit]
    return Splits(train, tune, report, credits, training_hashes)


def load_recipe_corpus(
    configs: list[DatasetConfig], split: Split, *, data_directory: Path, cache_directory: Path
) -> Corpus:
    """Load the clips of every dataset in `configs` that belong to `split`, through the cache."""
    datasets, digests = [], []
    for config in configs:
        if audio_paths := list_dataset_files(config, split, data_directory):
            digests.append(compute_files_digest(audio_paths))
            labels = [config.parse_label(path) for path in audio_paths]
            clips = load_clips(
                audio_paths, labels, cache_directory / digests[-1], title=config.name
            )
            phonemes = _read_text_table(config, config.phonemes, data_directory)
            is_keyed_by_label = config.role in ("words", "other_words")
            transcribed_clips = [
                replace(
                    clip, phonemes=phonemes.get(clip.label if is_keyed_by_label else path.stem, "")
                )
                for path, clip in zip(audio_paths, clips, strict=True)
                if clip
            ]
            datasets.append((config, transcribed_clips))
    return Corpus(datasets, digest="".join(digests))


def list_dataset_files(config: DatasetConfig, split: Split, data_directory: Path) -> list[Path]:
    """Return the sorted paths of the dataset's audio files in `split`.

    The train split has one file in `config.stride`, except those whose transcript matches
    `config.without`.
    """
    if config.lists is None and config.split != split:
        return []
    audio_paths = sorted(data_directory.glob(config.files)) if config.files else []
    if not audio_paths:
        raise AudioError(
            f"No file in {data_directory} matches {config.files!r}. "
            f"Add the {config.name} dataset there, or remove it from the recipe."
        )
    if config.exclude:
        audio_paths = [
            path
            for path in audio_paths
            if not re.search(config.exclude, path.relative_to(data_directory).as_posix())
        ]
    if split == "train":
        audio_paths = audio_paths[:: config.stride]
    if split == "train" and config.without:
        transcripts = read_transcripts(config, data_directory)
        audio_paths = [
            path
            for path in audio_paths
            if not re.search(config.without, transcripts.get(path.stem, ""))
        ]
    if config.lists is None:
        return audio_paths
    split_groups = set(_read_groups_by_split(config.lists)[split])
    return [
        path
        for path in audio_paths
        if (match := re.search(config.group, path.relative_to(data_directory).as_posix()))
        and match[1] in split_groups
    ]


def read_transcripts(config: DatasetConfig, data_directory: Path) -> dict[str, str]:
    """Map audio file stems to transcripts."""
    return _read_text_table(config, config.transcripts, data_directory)


def _read_text_table(
    config: DatasetConfig, pattern: str | None, data_directory: Path
) -> dict[str, str]:
    """Read the files that match `pattern`. Each line has a key, whitespace, then the text."""
    table_paths = sorted(data_directory.glob(pattern)) if pattern else []
    if pattern and not table_paths:
        raise AudioError(
            f"No file in {data_directory} matches {pattern!r}, which {config.name} requires. "
            "Add it. For a bundled recipe, run `python scripts/prepare_speech.py DATA`."
        )
    texts = (path.read_text("utf-8-sig", "replace") for path in table_paths)
    rows = (line.split() for text in texts for line in text.splitlines())
    return {row[0]: " ".join(row[1:]) for row in rows if row}


def _read_groups_by_split(lists_path: str) -> dict[str, list[str]]:
    split_lists = convert_to_struct(read_toml(Path(lists_path)), SplitLists, origin=lists_path)
    groups_by_split: dict[str, list[str]] = asdict(split_lists)
    counts = Counter(group for groups in groups_by_split.values() for group in groups)
    if duplicates := [group for group, count in counts.items() if count > 1]:
        raise SettingsError(
            f"{lists_path} lists the group {duplicates[0]!r} twice. Keep each group in one split."
        )
    return groups_by_split
