"""Layout detection: builds a validated manifest from a dataset directory or CSV file."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from livecls.audio.file_search import find_class_files, is_audio_file, list_subdirectories
from livecls.datasets.csv_manifest import read_csv_manifest
from livecls.datasets.manifest import SPLIT_ALIASES, Manifest, ManifestEntry
from livecls.datasets.public_datasets import PUBLIC_DATASET_READERS
from livecls.datasets.specification import Split
from livecls.errors import AudioError, SettingsError
from livecls.labels import (
    casefold_label,
    decode_label_directory,
    is_background,
    normalize_label,
    validate_user_label,
)
from livecls.text import print_error

MAX_CLIP_COUNT, MAX_CLASS_COUNT = 2_000_000, 2_000


def read_manifest(data_path: Path, *, group_pattern: str | None = None) -> Manifest:
    """Read a public dataset layout, class directories or a CSV file. Entries are sorted by path.

    `group_pattern` is a regular expression that extracts the speaker or recording from a clip's
    path, and overrides the groups that the layout defines.
    """
    if not data_path.exists():
        raise AudioError(f"{data_path} does not exist. Check the path.")
    if is_audio_file(data_path):
        raise AudioError(
            f"{data_path} is a single audio file. "
            "Pass a directory with one subdirectory per class, or a CSV file."
        )
    if data_path.is_dir():
        public_manifests = filter(None, (reader(data_path) for reader in PUBLIC_DATASET_READERS))
        manifest = next(public_manifests, None) or _read_class_directories(data_path)
    else:
        manifest = read_csv_manifest(data_path)
    entries = _validate_entries(manifest.entries, data_path)
    if group_pattern is not None:
        root = data_path if data_path.is_dir() else data_path.parent
        entries = _assign_groups(entries, group_pattern, root)
    return replace(manifest, entries=entries)


def _read_class_directories(root: Path) -> Manifest:
    """Read the layout `root`/[split/]class/[group/]clip. A group is a speaker or recording."""
    directories = list_subdirectories(root)
    split_directories = [path for path in directories if path.name.lower() in SPLIT_ALIASES]
    other_directories = [
        path
        for path in directories
        if path not in split_directories and not is_background(path.name)
    ]
    # "train" is a plausible class name, but not alongside a second split name such as "test".
    if any(map(list_subdirectories, split_directories)) and (
        len(split_directories) > 1 or not other_directories
    ):
        entries = [
            entry
            for directory in split_directories
            for entry in _list_entries(directory, SPLIT_ALIASES[directory.name.lower()])
        ]
        entries += _list_entries(root, None, label_filter=is_background)
        flat_directories = [path for path in split_directories if not list_subdirectories(path)]
        for directory in other_directories + flat_directories:
            print_error(f"Skipped {directory}, which is not a split with class subdirectories.")
    else:
        entries = _list_entries(root, None)
    if not entries:
        raise AudioError(
            f"{root} has no subdirectories with audio files. Create one subdirectory per class, "
            "or pass a CSV file of paths and labels."
        )
    if unlabeled_paths := [path for path in sorted(root.iterdir()) if is_audio_file(path)]:
        print_error(
            f"Skipped {len(unlabeled_paths)} audio file(s) outside any class directory, "
            f"such as {unlabeled_paths[0]}."
        )
    return Manifest(entries)


def _list_entries(
    root: Path, split: Split | None, label_filter: Callable[[str], bool] = bool
) -> list[ManifestEntry]:
    entries = []
    for class_directory, path in find_class_files(root, label_filter):
        *subdirectories, _ = path.relative_to(root / class_directory).parts
        group = casefold_label(subdirectories[0]) if subdirectories else ""
        entries.append(ManifestEntry(path, decode_label_directory(class_directory), group, split))
    return entries


def _validate_entries(entries: list[ManifestEntry], data_path: Path) -> list[ManifestEntry]:
    """Normalize labels, deduplicate by path, and reject conflicting or oversized manifests."""
    entries_by_path: dict[Path, ManifestEntry] = {}
    labels_by_key: dict[str, str] = {}
    for entry in entries:
        parse_label = normalize_label if is_background(entry.label) else validate_user_label
        label = parse_label(entry.label)
        # Full-width letters or a trailing period from a phone keyboard must not create a class.
        label_key = casefold_label(unicodedata.normalize("NFKC", label)).removesuffix(".")
        if (existing_label := labels_by_key.setdefault(label_key, label)) != label:
            raise SettingsError(
                f"{data_path} has both {existing_label!r} and {label!r} as labels. "
                "Use one spelling."
            )
        entry = replace(entry, label=label)
        if entries_by_path.setdefault(entry.path, entry) != entry:
            raise SettingsError(
                f"{data_path} lists {entry.path} twice with conflicting values. Keep one row."
            )
    if not entries_by_path:
        raise AudioError(f"{data_path} lists no clips. Add one row per clip.")
    if len(entries_by_path) > MAX_CLIP_COUNT or len(labels_by_key) > MAX_CLASS_COUNT:
        raise AudioError(
            f"{data_path} has {len(entries_by_path):,} clips in {len(labels_by_key):,} classes. "
            f"Use at most {MAX_CLIP_COUNT:,} clips and {MAX_CLASS_COUNT:,} classes."
        )
    return sorted(entries_by_path.values(), key=lambda entry: entry.path)


def _assign_groups(
    entries: list[ManifestEntry], group_pattern: str, root: Path
) -> list[ManifestEntry]:
    """Set each group to the pattern's first capture group, or to the full match if it has none."""
    try:
        pattern = re.compile(group_pattern)
    except re.error as error:
        raise SettingsError(
            f"--group '{group_pattern}' is not a valid regular expression ({error}). "
            "Correct its syntax."
        ) from error
    grouped_entries = []
    for entry in entries:
        relative_path = entry.path.as_posix().removeprefix(f"{root.as_posix()}/")
        search_text = relative_path
        if is_background(entry.label):
            # A background directory name, such as _speech_, must not match as a speaker id.
            search_text = relative_path.replace(entry.label, "", 1)
        match = pattern.search(entry.path.name) or pattern.search(search_text)
        if not match and not is_background(entry.label):
            raise SettingsError(
                f"--group '{group_pattern}' does not match {relative_path}. "
                "Use a pattern that matches every clip."
            )
        group = (match[min(1, pattern.groups)] or "") if match else ""
        grouped_entries.append(replace(entry, group=group))
    return grouped_entries
