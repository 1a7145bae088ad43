"""Decide whether run or method B is better than A."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import structs

from lanewise.experiment.identity import differences_besides_agent, may_change_success
from lanewise.experiment.names import numbers_in_order
from lanewise.reports.notebook import comparison_html
from lanewise.reports.wording import STOPPED_AT_A_GAP, besides_the_agent
from lanewise.settings.gates import COUNTS, METRIC
from lanewise.statistics.by_episode import by_episode
from lanewise.statistics.by_run import by_run
from lanewise.statistics.metrics import check_measure
from lanewise.statistics.trainings import one_of_each_training
from lanewise.statistics.unmeasured import ALL_TASKS, unmeasured
from lanewise.store.best import BEST, with_confirmations
from lanewise.store.reading import RUN, Result, Side, read_side, totals_of
from lanewise_lanes.errors import InputError, suggest


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    verdict: str
    """How B did: `better`, `worse`, `mixed` (each on some tasks) or `not shown`."""
    sentence: str
    summary: dict[str, Any] = field(repr=False)
    """All the figures, as `lanewise compare --json` prints them."""

    def _repr_html_(self) -> str:
        return comparison_html(self.summary)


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
    return compare_sides(names, methods, metric, lower_is_better, notes)


def compare_sides(
    names: Sequence[str],
    methods: Sequence[Sequence[Side]],
    metric: str | None = None,
    lower_is_better: bool = False,
    notes: Sequence[str] = (),
) -> Comparison:
    """Compare runs that are already read. `methods` holds A's runs and B's, which `names` name."""
    name_a, name_b = names
    is_pair, notes = len(methods[0]) == len(methods[1]) == 1, list(notes)
    methods = [
        [replace(own[0], name=name)] if is_pair else one_of_each_training(name, own, notes)
        for name, own in zip(names, methods, strict=True)
    ]
    everyone = [*methods[0], *methods[1]]
    common, gaps = _common_tasks(everyone), list[str]()
    measured = _with_metric(everyone, common, metric, gaps) if METRIC in str(metric) else common
    differences = {task: differences_in(everyone, task) for task in measured}
    tasks = {task: has_success(everyone, task, differences[task]) for task in differences}
    counted = {task: tasks.get(task, False) for task in common}
    are_tasks = is_pair and common == [name_b]  # as `compare` names two tasks
    notes += [*(note for side in everyone for note in _notes(side, counted, not are_tasks)), *gaps]
    if is_pair:
        found = by_episode(everyone[0], everyone[1], tasks, metric, lower_is_better, notes)
    else:
        found = by_run(names, methods, tasks, metric, lower_is_better, notes)
    listed = listed_once(differences)
    besides = besides_the_agent(listed, are_tasks)
    sentence = found.pop("sentence") + (f" {besides}" if listed else "")
    lacking = unmeasured(methods, found)
    if left_out := [task for task in lacking if task not in (*common, ALL_TASKS)]:
        sentence += f" They could not be compared on {', '.join(left_out):.300}."
    summary = {
        "a": name_a,
        "b": name_b,
        **found,
        "differences": listed,
        "unmeasured": lacking,
        "notes": list(dict.fromkeys(notes)),
        "sentence": sentence,
    }
    return Comparison(found["verdict"], sentence, summary)


def _sides(given: Any, letter: str, read: Callable[[Path], Side]) -> tuple[str, list[Side]]:
    if isinstance(given, Result):
        name = str(given.folder or letter)
        return name, [Side(name, given.summary, given._run, totals_of(given), given.folder)]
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
    run = side.run and structs.replace(side.run, tasks=[structs.replace(totals.entry, name=name)])
    summary = {"tasks": {name: side.summary["tasks"][task]}}
    return replace(side, summary=summary, run=run, totals_by_task={name: totals})


def run_folders(given: str | os.PathLike[str]) -> list[Path]:
    """Return the folder if it is a run, or else the runs in it or that the pattern matches.

    A folder of `--pick-best` among those gives its runs too.
    """
    path = Path(given)
    inside = sorted(path.glob("*")) if path.exists() else sorted(map(Path, glob.glob(str(path))))
    inside += [run for each in inside if (each / BEST).is_file() for run in sorted(each.glob("*"))]
    found = [each for each in inside if (each / RUN).is_file()]
    return [path] if (path / RUN).exists() or not found else found


def runs_in_order(given: str | os.PathLike[str]) -> list[Path]:
    """Return `run_folders` as people order them, with step 2000 before step 10000."""
    return sorted(run_folders(given), key=numbers_in_order)


def _common_tasks(sides: list[Side]) -> list[str]:
    scored = [[name for name, task in s.summary["tasks"].items() if task["scored"]] for s in sides]
    if not (tasks := [name for name in scored[0] if all(name in each for each in scored)]):
        listed = "; ".join(
            f"{side.name} has {', '.join(own) or 'none'}"
            for side, own in zip(sides, scored, strict=True)
        )
        raise InputError(f"the runs have no task with done episodes in common: {listed:.500}")
    return tasks


def _with_metric(sides: list[Side], tasks: list[str], metric: Any, notes: list[str]) -> list[str]:
    """Return the tasks that have the metric. Raise `InputError` if a run lacks it on one."""
    key, found = metric.removeprefix(METRIC), []
    for task in tasks:
        columns = [side.totals_by_task[task].metrics.get(key) for side in sides]
        if not any(column and (column.measured or column.no_number) for column in columns):
            notes.append(f"{task} is left out, as no run has {key} for it.")
            continue
        for side, column in zip(sides, columns, strict=True):
            if column is None or column.no_number or not column.measured:
                raise InputError(f"in {side.name}, {why_no_metric(side, task, key)}")
            if len(sides) > 2 and column.measured < side.totals_by_task[task].done:
                notes.append(
                    f"{task} in {side.name}: only {column.measured:,} episodes have {key}."
                )
        found.append(task)
    if not found:
        raise InputError(f"in {sides[0].name}, {why_no_metric(sides[0], tasks[0], key)}")
    return found


def why_no_metric(side: Side, task: str, key: str) -> str:
    """Say why a task's metric has no mean that can be relied on."""
    totals = side.totals_by_task[task]
    if column := totals.metrics.get(key):
        return column.doubt(task, totals.done) or f"no episode of {task} has {key}"
    known = list(dict.fromkeys([*totals.metric_keys, *COUNTS]))
    return (
        f"{task} did not record the metric {key:.200}; it has {', '.join(known):.500}. "
        f"Run it with --metrics {key:.200}, or name one of those"
    )


