"""Tabulate runs by tasks, and find in each task the runs that are not shown to be worse."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.settings.gates import METRIC
from lanewise.statistics.comparison import (
    STOPPED_AT_A_GAP,
    differences_in,
    has_success,
    listed_once,
    why_no_metric,
)
from lanewise.statistics.differences import (
    Samples,
    can_pair,
    holm,
    p_despite_errors,
    paired,
    partners,
    samples_of,
    unpaired,
)
from lanewise.statistics.intervals import ALPHA, mean_of_sample, values_by_seed
from lanewise.statistics.metrics import REWARD, SUCCESS, normalised
from lanewise.statistics.summary import Side, across_tasks, base_of, has_references
from lanewise.statistics.totals import TaskTotals
from lanewise.statistics.trainings import Row
from lanewise.store.summary import Gap, Mean, MeanWithSpread
from lanewise.text import as_settings, besides_the_agent
from lanewise_lanes.errors import InputError


@dataclass
class ScoreCell:
    """One run's figure on one task, or its mean over a suite."""

    mean: float
    ci95: list[float] | None
    episodes: int
    is_whole: bool  # whether every planned episode counts
    all_equal: bool = False  # whether that is why `ci95` is None
    from_first: Gap | None = None  # a condition's difference
    is_best: bool = False
    trainings: int | None = None  # of a method; across tasks, the fewest

    @classmethod
    def of(
        cls, found: Mean | MeanWithSpread | None, episodes: int, is_whole: bool
    ) -> ScoreCell | None:
        if found is None or found.mean is None:
            return None
        return cls(found.mean, found.ci95, episodes, is_whole, found.all_equal)


@dataclass
class ScoreColumn:
    """A task, or a suite's mean. `cells` has an item for each run, which may be None."""

    group: str
    title: str
    cells: list[ScoreCell | None]
    task: str | None = None  # its full name; a mean has none
    condition: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoreTable:
    """Runs by tasks. A group's columns are adjacent. `doubts` are for the user, not the page."""

    measure: str
    lower_is_better: bool
    runs: list[str]
    columns: list[ScoreColumn]
    doubts: list[str]
    picked: Sequence[str] = ()  # the runs that are confirmations of `--pick-best`
    unit: str = "Run"  # what `runs` names, which may be "Method"
    bootstrap: bool = False

    @property
    def is_of_methods(self) -> bool:
        return self.unit == "Method"

    def only_means(self) -> ScoreTable:
        """Return the table with each suite as one column, which holds its mean."""
        suites = {each.group for each in self.columns if each.task is None}
        columns = [
            each
            if each.task or self.is_of_methods
            else replace(each, group="", title=each.title.replace("Mean", each.group))
            for each in self.columns
            if each.task is None or each.group not in suites
        ]
        return replace(self, columns=columns)


def short_names(folders: Sequence[Path]) -> list[str]:
    """Return the folders' paths from the folder that holds them all."""
    paths = [Path(os.path.abspath(each)) for each in folders]
    common = os.path.commonpath([each.parent for each in paths])
    return [os.path.relpath(each, common) for each in paths]


def make_table(
    runs: Sequence[tuple[str, Side]], measure: str | None = None, lower_is_better: bool = False
) -> ScoreTable:
    """Tabulate the runs, each given with its label. Runs with one label share a row."""
    rows = _rows(runs)
    tasks = {
        task: [row[task] for row in rows.values() if task in row]
        for task in dict.fromkeys(task for row in rows.values() for task in row)
    }
    measure, succeeds, differences = surveyed(tasks, measure)
    doubts: list[str] = []
    columns = []
    for (group, has_mean), titles in _groups(tasks).items():
        own = []
        for task, title in titles.items():
            cells = [
                cell_of(row.get(task), task, measure, succeeds[task], doubts)
                for row in rows.values()
            ]
            condition = tasks[task][0].totals_by_task[task].entry.condition
            own.append(ScoreColumn(group, title, cells, task, condition))
            _mark_best(own[-1], list(rows.values()), [task], measure, lower_is_better)
        if has_mean and len(own) > 1:
            own.append(_mean_of(own, list(rows.values()), measure, lower_is_better))
        columns += own
    if not any(cell for column in columns for cell in column.cells):
        raise InputError(doubts[0] if doubts else f"the means of {measure} overflow")
    if listed := listed_once(differences):
        doubts.append(besides_the_agent(listed))
    return ScoreTable(measure, lower_is_better, list(rows), columns, list(dict.fromkeys(doubts)))


