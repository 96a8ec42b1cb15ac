"""Assigning each recording a unique label file stem, relative to the output directory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path, PurePath

from livecls.annotation.recordings import Recording
from livecls.labels import casefold_label


def assign_label_stems(
    recordings: Sequence[Recording], existing_stems: Mapping[Path, str]
) -> dict[Path, str]:
    """Return a stem for each of `recordings` that is not in `existing_stems`, by path.

    A stem is the relative path without its extension. The extension is kept if it distinguishes
    two files in one directory. Any other collision prepends parent directories, and finally
    appends a number. Comparisons ignore case, as many file systems do.
    """
    pending = [recording for recording in recordings if recording.path not in existing_stems]
    sibling_counts = Counter(
        map(_get_sibling_key, [*existing_stems, *(recording.path for recording in pending)])
    )
    used_keys, stems = set(map(casefold_label, existing_stems.values())), {}
    for extra_depth in count():
        if not pending:
            break
        candidates = [
            _build_stem(
                recording,
                extra_depth,
                has_sibling=sibling_counts[_get_sibling_key(recording.path)] > 1,
            )
            for recording in pending
        ]
        candidate_counts = Counter(map(casefold_label, candidates))
        for recording, stem in zip(pending, candidates, strict=True):
            is_unique = candidate_counts[key := casefold_label(stem)] == 1
            if key not in used_keys and (is_unique or extra_depth >= _get_max_depth(recording)):
                used_keys.add(key)
                stems[recording.path] = stem
        pending = [recording for recording in pending if recording.path not in stems]
    return stems


def _get_sibling_key(path: Path) -> tuple[Path, str]:
    return path.parent, casefold_label(path.stem)


def _get_max_depth(recording: Recording) -> int:
    """Return the number of parent directories that `relative_path` omits, excluding the root."""
    return len(recording.path.parts) - len(recording.relative_path.parts) - 1


def _build_stem(recording: Recording, extra_depth: int, *, has_sibling: bool) -> str:
    path, excess_depth = recording.path, extra_depth - _get_max_depth(recording)
    part_count = len(recording.relative_path.parts) + extra_depth
    directory = PurePath(*path.parts[1:][-part_count:-1])
    stem = (directory / (path.name if has_sibling else path.stem)).as_posix()
    return f"{stem}-{excess_depth + 1}" if excess_depth > 0 else stem
