"""Parsing of CSV manifests, tolerant of the dialects that spreadsheets export."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path

from livecls import paths
from livecls.datasets.manifest import SPLIT_ALIASES, Manifest, ManifestEntry
from livecls.errors import SettingsError
from livecls.labels import casefold_label
from livecls.schema import format_suggestion

_MAX_HEADER_SEARCH_ROWS = 20
_COLUMN_ALIASES = {
    "path": ("path", "file", "filename", "filepath", "audio"),
    "label": ("label", "class", "category"),
    "group": ("group", "speaker", "speakerid", "recording", "session"),
    "split": ("split", "splits", "set", "subset"),
    "fold": ("fold",),
}
# Placeholders that R, pandas and spreadsheets write for a missing value or a formula error.
_MISSING_VALUE = re.compile(r"NA|NaN|N/A|n/a|<NA>|#(N/A|NAME\?|(REF|VALUE|NUM|NULL|DIV/0)!)")
# An unsigned exponent is excluded, because 12e45678 is a hexadecimal speaker id.
_NUMBER = re.compile(r"\d{1,20}(\.\d{1,20})?([eE]\+\d\d?)?")


def read_csv_manifest(path: Path) -> Manifest:
    """Read a CSV file with path and label columns, and optional group, split and fold columns.

    Relative clip paths are resolved against the directory of `path`.
    """
    rows = list(read_csv_rows(path, _COLUMN_ALIASES, required_columns=("path", "label")))
    for _, cells in rows:
        for column in cells.keys() & {"group", "fold"}:
            cells[column] = _normalize_number(cells[column])
    has_numeric_folds = 2 * sum(cells.get("fold", "").isdecimal() for _, cells in rows) > len(rows)
    entries = []
    for line_number, cells in rows:
        location = f"{path}, line {line_number}"
        split, fold, group = cells.get("split"), cells.get("fold"), cells.get("group", "")
        if "" in (split, fold):
            raise _create_empty_cell_error(location, "split" if split == "" else "fold")
        if _MISSING_VALUE.fullmatch(cells["label"]):
            raise SettingsError(
                f"{location} has the label {cells['label']!r}, which denotes a missing value. "
                "Enter a label, or remove the row."
            )
        if split and split.lower() not in SPLIT_ALIASES:
            suggestion = format_suggestion(split, ("train", "validation", "test"))
            raise SettingsError(f"{location}: unknown split {split!r}. {suggestion}")
        if fold and has_numeric_folds and not fold.isdecimal():
            raise SettingsError(
                f"{location} has the fold {fold!r}, but most folds are integers. Use an integer."
            )
        entries.append(
            ManifestEntry(
                path.parent / paths.expand_user(cells["path"].replace("\\", "/")),
                " ".join(cells["label"].split()),
                "" if _MISSING_VALUE.fullmatch(group) else casefold_label(group),
                SPLIT_ALIASES[split.lower()] if split else None,
                fold,
            )
        )
    return Manifest(entries)


def read_csv_rows(
    path: Path, column_aliases: Mapping[str, Sequence[str]], *, required_columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, cells by column name) for each data row.

    `column_aliases` maps each column name to its accepted headings. The delimiter and the header
    row are detected automatically. Blank rows and repeated headers are skipped.
    """
    text = read_utf8_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        try:
            for header in islice(rows, _MAX_HEADER_SEARCH_ROWS):
                indices = _find_column_indices(header, column_aliases, path)
                if indices.keys() >= set(required_columns):
                    for row in (row for row in rows if any(row) and row != header):
                        location = f"{path}, line {reader.line_num}"
                        cells = _extract_cells(
                            row, indices, len(header), required_columns, location
                        )
                        yield reader.line_num, cells
                    return
        except csv.Error as error:
            raise SettingsError(
                f"{path}, line {reader.line_num}: {error}. Correct the CSV syntax."
            ) from error
    raise SettingsError(
        f"{path} has no header row with the required columns. Add this as the first line: "
        + ",".join(required_columns)
    )


def read_utf8_text(path: Path) -> str:
    """Read `path` as UTF-8, without its byte order mark. Raise SettingsError if decoding fails."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def _find_column_indices(
    header: list[str], column_aliases: Mapping[str, Sequence[str]], path: Path
) -> dict[str, int]:
    """Map column names to indices in `header`. An exact name takes precedence over its aliases."""
    headings, indices = list(map(_normalize_heading, header)), {}
    for column, aliases in column_aliases.items():
        canonical = _normalize_heading(column)
        accepted = [canonical] if canonical in headings else list(map(_normalize_heading, aliases))
        matches = [index for index, heading in enumerate(headings) if heading in accepted] or [
            index
            for index, heading in enumerate(headings)
            if heading.removesuffix("name") in accepted
        ]
        if len(matches) > 1:
            first, second, *_ = (header[index] for index in matches)
            raise SettingsError(
                f"{path} has both {first!r} and {second!r} columns. "
                f"Rename them so that only the intended one is {column!r}."
            )
        if matches:
            indices[column] = matches[0]
    return indices


def _extract_cells(
    row: list[str],
    indices: dict[str, int],
    column_count: int,
    required_columns: Sequence[str],
    location: str,
) -> dict[str, str]:
    if any(row[column_count:]):
        raise SettingsError(
            f"{location} has too many cells for {column_count} columns. "
            'Put "quotes" around any value that contains a comma.'
        )
    cells = {column: row[index] if index < len(row) else "" for column, index in indices.items()}
    for column in required_columns:
        if not cells[column]:
            raise _create_empty_cell_error(location, column)
    return cells


def _create_empty_cell_error(location: str, column: str) -> SettingsError:
    return SettingsError(f"{location} has no {column}. Enter a value, or remove the row.")


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading.lower())


def _normalize_number(text: str) -> str:
    """Canonicalize an integer string, because spreadsheets and pandas rewrite 07 as 7 or 7.0."""
    if _NUMBER.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return text
