"""Writing a recording's label file, unless that would discard a user's edits."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from livecls.annotation.formats import LabelFormat, RecordingProperties
from livecls.annotation.result_store import Entry, ResultStore
from livecls.errors import LiveclsError
from livecls.file_kinds import FileKind, detect_file_kind
from livecls.files import replace_atomically

_PROTECTED_KINDS = FileKind.DATABASE, FileKind.MODEL, FileKind.DIRECTORY, FileKind.SPECIAL


class LabelFileWriter:
    """Writes the results in `store` under `output_directory`. `overwrite` replaces edited files."""

    def __init__(
        self,
        store: ResultStore,
        output_directory: Path,
        label_format: LabelFormat,
        *,
        overwrite: bool,
    ) -> None:
        self._store, self._output_directory = store, output_directory
        self._format, self._overwrite = label_format, overwrite
        self.edited_count = 0  # Edited files that were kept, and whose events have not changed.

    def write_labels(self, entry: Entry, properties: RecordingProperties) -> None:
        """Create or update the label file. Raise LiveclsError if another file is in its place."""
        name = entry.label_stem + self._format.suffix
        path, content_hash = self._output_directory / name, hashlib.sha256()
        for line in self._encode_lines(entry, properties):
            content_hash.update(line)
        new_digest, written_digest = content_hash.digest(), self._store.get_label_digest(name)
        current_digest = _compute_file_digest(path)
        if current_digest not in (None, written_digest, new_digest) and not self._overwrite:
            if new_digest == written_digest:
                self.edited_count += 1
                return
            cause = "was edited" if written_digest else "already exists"
            raise LiveclsError(
                f"{path} {cause}, so the new labels of {entry.recording.path.name} were not "
                "written. Rename it, give another --out, or add --overwrite."
            )
        if current_digest != new_digest:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(path) as file:
                file.writelines(self._encode_lines(entry, properties))
        if written_digest != new_digest:
            self._store.set_label_digest(name, new_digest)

    def _encode_lines(self, entry: Entry, properties: RecordingProperties) -> Iterator[bytes]:
        events = (event for event, _ in self._store.iterate_events(entry))
        for line in self._format.render_lines(events, properties):
            yield line.encode(errors="backslashreplace")


def _compute_file_digest(path: Path) -> bytes | None:
    """Return None if `path` is missing. Raise LiveclsError if it can never be replaced."""
    if not path.exists():
        return None
    if (kind := detect_file_kind(path)) in _PROTECTED_KINDS:
        raise LiveclsError(f"{path} is {kind.value}, not a label file. Give another --out.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
