"""A user-supplied dataset, decoded once and partitioned into splits or folds."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from livecls.audio.hashing import split_content_hashes
from livecls.datasets.annotations import LABELED_ROLE_BY_TASK
from livecls.datasets.cache import compute_files_digest, load_clips
from livecls.datasets.corpus import Clip, Corpus, Splits
from livecls.datasets.layouts import read_manifest
from livecls.datasets.specification import DatasetConfig, Role, Split
from livecls.datasets.splitting import (
    SplitItem,
    assign_folds,
    assign_splits,
    get_fold_names,
    get_predefined_splits,
)
from livecls.errors import AudioError
from livecls.labels import UNKNOWN, casefold_label, is_background
from livecls.text import print_error

_BACKGROUND_ROLES: dict[str, Role] = {
    "_background_noise_": "noise",
    "_noise_": "noise",
    "_silence_": "noise",
    "_speech_": "speech",
    "_music_": "music",
    "_rooms_": "rooms",
}


class UserDataset:
    """The decoded clips under `data_path`, in any layout that `read_manifest` supports.

    `clips` and `split_items` are parallel lists. `labels` excludes background labels.
    """

    def __init__(
        self, data_path: Path, *, cache_directory: Path, group_pattern: str | None = None
    ) -> None:
        self.manifest = read_manifest(data_path, group_pattern=group_pattern)
        paths = [entry.path for entry in self.manifest.entries]
        if not any(map(Path.exists, paths)):
            raise AudioError(
                f"None of the listed clips exists, such as {paths[0]}. "
                f"Use paths relative to the directory of {data_path}."
            )
        labels = [entry.label for entry in self.manifest.entries]
        clips = load_clips(
            paths, labels, cache_directory / compute_files_digest(paths), title=data_path.name
        )
        entries = [entry for entry, clip in zip(self.manifest.entries, clips, strict=True) if clip]
        self.clips = [clip for clip in clips if clip]
        self._paths = [entry.path for entry in entries]
        self.labels = sorted({clip.label for clip in self.clips if not is_background(clip.label)})
        if not self.labels:
            raise AudioError(f"{data_path} has no decodable clip of any class. Check its files.")
        # Splits depend on content hashes, not paths, so moving the dataset does not change them.
        self._content_hashes = [clip.content_hash for clip in self.clips]
        groups = _merge_duplicate_groups([entry.group for entry in entries], self._content_hashes)
        self.split_items = [
            SplitItem(entry.label, merged_group, entry.split, entry.fold)
            for entry, merged_group in zip(entries, groups, strict=True)
        ]

    def create_splits(self, task: str, *, training_hashes: bytes = b"") -> Splits:
        """Return the train, tune and report splits.

        `training_hashes` identifies the clips that a base model was trained on. A report group
        that contains any of them is moved to tune.
        """
        return self._build_splits(get_predefined_splits(self.split_items), task, training_hashes)

    def iterate_folds(
        self, task: str, fold_count: int | None = None
    ) -> Iterator[tuple[str, Splits]]:
        """Yield (fold name, splits) for each fold, with that fold as the report split."""
        folds = assign_folds(self.split_items, fold_count)
        for name in get_fold_names(folds):
            splits: list[Split] = ["report" if fold == name else "train" for fold in folds]
            yield name, self._build_splits(splits, task)

    def create_held_out_corpus(
        self, task: str, labels: Sequence[str], training_hashes: bytes
    ) -> Corpus:
        """Return the held-out clips, with their labels matched to `labels` case-insensitively."""
        labels_by_key = {casefold_label(label): label for label in labels}
        clips = [
            replace(clip, label=labels_by_key.get(casefold_label(clip.label), clip.label))
            for _, clip in self.list_held_out_clips(training_hashes)
        ]
        return _create_corpus(clips, task, "")

    def list_held_out_clips(self, training_hashes: bytes) -> list[tuple[Path, Clip]]:
        """Return the predefined test clips, or all clips if there are no predefined splits.

        Groups with a clip in `training_hashes` are excluded.
        """
        training_groups = self._find_groups(training_hashes)
        splits = get_predefined_splits(self.split_items)
        return [
            (path, clip)
            for path, clip, item, split in zip(
                self._paths, self.clips, self.split_items, splits, strict=True
            )
            if split in (None, "report") and item.group not in training_groups
        ]

    def _find_groups(self, training_hashes: bytes) -> set[str]:
        """Return the groups that contain a clip whose content hash is in `training_hashes`."""
        hash_set = split_content_hashes(training_hashes)
        return {
            item.group
            for item, content_hash in zip(self.split_items, self._content_hashes, strict=True)
            if content_hash in hash_set
        }

    def _build_splits(
        self, predefined_splits: Sequence[Split | None], task: str, base_hashes: bytes = b""
    ) -> Splits:
        training_groups = self._find_groups(base_hashes)
        indices: dict[Split | None, list[int]] = defaultdict(list)
        for index, split in enumerate(assign_splits(self.split_items, predefined_splits)):
            is_leaked = split == "report" and self.split_items[index].group in training_groups
            indices["tune" if is_leaked else split].append(index)
        if excluded_count := len(indices[None]):
            print_error(
                f"Skipped {excluded_count} clips whose speaker or recording is also in a "
                "held-out split."
            )
        corpora = []
        for split in get_args(Split):
            clips = [self.clips[index] for index in indices[split]]
            digest = hashlib.sha256(
                b"".join(self._content_hashes[index] for index in indices[split])
            )
            digest.update("\n".join(clip.label for clip in clips).encode(errors="replace"))
            corpora.append(_create_corpus(clips, task, digest.hexdigest()))
        hash_set = {self._content_hashes[index] for index in indices["train"] + indices["tune"]}
        credits = [self.manifest.credit] if self.manifest.credit else []
        train, tune, report = corpora
        return Splits(train, tune, report, credits, b"".join(sorted(hash_set)))


def _create_corpus(clips: Sequence[Clip], task: str, digest: str) -> Corpus:
    clips_by_role: dict[Role, list[Clip]] = defaultdict(list)
    for clip in clips:
        role = _BACKGROUND_ROLES.get(clip.label.lower(), LABELED_ROLE_BY_TASK[task])
        clips_by_role[role].append(
            replace(clip, label=UNKNOWN) if is_background(clip.label) else clip
        )
    configs = (DatasetConfig("yours", role) for role in clips_by_role)
    return Corpus(zip(configs, clips_by_role.values(), strict=True), digest=digest)


def _merge_duplicate_groups(groups: Sequence[str], content_hashes: Sequence[bytes]) -> list[str]:
    """Return each clip's group after merging the groups that contain identical audio.

    Merged groups are the connected components of the graph that links groups to content hashes.
    """
    hash_names = [content_hash.hex() for content_hash in content_hashes]
    group_names = [group or name for group, name in zip(groups, hash_names, strict=True)]
    parents = {name: name for name in (*group_names, *hash_names)}  # A union-find forest.

    def find_root(name: str) -> str:
        while (parent := parents[name]) != name:
            parents[name] = parents[parent]  # Path splitting keeps the trees shallow.
            name = parent
        return name

    for group_name, hash_name in zip(group_names, hash_names, strict=True):
        parents[find_root(hash_name)] = find_root(group_name)
    name_by_root: dict[str, str] = {}
    return [name_by_root.setdefault(find_root(name), name) for name in group_names]
