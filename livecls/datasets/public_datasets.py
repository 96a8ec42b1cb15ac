"""Readers for the layouts of public datasets, with their official splits.

Each reader returns None if `root` does not have its layout. To support another layout, add a
reader to `PUBLIC_DATASET_READERS`.
"""

import hashlib
import re
from collections.abc import Callable
from itertools import product
from pathlib import Path

import msgspec

from livecls.audio.file_search import find_class_files
from livecls.datasets.csv_manifest import read_csv_rows, read_utf8_text
from livecls.datasets.manifest import SPLIT_ALIASES, Manifest, ManifestEntry
from livecls.datasets.specification import Split
from livecls.errors import SettingsError

_COMMAND_LABELS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
# The official test archive prefixes the word: _unknown_/backward_0c540988_nohash_0.wav.wav.
_WORD_AND_SPEAKER = re.compile(r"(.+)_([0-9a-f]{8})")
_ESC_CREDIT = "by Karol J. Piczak and the Freesound authors."


def read_speech_commands(root: Path) -> Manifest | None:
    """Read Speech Commands, grouped by speaker and split by its lists or its hash rule."""
    if not any(root.glob("*/*_nohash_*")):
        return None
    list_files: dict[Split, str] = {"tune": "validation_list.txt", "report": "testing_list.txt"}
    # The lists name .wav files, but the clips may have been converted to another format.
    split_by_name = {
        name.partition(".")[0]: split for name, split in _read_split_lists(root, list_files).items()
    }
    entries = []
    for label, path in find_class_files(root):
        speaker, separator, suffix = path.name.partition("_nohash_")
        word = label
        if match := _WORD_AND_SPEAKER.fullmatch(speaker):
            word, speaker = match.groups()
        if not separator:
            entries.append(ManifestEntry(path, label))
        elif split_by_name:
            original_name = f"{word}/{speaker}_nohash_{suffix.partition('.')[0]}"
            split = split_by_name.get(original_name, "train")
            entries.append(ManifestEntry(path, label, speaker, split))
        else:  # Apply the speaker hash rule that generated the official lists.
            digest = int(hashlib.sha1(speaker.encode(errors="replace")).hexdigest(), 16)
            percent = digest % 2**27 * 100 / (2**27 - 1)
            split = "tune" if percent < 10 else "report" if percent < 20 else "train"
            entries.append(ManifestEntry(path, label, speaker, split))
    has_all_commands = {entry.label for entry in entries} >= set(_COMMAND_LABELS)
    credit = "Speech Commands, by Pete Warden (Google). CC BY 4.0."
    return Manifest(entries, "keywords", _COMMAND_LABELS if has_all_commands else (), credit)


def read_esc50(root: Path) -> Manifest | None:
    """Read ESC-50 with its official folds, grouped by source recording."""
    if not (metadata_path := root / "meta" / "esc50.csv").is_file():
        return None
    rows = _read_columns(metadata_path, "filename", "category", "src_file", "fold")
    entries = [
        ManifestEntry(root / "audio" / name, label, source, fold=fold)
        for name, label, source, fold in rows
    ]
    return Manifest(entries, credit=f"ESC-50, {_ESC_CREDIT} CC BY-NC 3.0.")


def read_esc10(root: Path) -> Manifest | None:
    """Read ESC-10, whose file names encode the fold and the source recording."""
    if not any(root.glob("*/[1-5]-*-[A-Z].*")):
        return None
    entries = []
    for class_directory, path in find_class_files(root):
        if not (match := re.fullmatch(r"([1-5])-(\d+)-[A-Z]", path.stem)):
            return None
        fold, source = match.groups()
        label = re.sub(r"^\d+ - ", "", class_directory)
        entries.append(ManifestEntry(path, label, source, fold=fold))
    return Manifest(entries, credit=f"ESC-10, {_ESC_CREDIT} CC BY 3.0.")


def read_urbansound8k(root: Path) -> Manifest | None:
    """Read the UrbanSound8K folds that exist under `root`, grouped by source recording."""
    # Repackaged copies have the metadata file and the fold directories at the top level.
    candidates = (directory / "UrbanSound8K.csv" for directory in (root / "metadata", root))
    if (metadata_path := next(filter(Path.is_file, candidates), None)) is None:
        return None
    audio_directory = root / "audio" if (root / "audio").is_dir() else root
    fold_directories = {directory.name for directory in audio_directory.glob("fold*")}
    rows = _read_columns(metadata_path, "slice_file_name", "class", "fsid", "fold")
    entries = [
        ManifestEntry(audio_directory / f"fold{fold}" / name, label, source, fold=fold)
        for name, label, source, fold in rows
        if f"fold{fold}" in fold_directories
    ]
    credit = "UrbanSound8K, by Salamon, Jacoby and Bello. CC BY-NC 3.0."
    return Manifest(entries, credit=credit)


