"""Finding the recordings that the command line names, and detecting changes to them."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from livecls.audio.file_search import find_audio_files, warn_about_skipped_files
from livecls.errors import AudioError
from livecls.files import resolve_path

_FINGERPRINT_SAMPLE_BYTES = 2**16


class Recording(NamedTuple):
    """An audio file at the absolute `path`, as it was when the command started."""

    path: Path
    relative_path: PurePath  # The suffix of `path` that the output directory mirrors.
    size: int
    mtime_ns: int
    fingerprint: bytes  # A digest of the name, the size, and the first and last 64 KiB.


def find_recordings(
    arguments: Sequence[Path],
    on_error: Callable[[object], None],
    *,
    clip_directory: Path | None,
    log_path: Path | None,
) -> list[Recording]:
    """Return each distinct file in `arguments` or under them. Pass each failure to `on_error`.

    Files in `clip_directory` are excluded, because the clip quota can delete them.
    """
    recordings: dict[Path, Recording] = {}
    skipped_paths: list[Path] = []
    has_several_directories = sum(map(os.path.isdir, arguments)) > 1
    clip_directory = clip_directory and resolve_path(clip_directory)

    def is_clip(path: Path) -> bool:
        return clip_directory is not None and resolve_path(path).is_relative_to(clip_directory)

    for argument in arguments:
        try:
            if is_clip(argument):
                raise AudioError(f"{argument} is in the --save-clips directory. Specify another.")
            if is_directory := argument.is_dir():
                root = resolve_path(argument)
            else:  # A symbolic link keeps its own name.
                root = resolve_path(argument.parent) / argument.name
            paths = find_audio_files(root, skipped_paths.append)
        except AudioError as error:
            on_error(error)
            continue
        base = root if is_directory and not has_several_directories else root.parent
        for path in paths:
            if (target := resolve_path(path)) not in recordings and not is_clip(path):
                try:
                    recordings[target] = _inspect_recording(path, path.relative_to(base))
                except OSError as error:
                    on_error(f"Cannot read {path} ({error.strerror}). Check the path.")
                except AudioError as error:
                    on_error(error)
    log_path = log_path and resolve_path(log_path)
    warn_about_skipped_files((path for path in skipped_paths if path != log_path), "annotate")
    return list(recordings.values())


def _inspect_recording(path: Path, relative_path: PurePath) -> Recording:
    metadata = path.stat()
    if not path.is_file():
        raise AudioError(f"{path} is a pipe or a device. Save its audio as a file first.")
    digest = hashlib.sha256(os.fsencode(f"{path.name}/{metadata.st_size}/"))
    with path.open("rb") as file:
        digest.update(file.read(_FINGERPRINT_SAMPLE_BYTES))
        file.seek(max(0, metadata.st_size - _FINGERPRINT_SAMPLE_BYTES))
        digest.update(file.read(_FINGERPRINT_SAMPLE_BYTES))
    return Recording(path, relative_path, metadata.st_size, metadata.st_mtime_ns, digest.digest())
