"""Decide whether run or method B is better than A, and say what that rests on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from lanewise.experiment.identity import differences_besides_agent, may_change_success
from lanewise.settings.gates import COUNTS, METRIC
from lanewise.statistics.by_episode import by_episode, fewest_pairs
from lanewise.statistics.compared import ALL_TASKS, Compared, TaskCompared
from lanewise.statistics.methods import FEWEST_RUNS, by_run
from lanewise.statistics.metrics import SUCCESS, label_of
from lanewise.statistics.summary import Side
from lanewise.statistics.trainings import Method, method_of, unequal_steps
from lanewise.text import besides_the_agent
from lanewise_lanes.errors import InputError

STOPPED_AT_A_GAP = "stopped once --against showed a gap, so that gap may look larger than it is"
_MOST_LACKING = 0.1  # of a run's episodes, where that is not B's own doing


def compare_sides(
    names: Sequence[str],
    sides: Sequence[Sequence[Side]],
    metric: str | None = None,
    lower_is_better: bool = False,
    notes: Sequence[str] = (),
    bootstrap: bool = False,
    among: int = 1,
) -> Compared:
    """Compare runs that are already read. `sides` holds A's runs and B's, which `names` name.

    The 5% is shared `among` so many Bs.
    """
    is_pair = len(sides[0]) == len(sides[1]) == 1
    methods = [
        method_of(name, [replace(own[0], name=name)] if is_pair else own)
        for name, own in zip(names, sides, strict=True)
    ]
    notes = [*notes, *methods[0].notes, *methods[1].notes]
    everyone = [*methods[0].counted, *methods[1].counted]
    common, gaps = _common_tasks(methods), list[str]()
    measured = _with_metric(common, metric, gaps) if METRIC in str(metric) else list(common)
    differences = {task: differences_in(common[task], task) for task in measured}
    tasks = {task: has_success(common[task], task, differences[task]) for task in differences}
    counted = {task: tasks.get(task, False) for task in common}
    are_tasks = is_pair and list(common) == [names[1]]  # as `compare` names two tasks
    notes += [*(note for side in everyone for note in _notes(side, counted, not are_tasks)), *gaps]
    if among > 1:
        notes.append(f"The 5% is shared among the {among:,} that are compared with {names[0]}.")
    if is_pair:
        found = by_episode(everyone[0], everyone[1], tasks, metric, lower_is_better, notes, among)
    else:
        notes += unequal_steps(methods)
        found = by_run(methods, tasks, metric, lower_is_better, notes, bootstrap, among)
    sentence, lacking = found.sentence, _unmeasured(methods, found, among)
    if listed := listed_once(differences):
        sentence += f" {besides_the_agent(listed, are_tasks)}"
    if left_out := [task for task in lacking if task not in (*common, ALL_TASKS)]:
        sentence += f" They could not be compared on {', '.join(left_out):.300}."
    notes = list(dict.fromkeys(found.notes))
    return structs.replace(
        found, differences=listed, unmeasured=lacking, notes=notes, sentence=sentence
    )


def _common_tasks(methods: Sequence[Method]) -> dict[str, list[Side]]:
    """Return the tasks that both have, and that each of their runs has a score on, with those."""
    scored = [
        [
            task
            for task in own.tasks
            if all(s.summary.tasks[task].scored for s in own.sides_of(task))
        ]
        for own in methods
    ]
    if not (tasks := [name for name in scored[0] if name in scored[1]]):
        listed = "; ".join(
            f"{method.name} has {', '.join(own) or 'none'}"
            for method, own in zip(methods, scored, strict=True)
        )
        raise InputError(f"the runs have no task with done episodes in common: {listed:.500}")
    return {task: [side for own in methods for side in own.sides_of(task)] for task in tasks}


def _with_metric(tasks: dict[str, list[Side]], metric: Any, notes: list[str]) -> list[str]:
    """Return the tasks that have the metric. Raise `InputError` if a run lacks it on one."""
    key, found = metric.removeprefix(METRIC), []
    for task, sides in tasks.items():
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
        task, (side, *_) = next(iter(tasks.items()))
        raise InputError(f"in {side.name}, {why_no_metric(side, task, key)}")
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
    first, *others = sides
    return [
        text
        for side in others
        for text in differences_besides_agent(
            [first.run, side.run],
            [each.totals_by_task[task].entry for each in (first, side)],
            [first.name, side.name],
        )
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
    for task, own in side.summary.tasks.items():
        where = f"{task} in {side.name}" if is_run else side.name
        left_out, missing = own.done + own.errors - own.scored, own.missing
        if left_out or missing:
            notes.append(
                f"{where}: {left_out:,} errors and {missing:,} missing episodes are left out."
            )
        if scored := own.scored - own.done:
            notes.append(f"{where}: {scored:,} errors are scored as failures.")
        if tasks.get(task) and (silent := own.done - side.totals_by_task[task].reported):
            notes.append(
                f"{where}: {silent:,} episodes never reported success, and count as failures."
            )
        if own.repeats == "no":
            notes.append(f"{where}: its episodes cannot be repeated.")
        if task not in tasks:
            notes.append(f"{where} is left out, as not every run has done episodes of it.")
        elif own.stopped_at_a_gap:
            notes.append(f"{where} {STOPPED_AT_A_GAP}.")
    return notes


def _unmeasured(methods: Sequence[Method], found: Compared, among: int) -> dict[str, str]:
    """Say on which of A's tasks B could not have been shown to be worse. A gate fails there."""
    reasons = {task: _why_unmeasured(methods, task, found, among) for task in methods[0].tasks}
    if own := found.methods:
        if min(own.runs) < FEWEST_RUNS:
            reasons[ALL_TASKS] = f"each side needs runs of at least {FEWEST_RUNS} trainings"
        elif own.errors_could_explain:
            reasons[ALL_TASKS] = "errors could account for the gap"
    return {task: reason for task, reason in reasons.items() if reason}


