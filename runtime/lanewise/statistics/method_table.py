"""Tabulate methods by tasks. A figure is over training seeds, each of which gives one score."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.statistics.aggregates import mean_of, runs_in
from lanewise.statistics.comparison import listed_once
from lanewise.statistics.methods import (
    UNWEIGHED,
    interquartile_mean_of,
    is_shown_despite_errors,
    scores_of,
)
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.summary import base_of, has_references
from lanewise.statistics.table import ScoreCell, ScoreColumn, ScoreTable, cell_of, surveyed
from lanewise.statistics.trainings import Method, unequal_steps
from lanewise.store.summary import Mean
from lanewise.text import as_settings, besides_the_agent
from lanewise_lanes.errors import InputError


def make_method_table(
    methods: Sequence[Method],
    measure: str | None = None,
    lower_is_better: bool = False,
    bootstrap: bool = False,
    normalises_tasks: bool = False,
) -> ScoreTable:
    """Tabulate each training's last checkpoint. Several tasks end with their aggregates."""
    tasks = {
        task: [side for method in methods for side in method.sides_of(task)]
        for task in dict.fromkeys(task for method in methods for task in method.tasks)
    }
    measure, succeeds, differences = surveyed(tasks, measure)
    doubts = [note for method in methods for note in method.notes]
    doubts += unequal_steps(methods)
    maker = _Columns(methods, measure, lower_is_better, bootstrap, succeeds, doubts)
    totals = {task: sides[0].totals_by_task[task] for task, sides in tasks.items()}
    has_one_base = len({base_of(task, own) for task, own in totals.items()}) == 1
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for task, own in totals.items():
        base, condition = base_of(task, own), as_settings(own.entry.condition)
        group, title = (base, condition) if has_one_base and condition else (condition, base)
        groups[group][task] = title
    columns = []
    for group, titles in groups.items():
        everyone = [side.totals_by_task[task] for task in titles for side in tasks[task]]
        is_normalised = measure == REWARD and has_references(everyone)
        own_columns = [
            maker.of_task(group, title, task, is_normalised and normalises_tasks)
            for task, title in titles.items()
        ]
        columns += [replace(c, condition=totals[str(c.task)].entry.condition) for c in own_columns]
        if len(titles) > 1 and not has_one_base:
            columns += maker.across(own_columns, is_normalised)
            if measure == REWARD and not is_normalised:
                doubts.append(UNWEIGHED)
    if not any(cell for column in columns for cell in column.cells):
        raise InputError(doubts[-1] if doubts else f"the means of {measure} overflow")
    if listed := listed_once(differences):
        doubts.append(besides_the_agent(listed))
    names, doubts = [method.name for method in methods], list(dict.fromkeys(doubts))
    return ScoreTable(measure, lower_is_better, names, columns, doubts, (), "Method", bootstrap)


@dataclass(frozen=True)
class _Columns:
    """Makes a table's columns, and adds to its `doubts`."""

    methods: Sequence[Method]
    measure: str
    lower_is_better: bool
    bootstrap: bool
    succeeds: dict[str, bool]
    doubts: list[str]

    def of_task(self, group: str, title: str, task: str, is_normalised: bool) -> ScoreColumn:
        cells: list[ScoreCell | None] = []
        for method in self.methods:
            parts = [
                cell_of(side, task, self.measure, self.succeeds[task], self.doubts)
                for side in method.sides_of(task)
            ]
            cell = None
            if any(parts):
                scores = scores_of(method.last, [task], self.measure, is_normalised)
                cell = self._cell(mean_of(scores, self.bootstrap), scores, parts)
            cells.append(cell)
        self._mark_best(cells, [task], is_normalised)
        return ScoreColumn(group, title, cells, task)

    def across(self, columns: list[ScoreColumn], is_normalised: bool) -> list[ScoreColumn]:
        """Return the mean and the interquartile mean, which need a figure on every task."""
        tasks = [str(column.task) for column in columns]
        means: list[ScoreCell | None] = [None] * len(self.methods)
        middles = means.copy()
        for n, method in enumerate(self.methods):
            if all(parts := [column.cells[n] for column in columns]):
                scores = scores_of(method.last, tasks, self.measure, is_normalised)
                means[n] = self._cell(mean_of(scores, self.bootstrap), scores, parts)
                middles[n] = self._cell(
                    interquartile_mean_of(scores, self.bootstrap), scores, parts
                )
        self._mark_best(means, tasks, is_normalised)
        how = " (normalised)" if is_normalised else ""
        return [
            ScoreColumn(columns[0].group, title + how, cells)
            for title, cells in (("Mean", means), ("IQM", middles))
        ]

    def _cell(self, found: Mean, scores: Any, parts: list[ScoreCell | None]) -> ScoreCell | None:
        episodes = sum(each.episodes for each in parts if each)
        if cell := ScoreCell.of(found, episodes, all(each and each.is_whole for each in parts)):
            cell.trainings = int(runs_in(scores).min())
            if self.measure == SUCCESS and cell.ci95:
                cell.ci95 = np.clip(cell.ci95, 0, 1).tolist()
        return cell

    def _mark_best(
        self, cells: list[ScoreCell | None], tasks: list[str], is_normalised: bool
    ) -> None:
        """Mark the best, and each that `compare`'s test does not show to be worse."""
        entrants = [(cell, own) for cell, own in zip(cells, self.methods, strict=True) if cell]
        if len(entrants) < 2:
            return
        sign = -1 if self.lower_is_better else 1
        best, leader = max(entrants, key=lambda each: sign * each[0].mean)
        scoring = tasks, self.measure, is_normalised, self.lower_is_better
        for cell, rival in entrants:
            cell.is_best = cell is best or not is_shown_despite_errors(
                leader, rival, *scoring, rivals=len(entrants) - 1
            )
