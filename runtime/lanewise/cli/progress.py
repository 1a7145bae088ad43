"""Show how a run is going: a bar on a terminal, and otherwise a plain line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from lanewise.cli.tables import number
from lanewise.cli.terminal import say
from lanewise.driver.ledger import Ledger

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5, 30


@contextmanager
def progress(task: str, ledger: Ledger) -> Iterator[Callable[[], None]]:
    """Yields a function to call a few times a second."""
    tally = ledger.tally
    if not sys.stderr.isatty():
        due = time.monotonic() + _FIRST_LINE_SECONDS

        def print_line() -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LINE_SECONDS
                say(f"{task} {_status(ledger)}")

        yield print_line
        return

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
        line = bar.add_task(task, total=tally.planned, status="")
        yield lambda: bar.update(
            line,
            total=tally.planned,
            completed=tally.done + tally.errors,
            status=_status(ledger),
            refresh=True,
        )


def _status(ledger: Ledger) -> str:
    tally = ledger.tally
    ended = tally.done + tally.errors
    parts = [f"{ended:,}/{tally.planned:,}"]
    if ledger.first_reset is None:
        parts.append("starting")
    elif ended > ledger.kept:
        rate = (ended - ledger.kept) / (time.monotonic() - ledger.first_reset)
        left = timedelta(seconds=round((tally.planned - ended) / rate))
        parts += [f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each", f"{left} left"]
    if (mean := tally.running_mean) is not None:
        parts.append(f"reward {number(mean)}")
    if tally.measured:
        parts.append(f"success {tally.successes / tally.measured:.0%}")
    if tally.errors:
        parts.append(f"errors {tally.errors:,}")
    return ", ".join(parts)
