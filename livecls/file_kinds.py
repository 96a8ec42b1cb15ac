"""File type detection by content, so that an output overwrites only files of its own type."""

import codecs
import re
import zipfile
from contextlib import suppress
from enum import Enum
from pathlib import Path

SQLITE_SIGNATURE = b"SQLite format 3\0"
SQLITE_SIDECAR_SUFFIXES = ("-journal", "-wal", "-shm")
MODEL_CARD_NAME = "card.json"
_HEADER_BYTES = 4096
# Matches a truncated model too, whose zip directory is missing.
_MODEL_HEADER = re.compile(rb"PK\x03\x04.{26}" + re.escape(MODEL_CARD_NAME.encode()), re.DOTALL)
_HTML_HEADER = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_CSV_HEADER = re.compile(rb"\w+(,\w+)+\r?\n")


class FileKind(Enum):
    """Each value is the kind's description in error messages."""

    EMPTY = "an empty file"
    DATABASE = "a log or another SQLite database"
    MODEL = "a model file"
    HTML = "an HTML file"
    CSV = "a CSV file"
    OTHER = "a file of another kind"
    DIRECTORY = "a directory"
    SPECIAL = "a device, pipe or socket"


_TEXT_KINDS_BY_SUFFIX = {".csv": FileKind.CSV, ".htm": FileKind.HTML, ".html": FileKind.HTML}


def detect_file_kind(path: Path) -> FileKind:
    """Return the type of the existing `path`, from its header or else its suffix."""
    if not path.is_file():
        return FileKind.DIRECTORY if path.is_dir() else FileKind.SPECIAL
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        return FileKind.EMPTY
    if header.startswith(SQLITE_SIGNATURE):
        return FileKind.DATABASE
    if _MODEL_HEADER.match(header) or _has_model_card(path):
        return FileKind.MODEL
    if b"\0" in header:
        return FileKind.OTHER
    header = header.removeprefix(codecs.BOM_UTF8)
    if _HTML_HEADER.match(header):
        return FileKind.HTML
    if _CSV_HEADER.match(header):
        return FileKind.CSV
    return _TEXT_KINDS_BY_SUFFIX.get(path.suffix.lower(), FileKind.OTHER)


def is_database_sidecar(path: Path) -> bool:
    """Whether SQLite reserves the name `path`, which need not exist, for an existing database."""
    if not path.name.endswith(SQLITE_SIDECAR_SUFFIXES):
        return False
    database_path = path.parent / path.name.rpartition("-")[0]
    return database_path.is_file() and detect_file_kind(database_path) is FileKind.DATABASE


def _has_model_card(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return MODEL_CARD_NAME in archive.namelist()
    return False
