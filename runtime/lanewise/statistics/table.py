"""Tabulate runs by tasks, and find in each task the runs that are not shown to be worse."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.reports.wording import STOPPED_AT_A_GAP, besides_the_agent, why_no_interval
from lanewise.settings.gates import METRIC
from lanewise.statistics.comparison import differences_in, has_success, listed_once, why_no_metric
from lanewise.statistics.conditions import base_of
from lanewise.statistics.differences import holm, paired, unpaired
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.samples import Sample, can_pair, partners
from lanewise.statistics.summary import across_tasks, has_references, normalised
from lanewise.statistics.totals import TaskTotals
from lanewise.store.reading import Side
from lanewise_lanes.errors import InputError

Row = dict[str, Side]  # for each task, the run that has it


@dataclass
class Cell:
    """One run's figure on one task, or its mean over a suite."""

    mean: float
    ci95: list[float] | None
    episodes: int
    is_whole: bool  # whether every planned episode counts
    from_first: dict[str, Any] | None = None  # a condition's difference
    is_best: bool = False
    why_no_interval: str = ""  # if `ci95` is None

    @classmethod
    def of(cls, found: dict[str, Any], episodes: int, is_whole: bool) -> Cell:
        why = "" if found["ci95"] else why_no_interval(found)
        return cls(found["mean"], found["ci95"], episodes, is_whole, why_no_interval=why)


@dataclass
class Column:
    """A task, or a suite's mean. `cells` has an item for each run, which may be None."""

    group: str
    title: str
    cells: list[Cell | None]
    task: str | None = None  # its full name; a mean has none
    condition: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Runs by tasks. A group's columns are adjacent. `doubts` are for the user, not the page."""

    measure: str
    lower_is_better: bool
    runs: list[str]
    columns: list[Column]
    doubts: list[str]
    picked: Sequence[str] = ()  # the runs that are confirmations of `--pick-best`

    def only_means(self) -> Table:
        """Return the table with each suite as one column, which holds its mean."""
        suites = {each.group for each in self.columns if each.task is None}
        columns = [
            each
            if each.task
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
) -> Table:
    """Tabulate the runs, each given with its label. Runs with one label share a row."""
    rows = _rows(runs)
    tasks = {
        task: [row[task] for row in rows.values() if task in row]
        for task in dict.fromkeys(task for row in rows.values() for task in row)
    }
    differences = {task: differences_in(sides, task) for task, sides in tasks.items()}
    succeeds = {task: has_success(own, task, differences[task]) for task, own in tasks.items()}
    played = [task for task, own in tasks.items() if any(s.totals_by_task[task].done for s in own)]
    if not played:
        raise InputError("these runs have no done episodes; give runs that have")
    measure = measure or (SUCCESS if all(succeeds[task] for task in played) else REWARD)
    doubts: list[str] = []
    columns = []
    for (group, has_mean), titles in _groups(tasks).items():
        own = []
        for task, title in titles.items():
            cells = [
                _cell(row.get(task), task, measure, succeeds[task], doubts) for row in rows.values()
            ]
            condition = tasks[task][0].totals_by_task[task].entry.get("condition", {})
            own.append(Column(group, title, cells, task, condition))
            _mark_best(own[-1], list(rows.values()), [task], measure, lower_is_better)
        if has_mean and len(own) > 1:
            own.append(_mean_of(own, list(rows.values()), measure, lower_is_better))
        columns += own
    if not any(cell for column in columns for cell in column.cells):
        raise InputError(doubts[0] if doubts else f"the means of {measure} overflow")
    if listed := listed_once(differences):
        doubts.append(besides_the_agent(listed))
    return Table(measure, lower_is_better, list(rows), columns, list(dict.fromkeys(doubts)))


def _rows(runs: Sequence[tuple[str, Side]]) -> dict[str, Row]:
    rows: dict[str, Row] = defaultdict(dict)
    for label, side in runs:
        for task in side.totals_by_task:
            if other := rows[label].get(task):
                raise InputError(
                    f"{other.name} and {side.name} would share the row {label!r}, but both have "
                    f"{task}; give each run once, with a --label of its own"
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
        named = [s.totals_by_task[task].entry.get("suite") for s in sides]
        suite = next((str(each) for each in named if each), "")
        if not suite and "place" in totals[task].entry:
            suite = unnamed.setdefault(sides[0].name, f"Suite {len(unnamed) + 1}")
        suites[task] = suite
        bases[suite].add(base_of(task, totals[task]))
    stems = {suite: _stem(names) for suite, names in bases.items()}
    conditions = {task: _as_text(own.entry.get("condition")) for task, own in totals.items()}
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


def _as_text(condition: dict[str, Any] | None) -> str:
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in (condition or {}).items()
    )