def surveyed(
    tasks: dict[str, list[Side]], measure: str | None
) -> tuple[str, dict[str, bool], dict[str, list[str]]]:
    """Return the measure to show, whether each task has a success, and how its runs differ."""
    differences = {task: differences_in(sides, task) for task, sides in tasks.items()}
    succeeds = {task: has_success(own, task, differences[task]) for task, own in tasks.items()}
    played = [task for task, own in tasks.items() if any(s.totals_by_task[task].done for s in own)]
    if not played:
        raise InputError("these runs have no done episodes; give runs that have")
    measure = measure or (SUCCESS if all(succeeds[task] for task in played) else REWARD)
    return measure, succeeds, differences


def _rows(runs: Sequence[tuple[str, Side]]) -> dict[str, Row]:
    rows: dict[str, Row] = defaultdict(dict)
    for label, side in runs:
        for task in side.totals_by_task:
            if other := rows[label].get(task):
                raise InputError(
                    f"{other.name} and {side.name} would share the row {label!r}, but both have "
                    f"{task}; give each run once, with a --label of its own, or for training seeds "
                    "give --by method"
                )
            rows[label][task] = side
    return rows


def _groups(tasks: dict[str, list[Side]]) -> dict[tuple[str, bool], dict[str, str]]:
    """Return each task's title, by its group's name and whether that group has a mean.

    A suite is a group under each condition that all its tasks have. A task's other conditions are
    a group of their own.
    """
    totals = {task: sides[0].totals_by_task[task] for task, sides in tasks.items()}
    unnamed: dict[str, str] = {}  # suites in folders that do not name them, by the first such run
    suites, bases = {}, defaultdict(set)
    for task, sides in tasks.items():
        named = [s.totals_by_task[task].entry.suite for s in sides]
        suite = next((str(each) for each in named if each), "")
        if not suite and totals[task].entry.place:
            suite = unnamed.setdefault(sides[0].name, f"Suite {len(unnamed) + 1}")
        suites[task] = suite
        bases[suite].add(base_of(task, totals[task]))
    stems = {suite: _stem(names) for suite, names in bases.items()}
    conditions = {task: as_settings(own.entry.condition) for task, own in totals.items()}
    counts = Counter((suites[task], condition) for task, condition in conditions.items())
    groups: dict[tuple[str, bool], dict[str, str]] = defaultdict(dict)
    for task, suite in suites.items():
        base, condition = base_of(task, totals[task]), conditions[task]
        is_common = counts[suite, condition] == len(bases[suite])
        if suite and len(bases[suite]) > 1 and is_common:
            group = f"{suite} [{condition}]" if condition else suite
            groups[group, True][task] = base.removeprefix(stems[suite])
        else:
            groups[base if condition else "", False][task] = condition or task
    return groups


def _stem(names: set[str]) -> str:
    """Return the start that the names share, up to a slash, such as `libero:spatial/`."""
    stem = min(names).rpartition("/")[0] + "/"
    return stem if all(name.startswith(stem) and name != stem for name in names) else ""


def cell_of(
    side: Side | None, task: str, measure: str, succeeds: bool, doubts: list[str]
) -> ScoreCell | None:
    if side is None:
        return None
    totals, summary = side.totals_by_task[task], side.summary.tasks[task]
    sample, key = totals.sample(measure), measure.removeprefix(METRIC)
    is_metric, column = key != measure, totals.metrics.get(key)
    if not summary.scored:
        doubts.append(f"in {side.name}, {task} has no episodes to score")
    elif measure == SUCCESS and not succeeds:
        doubts.append(f"not every run of {task} reports success; use --metric total_reward")
    elif is_metric and (column is None or column.no_number or not column.measured):
        doubts.append(f"in {side.name}, {why_no_metric(side, task, key)}")
    elif cell := ScoreCell.of(mean_of_sample(sample), len(sample), len(sample) >= summary.planned):
        if measure == SUCCESS and summary.success:  # wider, if it stopped early
            cell.ci95 = summary.success.ci95
        elif measure == SUCCESS and not totals.reported:
            doubts.append(f"in {side.name}, {task} never reported success, which counts as 0%")
        if summary.repeats == "no":
            doubts.append(f"in {side.name}, the episodes of {task} cannot be repeated")
        if summary.stopped_at_a_gap:
            doubts.append(f"in {side.name}, {task} {STOPPED_AT_A_GAP}")
        cell.from_first = summary.gap_in(measure)
        return cell
    return None


