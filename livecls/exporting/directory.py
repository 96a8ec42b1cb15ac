"""Writes the files of an export without overwriting different content."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from livecls.errors import SettingsError
from livecls.files import lock_path, replace_atomically


def write_export(output_directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, a mapping of file name to bytes, into `output_directory`.

    All temporary files are written before any is renamed, so that a full disk leaves no file.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise SettingsError(f"{output_directory} is not a directory. Pass a different --out.")
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, content in contents.items():
            stack.enter_context(lock_path(path := output_directory / name))
            if path.exists() and not _is_prefix(path, content):
                raise SettingsError(f"{path} exists. Move it, or pass a different --out.")
        for name, content in contents.items():
            file = stack.enter_context(replace_atomically(output_directory / name))
            file.write(content)
            file.flush()


def _is_prefix(path: Path, content: bytes) -> bool:
    """Whether `path` holds `content` or a truncated copy, so that replacing it loses nothing."""
    return (
        path.is_file()
        and path.stat().st_size <= len(content)
        and content.startswith(path.read_bytes())
    )