def differences_in(sides: Sequence[Side], task: str) -> list[str]:
    """Describe how the task differs between the first run and the others, besides the agent."""
    known = [(side.name, side.run) for side in sides if side.run]
    return [
        text
        for name, run in known[1:]
        for text in differences_besides_agent([known[0][1], run], task, [known[0][0], name])
    ]


def listed_once(differences: dict[str, list[str]]) -> list[str]:
    """List each difference once, with its task unless it holds for all tasks."""
    listed = [
        text if all(text in each for each in differences.values()) else f"on {task}, {text}"
        for task, own in differences.items()
        for text in own
    ]
    return list(dict.fromkeys(listed))


def has_success(sides: Sequence[Side], task: str, differences: list[str]) -> bool:
    """Return whether success can be compared.

    A run that never reported it counts as all failures, unless its task differs in a way that could
    explain that. A game that its seats play as a team has no success.
    """
    played = [own for side in sides if (own := side.totals_by_task[task]).done]
    if all(own.has_only_draws for own in played) and any(own.is_cooperative for own in played):
        return False
    reports = [own.reported for own in played]
    return any(reports) and (all(reports) or not any(map(may_change_success, differences)))


def _notes(side: Side, tasks: dict[str, bool], is_run: bool) -> list[str]:
    notes = []
    for task, own in side.summary["tasks"].items():
        where = f"{task} in {side.name}" if is_run else side.name
        left_out = own["done"] + own["errors"] - own["scored"]
        missing = own.get("stopped_at", own["planned"]) - own["done"] - own["errors"]
        if left_out or missing:
            notes.append(
                f"{where}: {left_out:,} errors and {missing:,} missing episodes are left out."
            )
        if scored := own["scored"] - own["done"]:
            notes.append(f"{where}: {scored:,} errors are scored as failures.")
        if tasks.get(task) and (silent := own["done"] - side.totals_by_task[task].reported):
            notes.append(
                f"{where}: {silent:,} episodes never reported success, and count as failures."
            )
        if own.get("repeats") == "no":
            notes.append(f"{where}: its episodes cannot be repeated.")
        if task not in tasks:
            notes.append(f"{where} is left out, as not every run has done episodes of it.")
        elif own.get("stopped_by") in ("better", "worse"):
            notes.append(f"{where} {STOPPED_AT_A_GAP}.")
    return notes
