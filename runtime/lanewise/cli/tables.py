"""Print summaries and comparisons for people.

A run prints nothing before its end, so what that needs is imported on use.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TextIO

from lanewise.store.summary import Summary
from lanewise.text import printable

if TYPE_CHECKING:
    from lanewise.calls.loading import Standings
    from lanewise.statistics.compared import Compared
    from lanewise.store.tournaments import Tournament

_FEW_ROWS = 500


def print_summary(summary: Summary, file: TextIO) -> None:
    from lanewise.reports import wording

    lines = chain(wording.remarks(summary), wording.time_taken(summary))
    for index, rows in enumerate(wording.summary_tables(summary)):
        file.write("\n" * bool(index))
        print_table(rows, [], file)
    print_table([], lines, file)


def print_standings(standings: Standings, file: TextIO) -> None:
    """Print a sweep's table. After a pick, the score on fresh seeds comes first."""
    if best := standings.pick:
        print_table([], best.lead(), file)
        print_summary(best.confirmation, file)
        print_table([], ["", "It was picked on these scores:"], file)
    print_table(standings.rows, standings.lines, file)


def print_tournament(standings: Tournament, file: TextIO) -> None:
    from lanewise.reports import tournaments

    for rows in tournaments.tables(standings):
        print_table(rows, [""], file)
    print_table([], tournaments.sentences(standings), file)


def print_comparison(compared: Compared, file: TextIO) -> None:
    from lanewise.reports import wording

    print_table([], [printable(f"A is {compared.a}, and B is {compared.b}.")], file)
    for index, rows in enumerate(wording.comparison_tables(compared)):
        print_table([], [""] if index else [], file)
        print_table(rows, [], file)
    sentence = printable(compared.sentence, None)
    print_table([], [*wording.comparison_remarks(compared), sentence], file)


def print_table(rows: list[list[str]], lines: Iterable[str], file: TextIO) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # Markup in users' text is not interpreted, and lines in a log file are not wrapped.
    width = None if file.isatty() else 10_000
    console = Console(file=file, markup=False, emoji=False, highlight=False, width=width)
    if len(rows) > _FEW_ROWS:  # rich takes a millisecond for each
        file.writelines(f"{line}\n" for line in _aligned(rows))
    elif rows[1:]:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, heading in enumerate(rows[0]):
            table.add_column(heading, justify="right" if index else "left", overflow="fold")
        for row in rows[1:]:
            table.add_row(*row)
        console.print(table)
    if lines := list(lines):
        console.print("\n".join(lines), soft_wrap=True)


def _aligned(rows: list[list[str]]) -> list[str]:
    """Return the lines of a table, with a rule under its headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *body = (
        "   ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for name, *figures in rows
    )
    return [heading, "-" * len(heading), *body]


def print_findings(findings: Sequence[Any], file: TextIO) -> None:
    """Print a line for each of `doctor`'s findings, with any fix below it."""
    width = max(len(f"{each.kind} {each.name}") for each in findings)
    for each in findings:
        line = f"{each.state:7}  {f'{each.kind} {each.name}':{width}}  {each.detail}"
        print("".join(filter(str.isprintable, line)), file=file)
        if each.fix:
            print(f"{'':{width + 11}}fix: {each.fix}", file=file)
