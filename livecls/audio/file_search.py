"""Recursive search for audio files and class directories."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from livecls.errors import AudioError
from livecls.text import print_error

_AUDIO_SUFFIXES = frozenset(
    ".3g2 .3ga .3gp .3gpp .3gpp2 .aac .ac3 .adts .aif .aifc .aiff .alac .amr .ape .asf .au .avi "
    ".awb .bwf .caf .dff .dsf .dts .dv .eac3 .ec3 .f4a .f4v .flac .flv .gsm .m2a .m2t .m2ts .m4a "
    ".m4b .m4r .m4v .mka .mkv .mov .mp1 .mp2 .mp3 .mp4 .mpa .mpc .mpeg .mpg .mpga .mts .mxf "
    ".oga .ogg .ogm .ogv .ogx .oma .opus .qcp .qt .qta .ra .rf64 .rm .rmvb .shn .snd .sph .spx "
    ".tak .ts .tta .vob .voc .w64 .wav .wave .weba .webm .wma .wmv .wtv .wv".split()
)


def is_audio_file(path: Path) -> bool:
    """Return whether `path` has an audio or video suffix and is neither hidden nor a directory."""
    return (
        path.suffix.lower() in _AUDIO_SUFFIXES
        and not path.name.startswith(".")
        and not path.is_dir()
    )


def list_files(directory: Path) -> list[Path]:
    """Return the files at any depth that are not hidden. Symbolic links are followed once."""
    files, visited = [], set()
    pending = deque([directory])
    while pending:
        root = pending.popleft()
        if (target := root.resolve()) in visited or target in directory.resolve().parents:
            continue
        visited.add(target)
        try:
            entries = sorted(os.scandir(root), key=lambda entry: entry.name)
        except OSError as error:
            print_error(f"Skipped {root} ({error.strerror}). Check its permissions.")
            continue
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            path = root / entry.name
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112  # Unlike Path.is_dir, never raises.
                # Visited last, so that the real path takes precedence over a symlink.
                pending.append(path)
            else:
                files.append(path)
    return sorted(files)


def find_audio_files(path: Path, on_skip: Callable[[Path], object] = id) -> list[Path]:
    """Return `[path]` for a file, or the audio files under a directory.

    `on_skip` is called with every other file. A directory without audio raises AudioError.
    """
    if not path.is_dir():
        return [path]
    audio_paths: list[Path] = []
    for file in list_files(path):
        (audio_paths.append if is_audio_file(file) else on_skip)(file)
    if not audio_paths:
        raise AudioError(f"{path} contains no audio files. Check the path, or pass a file.")
    return audio_paths


def warn_about_skipped_files(paths: Iterable[Path], verb: str) -> None:
    """Print one line if any of `paths` may be audio. `verb` is the command that skipped them."""
    import mimetypes

    # Warn only if the MIME type is audio, video or unknown: text and image files are expected.
    candidates = [
        path
        for path in paths
        if (mimetypes.guess_type(path.name)[0] or "audio").startswith(("audio", "video"))
    ]
    if candidates:
        print_error(
            f"Skipped {len(candidates)} file(s) with an unknown extension, such as "
            f"{candidates[0]}. To {verb} one, pass its path."
        )


def find_class_files(
    root: Path, is_included: Callable[[str], bool] = bool
) -> Iterator[tuple[str, Path]]:
    """Yield (subdirectory name, audio path) for each subdirectory that passes `is_included`."""
    for directory in (path for path in list_subdirectories(root) if is_included(path.name)):
        try:
            paths = find_audio_files(directory)
        except AudioError:
            print_error(f"Left out {directory}, which contains no audio files.")
        else:
            yield from ((directory.name, path) for path in paths)


def list_subdirectories(root: Path) -> list[Path]:
    """Return the sorted subdirectories of `root`, except names that start with "." or "__"."""
    # A zip archive created on macOS contains a __MACOSX directory.
    visible_paths = (path for path in root.iterdir() if not path.name.startswith((".", "__")))
    return sorted(filter(Path.is_dir, visible_paths))