def _why_unmeasured(
    methods: Sequence[Method], task: str, found: Compared, among: int
) -> str | None:
    for method in methods:
        if task not in method.tasks:
            return f"{method.name} has not played it"
        if not all(task in row for row in method.last):
            return f"not every training of {method.name} has played it"
    runs_of_a = methods[0].sides_of(task)
    everyone = [*runs_of_a, *methods[1].sides_of(task)]
    for side in everyone:
        if not side.totals_by_task[task].done:
            return f"no episode of {side.name} is done"
    if tests := found.tasks.get(task):
        measure, verdict = tests.metric, tests.verdict
    elif found.methods and task in found.methods.tasks:
        measure, verdict = found.methods.metric, found.verdict
    else:
        return None  # no run of it has the metric
    gaps = [side.totals_by_task[task].seeds_without(measure) for side in everyone]
    of_a = np.concatenate(gaps[: len(runs_of_a)])
    for place, (side, seeds) in enumerate(zip(everyone, gaps, strict=True)):
        totals, is_of_a = side.totals_by_task[task], place < len(runs_of_a)
        unplayed = totals.wanted - totals.done - totals.errors
        lacking = len(seeds) + unplayed
        if is_of_a and verdict == "better":
            continue
        is_own_doing = not is_of_a and (unplayed or not np.isin(seeds, of_a).all())
        if is_own_doing or lacking > _MOST_LACKING * totals.wanted:
            return (
                f"{label_of(measure)} was not measured in {lacking:,} of the {totals.wanted:,} "
                f"episodes of {side.name}"
            )
    return _why_untold(tests, len(found.tasks) * among) if tests else None


def _why_untold(tests: TaskCompared, sharing: int) -> str | None:
    """Say so if B is behind, and no gap of any size could have been shown."""
    if tests.verdict != "not shown" or tests.lead >= 0:
        return None
    if tests.errors_could_explain:
        return "B is behind, but errors could account for the gap"
    test = tests.deciding
    is_counted = tests.metric == SUCCESS or not test.ci95  # these get a sign test
    if is_counted and test.samples < fewest_pairs(sharing):
        return f"B is behind, and {test.samples:,} seeds are too few to show any gap"
    return None
