"""Exporting an event log's tables as JSON lines or CSV.

Events are formatted inside SQLite, because there may be millions of them.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TextIO

from livecls.event_store.queries import Gap, LogQuery
from livecls.event_store.reader import Row
from livecls.event_store.recordings import build_source_sql
from livecls.history.summary import Summary
from livecls.history.times import format_iso_time
from livecls.outputs.json_lines import encode_json_line

_TEXT_FORMAT = "%s"
# Field name -> (SQL expression, format). SQLite's printf is twice as fast as the alternatives.
_EVENT_FIELDS = {
    "id": ("id", "%d"),
    "model": ("model", _TEXT_FORMAT),
    "label": ("label", _TEXT_FORMAT),
    "confidence": ("confidence", "%.4f"),
    "start_s": ("start_s", "%.3f"),
    "end_s": ("start_s + length_s", "%.3f"),
    "at_s": ("at_s", "%.3f"),
    "time": ("time", '"%s"'),
    "length_s": ("length_s", "%.3f"),
    "clip": ("clip", _TEXT_FORMAT),
    "source": ("source", _TEXT_FORMAT),
}
_TABLE_COLUMNS = {
    "events": list(_EVENT_FIELDS),
    "gaps": ["time", "until", "length_s", "cause"],
    "levels": ["time", "length_s", "mean_db", "peak_db"],
    "days": ["day", "label", "events", "minutes"],
}
# Spreadsheets evaluate a cell that starts with one of these characters (CSV injection).
_FORMULA_PREFIXES = "=+-@\t\r"
_CSV_TEXT_SQL = (
    f"iif(instr('{_FORMULA_PREFIXES}', substr({{0}}, 1, 1)), char(39) || {{0}}, ifnull({{0}}, ''))"
)


def write_json(query: LogQuery, table: str | None, file: TextIO) -> None:
    """Write `table` as JSON lines. None selects the events, interleaved with the gaps."""
    if table not in (None, "events"):
        file.writelines(
            encode_json_line({"type": table[:-1], **row}) for row in _iterate_rows(query, table)
        )
        return
    gaps = [] if table else query.find_gaps()
    row_format = ",".join(
        f'"{name}":{field_format}' for name, (_, field_format) in _EVENT_FIELDS.items()
    )
    line_sql = _build_printf_sql(f'{{"type":"event",{row_format}}}\n', "json_quote({0})")
    time_ranges = pairwise([query.start_time, *(gap.end for gap in gaps), query.end_time])
    for time_range, gap in zip(time_ranges, [*gaps, None], strict=True):
        _write_batches(query.iterate_event_batches(line_sql, time_range), file)
        if gap:
            file.write(encode_json_line({"type": "gap", **_serialize_gap(gap)}))


def write_csv(query: LogQuery, table: str | None, file: TextIO) -> None:
    """Write `table` as CSV with a header row. None selects the events."""
    writer = csv.writer(file)
    writer.writerow(_TABLE_COLUMNS[table := table or "events"])
    if table != "events":
        writer.writerows(map(escape_formula, row.values()) for row in _iterate_rows(query, table))
        return
    row_format = ",".join(
        '"%w"' if field_format == _TEXT_FORMAT else field_format
        for _, field_format in _EVENT_FIELDS.values()
    )
    _write_batches(
        query.iterate_event_batches(_build_printf_sql(f"{row_format}\r\n", _CSV_TEXT_SQL)), file
    )


def _build_printf_sql(row_format: str, text_sql: str) -> str:
    """Return the SQL expression that formats one event. `text_sql` escapes each text field."""
    values = {
        name: text_sql.format(sql) if field_format == _TEXT_FORMAT else sql
        for name, (sql, field_format) in _EVENT_FIELDS.items()
    }
    # Escaping inside the subquery looks the run up once. A rotated log may lack the run.
    values["source"] = f"ifnull({build_source_sql(values['source'])}, {text_sql.format('NULL')})"
    return f"printf('{row_format}', {', '.join(values.values())})"


def _write_batches(batches: Iterable[list[Row]], file: TextIO) -> None:
    for lines in batches:
        file.write("".join([line for (line,) in lines]))


def _iterate_rows(query: LogQuery, table: str) -> Iterator[dict[str, Any]]:
    if table == "gaps":
        yield from map(_serialize_gap, query.find_gaps())
    elif table == "days":
        yield from Summary(query).build_daily_rows()
    else:
        for timestamp, *values in query.iterate_levels():
            yield dict(
                zip(_TABLE_COLUMNS[table], (format_iso_time(timestamp), *values), strict=True)
            )


def _serialize_gap(gap: Gap) -> dict[str, Any]:
    values = (
        format_iso_time(gap.start),
        format_iso_time(gap.end),
        round(gap.end - gap.start, 3),
        gap.cause,
    )
    return dict(zip(_TABLE_COLUMNS["gaps"], values, strict=True))


def escape_formula(value: object) -> object:
    """Prefix a string that a spreadsheet would evaluate with an apostrophe."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(tuple(_FORMULA_PREFIXES))
        else value
    )
