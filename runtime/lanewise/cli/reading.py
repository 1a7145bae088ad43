"""The commands that read run folders: `show`, `compare`, `table`, `report` and `watch`."""

from __future__ import annotations

import json
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

import click

from lanewise.calls import comparing, loading, reporting
from lanewise.cli import terminal
from lanewise.cli.flags import folder_argument, json_flag, junit_flag
from lanewise.cli.tables import print_comparison, print_standings, print_summary, print_tournament
from lanewise.reports import formats, tournaments
from lanewise.scoring import read_summary
from lanewise.store import schema
from lanewise.store.sweeps import read_sweep
from lanewise.store.tournaments import Pair, Tournament, read_tournament
from lanewise.text import printable
from lanewise_lanes.errors import InputError

_WATCH_SECONDS = 1.0

metric_flag = click.option(
    "--metric",
    metavar="NAME",
    help="success, total_reward or metrics.KEY. [default: success where it is reported]",
)
lower_flag = click.option(
    "--lower-is-better", is_flag=True, help="Take less of --metric as better, as for a cost."
)
bootstrap_flag = click.option(
    "--bootstrap",
    is_flag=True,
    help="Give methods rliable's bootstrap intervals, which are too narrow with few seeds.",
)


@click.command()
@folder_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "markdown", "json"]),
    help="Every record as CSV, or the summary as Markdown or JSON.",
)
@json_flag
def show(folder: Path, form: str | None, as_json: bool) -> None:
    """Print the summary of a run's, a sweep's or a tournament's folder, finished or not."""
    with terminal.command() as results:
        if standings := read_tournament(folder):
            return _show_tournament(standings, form or ("json" if as_json else None), results)
        if form == "csv":
            return formats.write_csv(loading.load(folder)._rows, results)
        if loading.is_sweep(folder):
            return _show_sweep(folder, form or ("json" if as_json else None), results)
        summary = read_summary(folder)
        for warning in summary.warnings:
            terminal.say(warning)
        if form == "markdown":
            print(formats.markdown(summary), file=results)
        elif as_json or form:
            print(json.dumps(summary.as_dict(), indent=2), file=results)
        else:
            print_summary(summary, results)


def _show_tournament(standings: Tournament, form: str | None, results: TextIO) -> None:
    if form == "csv":
        formats.write_csv(lambda: map(Pair.as_row, standings.pairs), results)
    elif form == "markdown":
        print(tournaments.markdown(standings), file=results)
    elif form:
        print(schema.as_json(standings), file=results)
    else:
        print_tournament(standings, results)


def _show_sweep(folder: Path, form: str | None, results: TextIO) -> None:
    standings = loading.read_standings(folder)
    for line in loading.on_failures(read_sweep(folder).failed):
        terminal.say(printable(line, None))
    if form == "markdown":
        print(standings.as_markdown(), file=results)
    elif form:
        print(json.dumps(standings.as_dict(), indent=2), file=results)
    else:
        print_standings(standings, results)


