"""Show an event log as a timeline with counts, as JSON or CSV rows, or as an HTML report."""

import argparse
from typing import TYPE_CHECKING

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.event_store.queries import LogQuery
    from livecls.output_file import OutputFile

EXAMPLES = """
  livecls history home.db
  livecls history home.db --only dog --since "last night"
  livecls history home.db --since 2027-01-01 --until yesterday --csv events.csv
  livecls history home.db --json --table levels
  livecls history home.db --html report.html
"""
_STANDARD_OUTPUT = "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag = parser.add_argument
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="default: the `log` in your settings"
    )
    add_flag("--only", "--label", dest="labels", action="append", help="only these, as in dog,cat")
    add_flag(
        "--since", metavar="TIME", help="2027-01-02, 22:00, 8h, 3d, today, yesterday, 'last night'"
    )
    add_flag("--until", metavar="TIME", help="as --since; a date includes that whole day")
    flags.add_json_flag(parser)
    add_flag(
        "--csv", nargs="?", const=_STANDARD_OUTPUT, metavar="OUT", help="write CSV, or print it"
    )
    add_flag(
        "--table", choices=("events", "gaps", "levels", "days"), help="table for --json or --csv"
    )
    add_flag("--html", metavar="OUT", help="write a report with playable clips")
    add_flag("--overwrite", action="store_true", help="replace an existing CSV or HTML file")
    flags.add_config_flag(parser)


def run_command(options: argparse.Namespace) -> None:
    import sqlite3
    from contextlib import closing
    from datetime import datetime
    from pathlib import Path

    from livecls.cli.context import load_settings
    from livecls.errors import LogError, SettingsError
    from livecls.event_store.queries import LogQuery
    from livecls.event_store.reader import LogReader
    from livecls.event_store.schema import create_log_error
    from livecls.file_kinds import FileKind
    from livecls.history.times import parse_time_range
    from livecls.output_file import OutputFile

    if not (log_name := options.file or load_settings(options)[0].log):
        raise LogError("Name the log first: livecls history FILE. `livecls --log FILE` starts one.")
    if options.json and options.csv == _STANDARD_OUTPUT:
        raise SettingsError("--json and --csv both write to standard output. Pass a path to --csv.")
    if options.table and not (options.json or options.csv):
        raise SettingsError(f"--table {options.table} requires --json or --csv. Add one.")
    log_path = Path(log_name)
    since, until = parse_time_range(options.since, options.until, datetime.now())
    if options.html == _STANDARD_OUTPUT:
        raise SettingsError("--html cannot write to standard output ('-'). Pass a file path.")

    def validate_output(
        path: str | None, kind: FileKind, other_path: str | None
    ) -> OutputFile | None:
        if not path or path == _STANDARD_OUTPUT:
            return None
        flag, other_paths = f"--{kind.name.lower()}", (log_path, options.config, other_path)
        return OutputFile(
            path, kind, flag=flag, overwrite=options.overwrite, other_paths=other_paths
        )

    html_output = validate_output(options.html, FileKind.HTML, options.csv)
    csv_output = validate_output(options.csv, FileKind.CSV, options.html)
    with closing(LogReader(log_path)) as reader:
        try:
            query = LogQuery(reader, options.labels or (), since, until)
            _write_outputs(query, log_path.name, options, html_output, csv_output)
        except sqlite3.Error as error:
            raise create_log_error(log_path, error) from error


def _write_outputs(
    query: "LogQuery",
    title: str,
    options: argparse.Namespace,
    html_output: "OutputFile | None",
    csv_output: "OutputFile | None",
) -> None:
    """Write each requested format, or print the summary if none was requested."""
    import io
    import sys

    from livecls.history.report import render_html_report
    from livecls.history.rows import write_csv, write_json

    if html_output:
        with html_output.open_writer(private=True) as file:
            file.write(render_html_report(query, title))
    if csv_output:
        with csv_output.open_writer(private=True) as file:
            # Without a UTF-8 byte order mark, Excel decodes non-ASCII labels incorrectly.
            text_file = io.TextIOWrapper(file, "utf-8-sig", newline="")
            write_csv(query, options.table, text_file)
            text_file.detach()
    if options.json or options.csv == _STANDARD_OUTPUT:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        (write_json if options.json else write_csv)(query, options.table, sys.stdout)
    elif not (html_output or csv_output):
        _print_summary(query)


def _print_summary(query: "LogQuery") -> None:
    import shutil

    from livecls.cli.rendering import print_table
    from livecls.history.summary import Summary
    from livecls.history.timeline import render_timeline

    summary = Summary(query)
    timeline = render_timeline(summary, shutil.get_terminal_size().columns)
    print(summary.headline, "", *timeline, sep="\n")
    for title, headings, rows in summary.build_tables():
        print(f"\n{title}")
        print_table(headings, rows)
