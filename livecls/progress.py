"""Progress reporting on standard error: bars on a terminal, and periodic lines otherwise."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from livecls.text import escape_unprintable

_LINE_INTERVAL_S = 60.0


def print_progress(message: str) -> None:
    """Print `message` as one line on standard error."""
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def track_progress[Item](items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yield `items` while showing a transient progress bar."""
    with show_transient_progress(title, len(items)) as update_progress:
        for completed, item in enumerate(items):
            update_progress(completed)
            yield item


@contextmanager
def show_transient_progress(
    title: str, total: float | None = None
) -> Iterator[Callable[[float], None]]:
    """Show a bar that is erased on exit, if standard error is a terminal.

    Yield a callback that takes the completed amount, in the units of `total`.
    """
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, markup, progress

    stderr_console = console.Console(stderr=True)
    with progress.Progress(console=stderr_console, transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task(markup.escape(title), total=total)
        yield lambda completed: bar.update(task_id, completed=completed)


@contextmanager
def show_timed_progress(
    title: str, *, enabled: bool = True
) -> Iterator[Callable[[float, float, str], None]]:
    """Show a bar with the remaining time, or print periodic lines if there is no terminal.

    Yield a callback that takes the completed fraction, the remaining seconds and a detail string.
    """
    from rich import console, progress

    bar = progress.Progress(
        title,
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=2,
    )
    task_id, has_bar = bar.add_task("", total=1), enabled and sys.stderr.isatty()
    next_line_s = time.monotonic() + _LINE_INTERVAL_S

    def update_progress(fraction: float, remaining_s: float, detail: str) -> None:
        nonlocal next_line_s
        message = f"{fraction:4.0%}, {timedelta(seconds=round(remaining_s))} left, {detail}"
        bar.update(task_id, completed=fraction, description=message)
        if enabled and not has_bar and (fraction == 1 or time.monotonic() >= next_line_s):
            next_line_s = time.monotonic() + _LINE_INTERVAL_S
            print_progress(f"{title} {message}")

    if has_bar:
        with bar:
            yield update_progress
    else:
        yield update_progress