@click.command()
@click.argument("baseline", metavar="A")
@click.argument("others", metavar="[B]...", nargs=-1)
@metric_flag
@lower_flag
@click.option(
    "--task",
    "tasks",
    metavar="NAME",
    multiple=True,
    help="The task to compare. Given twice, A's task and B's, which may be of one run.",
)
@click.option(
    "--method",
    "methods",
    metavar="NAME",
    multiple=True,
    help="The method to compare. Given twice, A's method and B's, which may be of one sweep.",
)
@bootstrap_flag
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 3 if a B is shown to be worse on a task, or could not be measured on it.",
)
@junit_flag
@json_flag
def compare(
    baseline: str,
    others: tuple[str, ...],
    metric: str | None,
    lower_is_better: bool,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    bootstrap: bool,
    fail_if_worse: bool,
    junit: Path | None,
    as_json: bool,
) -> None:
    """Say whether each B is better than A.

    Each is a run folder, or a folder or quoted pattern of one method's training seeds.
    Without B, two methods or two tasks of A are compared.
    """
    with terminal.command() as results:
        try:
            found = [
                comparing.compare(
                    baseline,
                    other,
                    metric=metric,
                    lower_is_better=lower_is_better,
                    task=tasks,
                    method=methods,
                    bootstrap=bootstrap,
                    among=len(others) or 1,
                )._figures
                for other in others or [None]
            ]
        except InputError as error:
            if junit is not None:  # or an earlier file would still say that all is well
                case = "all tasks", "the runs can be compared", ("error", str(error))
                formats.write_junit([case], junit)
            raise
        if as_json:
            print(
                json.dumps({"comparisons": [each.as_dict() for each in found]}, indent=2),
                file=results,
            )
        for index, compared in enumerate(() if as_json else found):
            results.write("\n" * bool(index))
            print_comparison(compared, results)
        cases = [case for each in found for case in formats.comparison_cases(each)]
        if junit is not None:
            formats.write_junit(cases, junit)
        if fail_if_worse and any(problem for *_, problem in cases):
            for each in found:
                for task, why in each.unmeasured.items():
                    terminal.say(printable(f"{each.b} fails the gate on {task}: {why}"))
            sys.exit(terminal.CHECK_FAILED)


@click.command()
@click.argument("given", metavar="DIR...", nargs=-1, required=True)
@metric_flag
@lower_flag
@click.option(
    "--format",
    type=click.Choice(reporting.FORMATS),
    default="markdown",
    show_default=True,
    help="LaTeX needs booktabs. CSV has a row for each run and task.",
)
@click.option(
    "--label",
    metavar="NAME",
    multiple=True,
    help="What to call a run; give one for each, in order. Runs with one label share a row.",
)
@click.option(
    "--by",
    type=click.Choice(reporting.UNITS),
    help="Give each run a figure, or each method, over its training seeds. "
    "[default: method, if a pattern named the runs' methods]",
)
@bootstrap_flag
@click.option("--transpose", is_flag=True, help="Swap the table's rows and columns.")
@click.option("--only-means", is_flag=True, help="Show a suite's mean without its tasks.")
def table(given: tuple[str, ...], **flags: Any) -> None:
    """Print a table of runs or methods by tasks, with intervals and the best in bold.

    Each DIR is a run folder, or a folder or quoted pattern of them.
    """
    with terminal.command() as results:
        print(reporting.table(*given, **flags), file=results)


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: report.html, inside DIR if only one is given]",
)
@click.option(
    "--embed-videos",
    is_flag=True,
    help=f"Put videos in the file, up to {reporting.VIDEO_MEGABYTES} MB.",
)
@click.option(
    "--embed-limit",
    metavar="MB",
    type=click.IntRange(1, reporting.MOST_VIDEO_MEGABYTES),
    help="Embed videos, up to this size instead.",
)
@click.option(
    "--figures",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save each figure there as SVG and PDF, with its data as CSV.",
)
@bootstrap_flag
def report(folders: tuple[str, ...], **flags: Any) -> None:
    """Write an HTML report on some runs. The others are compared with the first."""
    with terminal.command() as results:
        print(reporting.report(*folders, **flags).path, file=results)


@click.command()
@folder_argument
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: a free one]"
)
def watch(folder: Path, port: int) -> None:
    """Serve the live report of a run or a sweep on loopback, until stopped."""
    from lanewise.reports.watch.follower import Follower
    from lanewise.reports.watch.server import Server

    with terminal.command() as results, closing(Follower(folder)) as follower:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder; give the --out of a run")
        if read_tournament(folder):
            raise InputError(f"{folder} holds a tournament; watch a run folder in its pairs/")
        try:
            server = Server(follower, port)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; give another --port, or none"
            ) from None
        with server:
            print(server.url, file=results, flush=True)
            server.timeout, said, due = _WATCH_SECONDS, "", 0.0
            while True:
                if time.monotonic() >= due:
                    if (text := follower.state().text) != said:
                        terminal.say(printable(said := text))
                    due = time.monotonic() + _WATCH_SECONDS
                server.handle_request()