def _cell(
    side: Side | None, task: str, measure: str, succeeds: bool, doubts: list[str]
) -> Cell | None:
    if side is None:
        return None
    totals, summary = side.totals_by_task[task], side.summary["tasks"][task]
    sample, key = totals.sample(measure), measure.removeprefix(METRIC)
    is_metric, column = key != measure, totals.metrics.get(key)
    if not summary["scored"]:
        doubts.append(f"in {side.name}, {task} has no episodes to score")
    elif measure == SUCCESS and not succeeds:
        doubts.append(f"not every run of {task} reports success; use --metric total_reward")
    elif is_metric and (column is None or column.no_number or not column.measured):
        doubts.append(f"in {side.name}, {why_no_metric(side, task, key)}")
    elif (found := sample.summary())["mean"] is not None:
        if measure == SUCCESS and summary[SUCCESS]:  # wider, if it stopped early
            found["ci95"] = summary[SUCCESS]["ci95"]
        elif measure == SUCCESS and not totals.reported:
            doubts.append(f"in {side.name}, {task} never reported success, which counts as 0%")
        if summary.get("repeats") == "no":
            doubts.append(f"in {side.name}, the episodes of {task} cannot be repeated")
        if summary.get("stopped_by") in ("better", "worse"):
            doubts.append(f"in {side.name}, {task} {STOPPED_AT_A_GAP}")
        gaps = summary.get("from_first", {})
        gap = gaps.get("metrics", {}).get(key) if is_metric else gaps.get(measure)
        cell = Cell.of(found, len(sample), len(sample) >= summary["planned"])
        return replace(cell, from_first=gap)
    return None


def _mean_of(columns: list[Column], rows: list[Row], measure: str, lower_is_better: bool) -> Column:
    """Return the column of a suite's means. Only a run that has all its tasks has one."""
    tasks = [column.task for column in columns if column.task]
    parts = [[cell for column in columns if (cell := column.cells[n])] for n in range(len(rows))]
    totals = {
        n: {task: rows[n][task].totals_by_task[task] for task in tasks}
        for n, own in enumerate(parts)
        if len(own) == len(tasks)
    }
    is_normalised = measure == REWARD and bool(totals) and all(map(has_references, totals.values()))
    mean = Column(columns[0].group, "Mean" + " (normalised)" * is_normalised, [None] * len(rows))
    for n, own in totals.items():
        if found := across_tasks(own, measure, is_normalised):
            episodes, is_whole = (
                sum(c.episodes for c in parts[n]),
                all(c.is_whole for c in parts[n]),
            )
            mean.cells[n] = Cell.of(found, episodes, is_whole)
    _mark_best(mean, rows, tasks, measure, lower_is_better, is_normalised)
    return mean


def _mark_best(
    column: Column,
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
        theirs = [each.sample(measure) for each in rival]
        versions = [[each.sample(measure) for each in leader]]
        if any(each.errors for each in leader):
            pairs = zip(leader, rival, strict=True)
            versions.append([a.cautious_sample(measure, [b], lower_is_better) for a, b in pairs])
        references = [
            [each.entry["reference"] if is_normalised else None for each in own]
            for own in (rival, leader)
        ]
        tests = [_test([theirs, ours], references) for ours in versions]
        return max(test["p"] if sign * test["difference"] > 0 else 1.0 for test in tests)

    contests = [(high, low) for high in leaders for low in range(high + 1, len(runs))]
    chances = holm([chance(runs[high][1], runs[low][1]) for high, low in contests])
    beaten = {low for (_, low), p in zip(contests, chances, strict=True) if p <= ALPHA}
    for n, (cell, _) in enumerate(runs):
        cell.is_best = n not in beaten


def _test(sides: list[list[Sample]], references: list[list[Any]]) -> dict[str, Any]:
    """Test the second run's mean over tasks against the first's, with all their seeds pooled."""
    tasks = list(zip(*sides, strict=True))
    if is_paired := all(can_pair(a, b) for a, b in tasks):
        tasks = [partners(a, b) for a, b in tasks]
    pooled, is_rate = [], all(sample.is_rate for side in sides for sample in side)
    for side, own in enumerate(references):
        parts = [normalised(task[side].by_seed(), r) for task, r in zip(tasks, own, strict=True)]
        usual = np.mean(list(map(len, parts)))
        is_rate &= all(len(part) == usual for part in parts)  # exact tests take no weights
        pooled.append(np.concatenate([part * (usual / len(part)) for part in parts]))
    with np.errstate(over="ignore", invalid="ignore"):
        return (paired if is_paired else unpaired)(pooled[0], pooled[1], is_rate)
