"""Show how a run is going: a bar on a terminal, and otherwise a plain line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache, partial

from lanewise.cli.terminal import say
from lanewise.driver.run import Run
from lanewise.text import number, printable

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5, 30


@contextmanager
def progress(current: Callable[[], tuple[str, Run] | None]) -> Iterator[Callable[[], None]]:
    """Yield a function to call a few times a second. `current` gives the run and its name."""
    if not sys.stderr.isatty():
        due = time.monotonic() + _FIRST_LINE_SECONDS

        def print_line() -> None:
            nonlocal due
            if time.monotonic() >= due and (run := current()):
                due = time.monotonic() + _LINE_SECONDS
                say(f"{printable(run[0])} {_status(run[1])}")

        yield print_line
        return

    with ExitStack() as stack:
        open_bar = cache(lambda: stack.enter_context(_bar()))  # rich would hold up the first step

        def redraw() -> None:
            if run := current():
                (ended, wanted), name, status = _counts(run[1]), printable(run[0]), _status(run[1])
                open_bar()(description=name, total=wanted, completed=ended, status=status)

        yield redraw


@contextmanager
def _bar() -> Iterator[Callable[..., None]]:
    """Show a bar, and yield the function that updates it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    ]
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        yield partial(bar.update, bar.add_task("", total=None, status=""), refresh=True)


def _counts(run: Run) -> tuple[int, int]:
    totals = run.totals.values()
    return sum(t.done + t.errors for t in totals), sum(t.wanted for t in totals)


def _status(run: Run) -> str:
    (ended, wanted), tasks = _counts(run), list(run.tasks.values())
    kept = sum(task.kept for task in tasks)
    latest = next((task for task in reversed(tasks) if task.first_reset), tasks[0])
    totals = latest.totals
    parts = [f"{ended:,}/{wanted:,}"]
    if run.first_reset is None:
        parts.append("building environments" if any(t.is_building for t in tasks) else "starting")
    elif ended > kept:
        rate = (ended - kept) / (time.monotonic() - run.first_reset)
        left = timedelta(seconds=round((wanted - ended) / rate))
        parts += [f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each", f"{left} left"]
    if means := totals.running_means():
        parts.append(f"reward {number(means[0])}")
        if totals.has_success:
            parts.append(f"success {means[1]:.0%}")
    if totals.errors:
        parts.append(f"errors {totals.errors:,}")
    return ", ".join(parts)