def read_acoustic_scenes(root: Path) -> Manifest | None:
    """Read a TUT or TAU acoustic scene dataset with its fold 1 split, grouped by location."""
    metadata_paths = [path for name in ("meta.csv", "meta.txt") if (path := root / name).is_file()]
    if not (metadata_paths and (root / "evaluation_setup").is_dir()):
        return None
    split_by_name: dict[str, Split] = {}
    # The suffixes are independent: TUT Urban 2018 has meta.csv with .txt lists. The "test" list
    # is the "evaluate" list without labels.
    for suffix, report_name in product(("csv", "txt"), ("evaluate", "test")):
        list_files: dict[Split, str] = {
            "train": f"evaluation_setup/fold1_train.{suffix}",
            "report": f"evaluation_setup/fold1_{report_name}.{suffix}",
        }
        split_by_name |= _read_split_lists(root, list_files)
    entries = []
    for line in read_utf8_text(metadata_paths[0]).splitlines():
        name, *cells = line.split("\t")
        # Skip the header row, and recordings that are in neither split list.
        if cells and name != "filename" and (name in split_by_name or not split_by_name):
            location_id = cells[1] if len(cells) > 1 else Path(name).name.partition("_")[0]
            split = split_by_name.get(name)
            entries.append(ManifestEntry(root / name, cells[0], location_id, split))
    credit = "TUT or TAU acoustic scenes, by Mesaros, Heittola and Virtanen. Non-commercial."
    return Manifest(entries, "scenes", credit=credit)


class _NSynthNote(msgspec.Struct):
    instrument_family_str: str
    instrument_str: str


def read_nsynth(root: Path) -> Manifest | None:
    """Read NSynth, labeled by instrument family and grouped by instrument."""
    metadata_paths = [*root.glob("examples.json"), *sorted(root.glob("nsynth?*/examples.json"))]
    if not metadata_paths:
        return None
    splits = [SPLIT_ALIASES.get(path.parent.name[len("nsynth-") :]) for path in metadata_paths]
    # A single subset, such as the test set, is split again by instrument.
    has_official_splits = len(metadata_paths) > 1 and "train" in splits
    entries = []
    for metadata_path, split in zip(metadata_paths, splits, strict=True):
        try:
            notes = msgspec.json.decode(metadata_path.read_bytes(), type=dict[str, _NSynthNote])
        except msgspec.DecodeError as error:
            raise SettingsError(
                f"{metadata_path} is not valid NSynth metadata ({error}). Download it again."
            ) from error
        entries += [
            ManifestEntry(
                metadata_path.parent / "audio" / f"{name}.wav",
                note.instrument_family_str,
                note.instrument_str,
                split if has_official_splits else None,
            )
            for name, note in sorted(notes.items())
        ]
    return Manifest(entries, credit="NSynth, by Engel et al. CC BY 4.0.")


def read_gtzan(root: Path) -> Manifest | None:
    """Read GTZAN, restricted to the artist-filtered split lists if they exist."""
    candidates = (root / "genres", root / "genres_original", root)
    audio_directory = next((path for path in candidates if any(path.glob("blues/blues.0*"))), None)
    if audio_directory is None:
        return None
    # GTZAN has no official split. These lists, where present, are artist-disjoint.
    list_files: dict[Split, str] = {
        "train": "train_filtered.txt",
        "tune": "valid_filtered.txt",
        "report": "test_filtered.txt",
    }
    split_by_stem = {
        Path(name).stem: split for name, split in _read_split_lists(root, list_files).items()
    }
    entries = [
        ManifestEntry(path, label, split=split_by_stem.get(path.stem))
        for label, path in find_class_files(audio_directory)
        if path.stem in split_by_stem or not split_by_stem
    ]
    return Manifest(entries, "scenes", credit="GTZAN, by Tzanetakis and Cook. No licence.")


PUBLIC_DATASET_READERS: tuple[Callable[[Path], Manifest | None], ...] = (
    read_esc50,
    read_urbansound8k,
    read_acoustic_scenes,
    read_nsynth,
    read_gtzan,
    read_speech_commands,
    read_esc10,
)


def _read_columns(path: Path, *columns: str) -> list[list[str]]:
    rows = read_csv_rows(path, {column: (column,) for column in columns}, required_columns=columns)
    return [[cells[column] for column in columns] for _, cells in rows]


def _read_split_lists(root: Path, list_files: dict[Split, str]) -> dict[str, Split]:
    """Map the path in the first column of each line of `list_files` to that list's split."""
    return {
        line.partition("\t")[0].strip().replace("\\", "/").removeprefix("./"): split
        for split, name in list_files.items()
        if (root / name).is_file()
        for line in read_utf8_text(root / name).splitlines()
    }
