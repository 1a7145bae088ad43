"""`compare`, which finds the runs that it is given, and says whether B is better than A."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from lanewise.calls.loading import on_failures
from lanewise.reports.notebook import comparison_html
from lanewise.results import Result, side_of
from lanewise.scoring import confirmed, read_side, run_folders
from lanewise.settings.kinds import is_whole
from lanewise.statistics.compared import Compared
from lanewise.statistics.comparison import compare_sides
from lanewise.statistics.metrics import check_measure
from lanewise.statistics.summary import Side
from lanewise.statistics.trainings import by_method
from lanewise.store.sweeps import read_sweep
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
    method: str | Sequence[str] | None = None,
    bootstrap: bool = False,
    among: int = 1,
) -> Comparison:
    """Compare B with A. Each is a `Result` or a run folder, or a method's training seeds.

    Those are a list, a pattern, or a folder of run folders. Only a training's last checkpoint
    counts, and a folder of `--pick-best` stands for its winner's confirmation.

    The verdict rests on `metric`, which is `success`, `total_reward` or `metrics.KEY`. By default
    it is `success` where both report it, and else `total_reward`.

    `task` names the one task to compare, or a pair: A's task and B's. Without `b`, both tasks are
    of the run `a`, and need no naming if it has only those two. `method` does the same for the
    methods that a sweep's pattern has named. `bootstrap` gives methods rliable's intervals.

    If several Bs are compared with A, give their count as `among`, so that they share the 5%.
    """
    check_measure(metric, lower_is_better)
    if not (is_whole(among) and among >= 1):
        raise InputError(f"among is {among!r:.60}; give the number of Bs, from 1")
    chosen, wanted = _one_or_two(task, "task"), _one_or_two(method, "method")
    read, notes = cache(read_side), list[str]()
    name_a, sides_a = _sides(a, "A", read)
    name_b, sides_b = (name_a, sides_a) if b is None else _sides(b, "B", read)
    for given in dict.fromkeys(own for own in (name_a, name_b) if os.path.isdir(own)):
        notes += on_failures(read_sweep(Path(given)).failed)
    sides_a, sides_b = (confirmed(own, read, notes) for own in (sides_a, sides_b))
    if b is None and not wanted and len(known := by_method(name_a, sides_a)) == 2:
        wanted = list(known)
    first, second = (wanted[0], wanted[-1]) if wanted else (None, None)
    (of_a, sides_a), (of_b, sides_b) = (
        _with_one_method(name_a, sides_a, first),
        _with_one_method(name_b, sides_b, second),
    )
    if first != second:
        name_a, name_b = of_a, of_b
    elif wanted:
        name_a, name_b = f"{of_a} in {name_a}", f"{of_b} in {name_b}"
    names, methods = [name_a, name_b], [sides_a, sides_b]
    if b is None and first == second and len(chosen) < 2:
        own = list(dict.fromkeys(each for side in sides_a for each in side.totals_by_task))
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
            _with_the_task(sides, own, names[1] if pair[0] != pair[1] else own)
            for sides, own in zip(methods, pair, strict=True)
        ]
    found = compare_sides(names, methods, metric, lower_is_better, notes, bootstrap, int(among))
    if bootstrap and not found.methods:
        raise InputError("--bootstrap draws from training seeds, and each side is one run")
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


def _with_one_method(name: str, sides: list[Side], wanted: Any) -> tuple[str, list[Side]]:
    """Return the name and the runs of the method that is wanted, or else of the only one."""
    methods = by_method(name, sides)
    if wanted is None and len(methods) > 1:
        raise InputError(
            f"{name} has several methods ({', '.join(methods):.300}); name one with --method, or "
            "give that twice for A's and B's"
        )
    if wanted is not None and not (isinstance(wanted, str) and wanted in methods):
        hint = suggest(str(wanted), methods) or f" It has {', '.join(methods):.500}."
        raise InputError(f"{name} has no method {wanted!r:.200}.{hint}")
    return (name, sides) if wanted is None else (wanted, methods[wanted])


def _one_or_two(given: Any, what: str) -> Sequence[Any]:
    chosen = [given] if isinstance(given, str) else [] if given is None else given
    if not (isinstance(chosen, (list, tuple)) and len(chosen) <= 2):
        raise InputError(f"--{what} is {given!r:.200}; name one {what}, or two: A's and B's")
    return chosen


def _with_the_task(sides: list[Side], task: Any, name: str) -> list[Side]:
    """Return the runs that have the task, since a method's tasks may lie in separate ones."""
    tasks = list(dict.fromkeys(each for side in sides for each in side.totals_by_task))
    if task not in tasks:
        hint = suggest(str(task), tasks) or f" It has {', '.join(tasks):.500}."
        raise InputError(f"{sides[0].name} has no task {task!r:.200}.{hint}")
    return [_with_one_task(side, task, name) for side in sides if task in side.totals_by_task]


def _with_one_task(side: Side, task: str, name: str) -> Side:
    """Return the run as if it had only this task, and that were called `name`."""
    totals = side.totals_by_task[task]
    run = structs.replace(side.run, tasks=[structs.replace(totals.entry, name=name)])
    summary = structs.replace(side.summary, tasks={name: side.summary.tasks[task]})
    return replace(side, summary=summary, run=run, totals_by_task={name: totals})
