"""`compare`, which finds the runs that it is given, and says whether B is better than A."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from lanewise.reports.notebook import comparison_html
from lanewise.results import Result, side_of
from lanewise.scoring import read_side, run_folders, with_confirmations
from lanewise.statistics.compared import Compared
from lanewise.statistics.comparison import compare_sides
from lanewise.statistics.metrics import check_measure
from lanewise.statistics.summary import Side
from lanewise_lanes.errors import InputError, suggest


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    verdict: str
    """How B did: `better`, `worse`, `mixed` (each on some tasks) or `not shown`."""
    sentence: str
    _figures: Compared = field(repr=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """All the figures, as `lanewise compare --json` prints them."""
        return self._figures.as_dict()

    def _repr_html_(self) -> str:
        return comparison_html(self._figures)


def compare(
    a: Any,
    b: Any = None,
    *,
    metric: str | None = None,
    lower_is_better: bool = False,
    task: str | Sequence[str] | None = None,
) -> Comparison:
    """Compare B with A. Each is a `Result` or a run folder, or a method's training seeds.

    Those are a list, a pattern, or a folder of run folders. Only a training's last checkpoint
    counts, and a folder of `--pick-best` stands for its winner's confirmation.

    The verdict rests on `metric`, which is `success`, `total_reward` or `metrics.KEY`. By default
    it is `success` where both report it, and else `total_reward`.

    `task` names the one task to compare, or a pair: A's task and B's. Without `b`, both tasks are
    of the run `a`, and need no naming if it has only those two.
    """
    check_measure(metric, lower_is_better)
    chosen = [task] if isinstance(task, str) else [] if task is None else task
    if not (isinstance(chosen, (list, tuple)) and len(chosen) <= 2):
        raise InputError(f"--task is {task!r:.200}; name one task, or two: A's and B's")
    read, notes = cache(read_side), list[str]()
    name_a, sides_a = _sides(a, "A", read)
    name_b, sides_b = (name_a, sides_a) if b is None else _sides(b, "B", read)
    sides_a, sides_b = (_confirmed(own, read, notes) for own in (sides_a, sides_b))
    names, methods = [name_a, name_b], [sides_a, sides_b]
    if b is None and len(chosen) < 2:
        own = list(sides_a[0].totals_by_task)
        if chosen or len(own) != 2:
            raise InputError(
                f"give a second run, or --task twice to compare two tasks of {name_a}; "
                f"it has {', '.join(own):.500}"
            )
        chosen = own
    if chosen:
        pair = [chosen[0], chosen[-1]]
        if pair[0] != pair[1]:
            is_one_run = b is a or name_a == name_b
            names = (
                pair if is_one_run else [f"{t} in {n}" for t, n in zip(pair, names, strict=True)]
            )
        methods = [
            [_with_one_task(side, own, names[1] if pair[0] != pair[1] else own) for side in sides]
            for sides, own in zip(methods, pair, strict=True)
        ]
    found = compare_sides(names, methods, metric, lower_is_better, notes)
    return Comparison(found.verdict, found.sentence, found)


def _sides(given: Any, letter: str, read: Callable[[Path], Side]) -> tuple[str, list[Side]]:
    if isinstance(given, Result):
        side = side_of(given, letter)
        return side.name, [side]
    if isinstance(given, (list, tuple)) and given:
        return letter, [
            side
            for n, each in enumerate(given, 1)
            for side in _sides(each, f"{letter}{n}", read)[1]
        ]
    if not isinstance(given, (str, os.PathLike)):
        raise InputError(
            f"{letter} is {given!r:.60}; give a Result, a run folder or a list of them"
        )
    return os.fspath(given), list(map(read, run_folders(given)))


def _confirmed(sides: list[Side], read: Callable[[Path], Side], notes: list[str]) -> list[Side]:
    """Return the runs, with each pick's confirmation in place of the agents that it ranked."""
    instead = with_confirmations([side.folder for side in sides if side.folder], read, notes)
    return [
        *(side for side in sides if side.folder not in instead),
        *(read(folder) for folder in instead.values() if folder),
    ]


def _with_one_task(side: Side, task: Any, name: str) -> Side:
    """Return the run as if it had only this task, and that were called `name`."""
    if not (isinstance(task, str) and task in side.totals_by_task):
        tasks = list(side.totals_by_task)
        hint = suggest(str(task), tasks) or f" It has {', '.join(tasks):.500}."
        raise InputError(f"{side.name} has no task {task!r:.200}.{hint}")
    totals = side.totals_by_task[task]
    run = structs.replace(side.run, tasks=[structs.replace(totals.entry, name=name)])
    summary = structs.replace(side.summary, tasks={name: side.summary.tasks[task]})
    return replace(side, summary=summary, run=run, totals_by_task={name: totals})