def _mean_of(
    columns: list[ScoreColumn], rows: list[Row], measure: str, lower_is_better: bool
) -> ScoreColumn:
    """Return the column of a suite's means. Only a run that has all its tasks has one."""
    tasks = [column.task for column in columns if column.task]
    parts = [[cell for column in columns if (cell := column.cells[n])] for n in range(len(rows))]
    totals = {
        n: {task: rows[n][task].totals_by_task[task] for task in tasks}
        for n, own in enumerate(parts)
        if len(own) == len(tasks)
    }
    everyone = [each for own in totals.values() for each in own.values()]
    is_normalised = measure == REWARD and bool(totals) and has_references(everyone)
    title = "Mean (normalised)" if is_normalised else "Mean"
    mean = ScoreColumn(columns[0].group, title, [None] * len(rows))
    for n, own in totals.items():
        episodes, is_whole = sum(c.episodes for c in parts[n]), all(c.is_whole for c in parts[n])
        mean.cells[n] = ScoreCell.of(across_tasks(own, measure, is_normalised), episodes, is_whole)
    _mark_best(mean, rows, tasks, measure, lower_is_better, is_normalised)
    return mean


def _mark_best(
    column: ScoreColumn,
    rows: list[Row],
    tasks: list[str],
    measure: str,
    lower_is_better: bool,
    is_normalised: bool = False,
) -> None:
    """Mark the best cell, and each that is not shown to be worse, after Holm's correction.

    As in `compare`, the best must also win with each of its errors given the worst value. If
    it lacks episodes, the best whole run is a bar too, or a run that crashed would excuse them all.
    """
    runs = [
        (cell, [row[task].totals_by_task[task] for task in tasks])
        for cell, row in zip(column.cells, rows, strict=True)
        if cell
    ]
    if len(runs) < 2:
        return
    sign = -1 if lower_is_better else 1
    runs.sort(key=lambda run: -sign * run[0].mean)
    leaders = {0, next((n for n, (cell, _) in enumerate(runs) if cell.is_whole), 0)}

    def chance(leader: list[TaskTotals], rival: list[TaskTotals]) -> float:
        references = [
            [each.entry.reference if is_normalised else None for each in own]
            for own in (rival, leader)
        ]
        sides, test = [[rival], [leader]], partial(_test, references)
        gap, p = test(*(samples_of(runs, measure) for runs in sides))
        again = p_despite_errors(sides, 1, measure, lower_is_better, test)
        return max(p, again) if sign * gap > 0 and again is not None else 1.0

    contests = [(high, low) for high in leaders for low in range(high + 1, len(runs))]
    chances = holm([chance(runs[high][1], runs[low][1]) for high, low in contests])
    beaten = {low for (_, low), p in zip(contests, chances, strict=True) if p <= ALPHA}
    for n, (cell, _) in enumerate(runs):
        cell.is_best = n not in beaten


def _test(references: list[list[Any]], of_a: Samples, of_b: Samples) -> tuple[float, float]:
    """Return one run's mean over tasks less another's, and its p-value.

    Tasks may be alike on a seed, so the gap must also show with each seed as one sample.
    """
    sides = [*of_a, *of_b]
    tasks = list(zip(*sides, strict=True))
    if is_paired := all(can_pair(a, b) for a, b in tasks):
        tasks = [partners(a, b) for a, b in tasks]
    pooled, by_seed, is_rate = [], [], all(sample.is_rate for side in sides for sample in side)
    for side, own in enumerate(references):
        parts = [normalised(task[side].by_seed(), r) for task, r in zip(tasks, own, strict=True)]
        usual = np.mean(list(map(len, parts)))
        is_rate &= all(len(part) == usual for part in parts)  # exact tests take no weights
        pooled.append(np.concatenate([part * (usual / len(part)) for part in parts]))
        scaled = [
            (task[side].seeds, normalised(task[side].values, reference))
            for task, reference in zip(tasks, own, strict=True)
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            by_seed.append(values_by_seed(scaled))
    test = paired if is_paired else unpaired
    with np.errstate(over="ignore", invalid="ignore"):
        found = test(pooled[0], pooled[1], is_rate)
        if list(map(len, by_seed)) == list(map(len, pooled)):
            return found.difference, found.p
        return found.difference, max(found.p, test(by_seed[0], by_seed[1], False).p)
