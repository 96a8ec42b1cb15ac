"""The file of phone-level forced alignments that scripts/align_speech.py writes."""

from pathlib import Path

import msgspec
from msgspec import Struct

from livecls.errors import AudioError

ALIGNMENTS_FILE_NAME = "alignments.jsonl"
ALIGNMENT_FRAME_SAMPLES = 160


class Phone(Struct, array_like=True):
    """An ARPAbet phone. `start` and `end` are in frames of `ALIGNMENT_FRAME_SAMPLES`."""

    name: str
    start: int
    end: int


class Alignment(Struct, array_like=True):
    """One line of the file: a clip's content hash, and the phones of each of its words."""

    content_hash: bytes
    words: list[list[Phone]]


def read_alignments(data_directory: Path) -> dict[bytes, list[list[Phone]]]:
    """Return the phones of each word of each clip, keyed by the clip's content hash."""
    if not (path := data_directory / ALIGNMENTS_FILE_NAME).exists():
        raise AudioError(f"Alignment file {path} not found. Run scripts/align_speech.py first.")
    alignments = msgspec.json.Decoder(Alignment).decode_lines(path.read_bytes())
    return {alignment.content_hash: alignment.words for alignment in alignments}
