"""Print tables, model cards and evaluation results to the terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from livecls.text import (
    escape_unprintable,
    format_duration,
    format_probability,
    format_shell_command,
)

if TYPE_CHECKING:
    from livecls.evaluation.recordings import ErrorCounts, RecordingResults
    from livecls.model_format.card import Card, ClipResults
    from livecls.runtime.model import Model

_MAX_WRAPPED_ROWS = 100  # Rich takes 0.5 ms per row, so longer tables are printed without it.


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `headings`. Cells are literal text, never Rich markup."""
    header, *body = ([escape_unprintable(str(cell)) for cell in row] for row in (headings, *rows))
    if len(body) > _MAX_WRAPPED_ROWS:
        widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]
        lines = ["   ".join(map(set_cell_size, row, widths)) for row in (header, *body)]
        print(lines[0], "─" * cell_len(lines[0]), *lines[1:], sep="\n")
        return
    table = Table(
        *(Column(Text(heading), overflow="fold") for heading in header),
        box=box.SIMPLE_HEAD,
        show_header=any(header),
        show_edge=False,
        pad_edge=False,
    )
    for row in body:
        table.add_row(*map(Text, row))
    # Do not wrap piped output, so that grep sees one line per row.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_card(card: "Card") -> None:
    """Print the card's metadata, and its enrollment summary and results if it has them."""
    from livecls.reports.tables import create_card_table

    print_table(*create_card_table(card)[1:])
    if card.is_enrolled:
        print_enrollment_summary(card)
    if card.results is not None:
        print_results(card.results, card.thresholds)


def print_saved_model(model: "Model") -> None:
    """Print an enrolled model's path and summary, and the command that runs it."""
    from livecls.model_format.lookup import get_named_models

    print(escape_unprintable(model.card.description))
    print(escape_unprintable(f"Saved in {model.path}"))
    print_enrollment_summary(model.file.card)
    path = model.path
    model_argument = path.stem if path and get_named_models().get(path.stem) == path else str(path)
    print(escape_unprintable(f"To listen: livecls --model {format_shell_command(model_argument)}"))


def print_enrollment_summary(card: "Card") -> None:
    """Print the enrolled labels and the estimated false positive rate."""
    from livecls.enrollment.summary import build_label_table, format_false_positive_estimate

    print()
    print_table(*build_label_table(card))
    print(f"\n{format_false_positive_estimate(card)}")


def print_results(results: "ClipResults", thresholds: Sequence[float]) -> None:
    """Print the evaluation tables. `thresholds` are the model card's detection thresholds."""
    from livecls.reports.tables import create_result_tables

    for title, headings, rows in create_result_tables(results, thresholds):
        print(f"\n{title}")
        print_table(headings, rows)


def print_recording_results(results: "RecordingResults") -> None:
    """Print each error, each label's counts, and the flags that would reduce them."""

    def format_counts(counts: "ErrorCounts") -> tuple[object, ...]:
        return f"{counts.threshold:.3g}", counts.misses, counts.false_positives

    duration = format_duration(results.hours * 3600)
    print(f"\nErrors on the unmodified recordings ({duration}): {len(results.errors)}")
    if results.errors:
        print_table(
            ("error", "label", "confidence", "at", "file"),
            [
                (e.kind, e.label, format_probability(e.confidence), f"{e.at_s:.2f} s", e.file)
                for e in results.errors
            ],
        )
    print()
    error_headings = "misses", "false positives"
    print_table(
        ("label", "recordings", "threshold", *error_headings, "suggested", *error_headings),
        [
            (label, row.recordings, *format_counts(row.current), *format_counts(row.suggested))
            for label, row in results.labels.items()
        ],
    )
    arguments = [
        argument
        for label, row in results.labels.items()
        if row.suggested != row.current
        for argument in ("--threshold", f"{label}={row.suggested.threshold:g}")
    ]
    if arguments:
        print(escape_unprintable(f"For the fewest errors here: {format_shell_command(*arguments)}"))
        print("A lower threshold is safe only if the recordings include an hour of other audio.")
