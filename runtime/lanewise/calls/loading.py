"""`load`, which reads a run's or a sweep's folder, and what a sweep's runs add up to."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from lanewise.reports import formats, table_formats, wording
from lanewise.reports.notebook import summary_html, tables_html
from lanewise.results import Result, as_frame, load_run
from lanewise.scoring import read_best, read_side, run_folders, runs_in_order
from lanewise.statistics.method_table import make_method_table
from lanewise.statistics.ranking import ranking
from lanewise.statistics.table import make_table
from lanewise.statistics.trainings import are_of_methods, methods_in
from lanewise.store.own_files import SWEEP
from lanewise.store.record import Record
from lanewise.store.summary import Summary
from lanewise.store.sweeps import CONFIRMATION, Best, read_sweep
from lanewise.text import printable
from lanewise_lanes.errors import InputError

_ERRORS_IN_RANKING = "In the ranking, each error counts as a failure with the lowest reward."


@dataclass(frozen=True)
class Standings:
    """A sweep's table, and the lines that go below it."""

    summaries: Mapping[str, Summary]  # of each agent; best first, if they are ranked
    rows: wording.Rows
    lines: list[str]
    best: str | None = None
    pick: Best | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return what the sweep's `lanewise run --json` printed."""
        if self.pick:
            return dict(json.loads(self.pick.as_json()))
        return {name: own.as_dict() for name, own in self.summaries.items()}

    def as_markdown(self) -> str:
        parts = []
        if self.pick:
            parts.append(formats.in_markdown(" ".join(self.pick.lead())))
            parts.append(formats.markdown(self.pick.confirmation))
        # A figure's sign needs no escape.
        rows = [[formats.in_markdown(f" {each}")[1:] for each in row] for row in self.rows]
        parts.append(formats.markdown_table(rows))
        parts.append("\n".join(f"- {formats.in_markdown(line)}" for line in self.lines))
        return "\n\n".join(parts)


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` found. It stands for its folder wherever a path is taken."""

    best: str | None
    """The agent that ranks first, by the name of its run folder. A sweep of methods has none."""
    folder: Path
    failed: dict[str, str]
    """The error of each agent that could not be played."""
    results: dict[str, Result] = field(repr=False)
    """Each agent's run, best first."""
    confirmation: Result | None = field(repr=False)
    """With `pick_best`, the winner's run on fresh seeds. This is the score to report."""
    _standings: Standings = field(repr=False, compare=False)

    @property
    def episodes(self) -> list[Record]:
        """The records of all its runs, in the order of `to_pandas`."""
        return [record for _, result in self._runs() for record in result.episodes]

    @property
    def summary(self) -> dict[str, Any]:
        """Each agent's summary by its name or, after `pick_best`, the content of `best.json`."""
        return self._standings.as_dict()

    def to_pandas(self) -> Any:
        """Return a DataFrame of all records, with their `agent`, `method`, `run` and `step`."""
        return as_frame(self._rows())

    def _runs(self) -> Iterator[tuple[str, Result]]:
        if self.confirmation:
            yield f"{self.best}/{CONFIRMATION}", self.confirmation
        yield from self.results.items()

    def _rows(self) -> Iterator[dict[str, Any]]:
        for name, result in self._runs():
            yield from ({"agent": name, **row} for row in result._rows(is_of_a_sweep=True))

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def _repr_html_(self) -> str:
        own = self._standings
        html = tables_html([own.rows], [*on_failures(self.failed), *own.lines])
        if not own.pick:
            return html
        return tables_html([], [*own.pick.lead()]) + summary_html(own.pick.confirmation) + html


def load(folder: str | os.PathLike[str]) -> Result | SweepResult:
    """Return what is stored in a run's or a sweep's folder, which need not have finished."""
    if not is_sweep(path := Path(folder)):
        return load_run(path)
    return sweep_result(path, read_standings(path), read_sweep(path).failed)


def is_sweep(folder: Path) -> bool:
    return folder.is_dir() and ((folder / SWEEP).is_file() or run_folders(folder) != [folder])


def sweep_result(folder: Path, standings: Standings, failed: dict[str, str]) -> SweepResult:
    results = {name: load_run(folder / name) for name in standings.summaries}
    confirmation = load_run(folder / pick.best / CONFIRMATION) if (pick := standings.pick) else None
    return SweepResult(standings.best, folder, failed, results, confirmation, standings)


def on_failures(failed: Mapping[str, str]) -> list[str]:
    return [f"{name} could not be played: {why:.500}" for name, why in failed.items()]


def ranked(summaries: Mapping[str, Summary], pick: Best | None) -> Standings:
    """Return the standings of agents that are already in order, best first."""
    lines = [_ERRORS_IN_RANKING] if any(own.errors for own in summaries.values()) else []
    if pick is not None:
        rows = wording.picking_rows(summaries)
        return Standings(summaries, rows, [*lines, *pick.remarks()], pick.best, pick)
    lines.insert(0, "The top score is partly luck; confirm it with another --seed.")
    if any(len(each.tasks) > 1 for each in summaries.values()):
        lines.append("These are means over the tasks; `lanewise table` gives each task's score.")
    return Standings(summaries, wording.ranking_rows(summaries), lines, next(iter(summaries)))


def read_standings(folder: Path, names: Sequence[str] | None = None) -> Standings:
    """Add up the folder's runs, or those that are named. Runs of the same tasks are ranked."""
    read, sweep = cache(read_side), read_sweep(folder)
    if pick := read_best(folder, read):
        return ranked({name: read(folder / name).summary for name in pick.ranking}, pick)
    if names is None:
        found = [str(each.relative_to(folder)) for each in runs_in_order(folder) if each != folder]
        places = {name: place for place, name in enumerate(sweep.agents)}  # which break ties
        names = sorted(found, key=lambda name: places.get(name, len(places)))
    if not (sides := {name: read(folder / name) for name in names}):
        why = "".join(f"; {each}" for each in on_failures(sweep.failed)[:1])
        raise InputError(f"no agent of the sweep in {folder} has been played{why}")
    summaries = {name: side.summary for name, side in sides.items()}
    is_of_methods = are_of_methods(side.run for side in sides.values())
    if not is_of_methods and len({frozenset(each.tasks) for each in summaries.values()}) == 1:
        order = ranking({name: side.totals_by_task for name, side in sides.items()})
        return ranked({name: summaries[name] for name in order}, None)
    if not any(task.done for each in summaries.values() for task in each.tasks.values()):
        return Standings(summaries, wording.ranking_rows(summaries), ["No episode is done."])
    if is_of_methods:
        made = make_method_table(methods_in([(str(folder), list(sides.values()))]))
    else:
        made = make_table(list(sides.items()))
    rows = table_formats.rows(made, tasks_down=is_of_methods)
    lines = [table_formats.caption(made, has_bold=False), *made.doubts, *_troubles(summaries)]
    return Standings(summaries, rows, [printable(each, None) for each in lines])


def _troubles(summaries: Mapping[str, Summary]) -> Iterator[str]:
    """Name the runs that need a look, since a table of methods has no row for each."""
    for what, names in {
        "Unfinished": [name for name, own in summaries.items() if own.partial],
        "With errors": [name for name, own in summaries.items() if own.errors],
        "Failed a gate": [
            k for k, own in summaries.items() if not all(g.passed for g in own.gates)
        ],
    }.items():
        if names:
            yield f"{what}, {len(names):,} of {len(summaries):,}: {', '.join(names):.500}."
