"""Dataset manifests: clip metadata that is available without decoding audio."""

from dataclasses import dataclass
from pathlib import Path

from livecls.datasets.specification import Split
from livecls.model_format.card import TaskName

SPLIT_ALIASES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("tune", "val", "valid", "validation", "dev"), "tune"),
    **dict.fromkeys(("report", "test", "testing", "eval", "evaluation"), "report"),
}


@dataclass(frozen=True, slots=True)
class ManifestEntry:
    """One clip. `split` and `fold` are None unless the dataset defines them."""

    path: Path
    label: str
    group: str = ""  # Speaker or source recording. Empty if the clip is an independent recording.
    split: Split | None = None
    fold: str | None = None


@dataclass(frozen=True)
class Manifest:
    """The clips of a dataset, with its default task and its attribution line."""

    entries: list[ManifestEntry]
    task: TaskName = "sounds"
    labels: tuple[str, ...] = ()  # Default target labels. If set, other labels map to unknown.
    credit: str | None = None
