"""Resolution of user input (files, directories or arrays) into lazily read recordings."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livecls.audio.file_search import (
    find_audio_files,
    find_class_files,
    is_audio_file,
    list_subdirectories,
)
from livecls.audio.samples import RATE_HZ, Resampler, Samples, convert_to_samples
from livecls.errors import AudioError
from livecls.labels import decode_label_directory

type RecordingInput = str | os.PathLike[str] | NDArray[np.generic]
type RecordingInputs = RecordingInput | Iterable[RecordingInput]


class Recording(NamedTuple):
    """An audio file or an array at `rate_hz`. `name` identifies it in messages."""

    name: str
    source: Path | NDArray[np.generic]
    rate_hz: int

    def read(self) -> Samples:
        """Return the audio as mono float32 at 16 kHz."""
        if isinstance(self.source, Path):
            from livecls.audio.decode import read_clip

            return read_clip(self.source, rate_hz=RATE_HZ)
        return Resampler(self.rate_hz, RATE_HZ)(convert_to_samples(self.source), last=True)


def collect_recordings(inputs: RecordingInputs, *, label: str, rate_hz: int) -> Iterator[Recording]:
    """Yield one recording per array or file in `inputs`, expanding directories."""
    sources = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else inputs
    for index, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            if not (path := Path(source)).exists():
                raise AudioError(f"{path} does not exist. Check the path.")
            yield from (Recording(str(file), file, rate_hz) for file in find_audio_files(path))
        elif np.ndim(source) == 0:
            raise AudioError(
                f"A recording of {label!r} is a {type(source).__name__}, not audio. Give paths or "
                "NumPy arrays."
            )
        else:
            yield Recording(f"Array {index + 1} of {label!r}", np.asarray(source), rate_hz)


def find_files_by_label(root: Path) -> dict[str, list[Path]]:
    """Map each subdirectory of `root` to its audio files. Without any, `root` is the only label."""
    if not root.is_dir():
        raise AudioError(f"{root} is not a directory. Give one with a subdirectory per label.")
    if not list_subdirectories(root):
        return {decode_label_directory(root.resolve().name): find_audio_files(root)}
    if unlabeled_paths := [path for path in sorted(root.iterdir()) if is_audio_file(path)]:
        raise AudioError(
            f"{unlabeled_paths[0]} is not in a label directory. Move it into one, or out of {root}."
        )
    files_by_label: dict[str, list[Path]] = {}
    for directory_name, path in find_class_files(root):
        files_by_label.setdefault(decode_label_directory(directory_name), []).append(path)
    if not files_by_label:
        raise AudioError(f"{root} contains no audio files. Check the path.")
    return files_by_label
