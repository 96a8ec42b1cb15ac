"""Stratified, group-disjoint assignment of clips to splits or folds."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from livecls.datasets.specification import Split
from livecls.errors import AudioError

# The key order is the order in which the splits receive the first groups of a class.
_SPLIT_FRACTIONS: dict[Split, float] = {"train": 0.7, "report": 0.15, "tune": 0.15}
# A group that appears in several splits is assigned to the first of them in this order.
_SPLIT_PRECEDENCE: tuple[Split, ...] = ("report", "tune", "train")
# With fewer folds, reserving one for tuning would leave too little training data.
_MIN_FOLDS_FOR_TUNE_FOLD = 5
# Below this ratio of clip counts, some train groups are reassigned to tune.
_MIN_TUNE_TO_TRAIN_RATIO = 0.04
_DEFAULT_FOLD_COUNT = 5


class SplitItem(NamedTuple):
    """The metadata that determines a clip's split. `group` is its speaker or source recording."""

    label: str
    group: str
    split: Split | None = None
    fold: str | None = None


def get_fold_names(folds: Iterable[str | None]) -> list[str]:
    """Return the distinct fold names, in numeric order if they are integers."""
    return sorted({name for name in folds if name}, key=lambda name: (len(name), name))


def get_predefined_splits(items: Sequence[SplitItem]) -> list[Split | None]:
    """Return the split that the dataset defines for each item, or None where it defines none.

    Without a test split, the validation split or else the last fold becomes the report split.
    """
    defined_splits = {item.split for item in items}
    if "report" in defined_splits:
        return [item.split for item in items]
    if "tune" in defined_splits:
        return ["report" if item.split == "tune" else item.split for item in items]
    if len(folds := get_fold_names(item.fold for item in items)) > 1:
        split_by_fold: dict[str | None, Split] = {folds[-1]: "report"}
        if len(folds) >= _MIN_FOLDS_FOR_TUNE_FOLD:
            split_by_fold[folds[-2]] = "tune"
        return [split_by_fold.get(item.fold, "train") for item in items]
    return [None] * len(items)


def assign_splits(
    items: Sequence[SplitItem], predefined_splits: Sequence[Split | None]
) -> list[Split | None]:
    """Return the split of each item, partitioning the groups that have no predefined split.

    The result is None for an item to exclude, because its group also appears in a split with
    higher `_SPLIT_PRECEDENCE`.
    """
    pairs = list(zip(items, predefined_splits, strict=True))
    fixed_splits: dict[str, Split] = {}
    for split in reversed(_SPLIT_PRECEDENCE):
        fixed_splits |= {item.group: split for item, predefined in pairs if predefined == split}
    unassigned_items = [item for item in items if item.group not in fixed_splits]
    split_by_group = fixed_splits | partition_groups(unassigned_items, _SPLIT_FRACTIONS)
    train_items = [item for item in items if fixed_splits.get(item.group) == "train"]
    tune_count = sum(fixed_splits.get(item.group) == "tune" for item in items)
    if tune_count < _MIN_TUNE_TO_TRAIN_RATIO * len(train_items):
        split_by_group |= partition_groups(
            train_items,
            {"train": _SPLIT_FRACTIONS["train"] * 1.5, "tune": _SPLIT_FRACTIONS["tune"]},
        )
    return [
        split_by_group[item.group] if predefined in (None, fixed_splits.get(item.group)) else None
        for item, predefined in pairs
    ]


def assign_folds(items: Sequence[SplitItem], fold_count: int | None) -> list[str | None]:
    """Return the fold of each item. Predefined folds are used only if `fold_count` is None."""
    predefined_folds = [item.fold for item in items]
    if fold_count is None and len(get_fold_names(predefined_folds)) > 1:
        return predefined_folds
    fold_count = fold_count or _DEFAULT_FOLD_COUNT
    group_count = len({item.group for item in items})
    if not 2 <= fold_count <= group_count:
        raise AudioError(
            f"Cannot split {group_count} speakers or recordings into {fold_count} folds. "
            "Set --folds to at least 2 and at most the number of speakers or recordings."
        )
    fold_by_group = partition_groups(items, {str(index + 1): 1 for index in range(fold_count)})
    return [fold_by_group[item.group] for item in items]


def partition_groups[Partition](
    items: Sequence[SplitItem], weights: Mapping[Partition, float]
) -> dict[str, Partition]:
    """Map each group to a partition, stratified by label. `weights` are the relative sizes.

    Greedy: a group goes to the partition in which its rarest label has the lowest load, which is
    the assigned fraction of that label divided by the weight. Ties go to the first partition.
    """
    label_counts_by_group: dict[str, Counter[str]] = defaultdict(Counter)
    for item in items:
        label_counts_by_group[item.group][item.label] += 1
    group_counts = Counter(label for counts in label_counts_by_group.values() for label in counts)
    clip_counts = Counter(item.label for item in items)
    loads: dict[Partition, dict[str, float]] = {name: defaultdict(float) for name in weights}

    def get_rarest_label(group: str) -> str:
        return min(label_counts_by_group[group], key=lambda label: (group_counts[label], label))

    def get_sort_key(group: str) -> tuple[int, bytes]:
        """Order by label rarity, then by hash for a deterministic shuffle."""
        group_hash = hashlib.sha256(group.encode(errors="replace")).digest()
        return group_counts[get_rarest_label(group)], group_hash

    partition_by_group = {}
    for group in sorted(label_counts_by_group, key=get_sort_key):
        label_counts, rarest_label = label_counts_by_group[group], get_rarest_label(group)
        costs = {
            name: (load[rarest_label], sum(load[label] for label in label_counts))
            for name, load in loads.items()
        }
        partition_by_group[group] = partition = min(costs, key=costs.__getitem__)
        for label, count in label_counts.items():
            loads[partition][label] += count / clip_counts[label] / weights[partition]
    return partition_by_group
