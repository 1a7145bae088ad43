"""Methods over their trainings: their scores, learning curves, robustness curves and profiles."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.reports.page import charts
from lanewise.reports.page.charts import Curve, Point, Series
from lanewise.reports.page.curves import label_of, point_at
from lanewise.reports.page.measures import NORMALISED, Figure, Measure, figure_of
from lanewise.reports.page.runs import Subject, link
from lanewise.statistics.aggregates import mean_of, profile_of, runs_in
from lanewise.statistics.method_table import make_method_table
from lanewise.statistics.methods import interquartile_mean_of, score_of, scores_of
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.summary import Side
from lanewise.statistics.table import ScoreColumn
from lanewise.statistics.trainings import Method
from lanewise.store.schema import Entry
from lanewise_lanes.errors import InputError

_MOST_STEPS, _THRESHOLDS = 200, 101


def of_methods(subject: Subject, measure: Measure) -> Iterator[Curve]:
    """Yield the charts across tasks, and then each task's. Learning is of the first condition."""
    entries = {
        task: run.totals[task].entry
        for run in subject.runs
        for task in run.totals
        if measure.of(run, task)
    }
    conditions: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries.values():
        conditions[entry.base_task or entry.name].append(entry)
    usual = {base: own[0].name for base, own in conditions.items()}
    shared = [base for base in usual if all(usual[base] in own.tasks for own in subject.methods)]
    # Rewards on different scales are added up only if there is nothing to normalise them by.
    has_references = all(entries[usual[base]].reference for base in shared)
    is_across = len(shared) > 1 and not (measure.key == REWARD and has_references)
    drawing = _Drawing(subject.methods, measure, subject.bootstrap)
    if is_across:
        yield from drawing.learning(shared, [usual[base] for base in shared])
    if is_across or len(shared) == 1:
        yield from drawing.profile([usual[base] for base in shared])
    if is_across:
        yield from drawing.robustness({base: conditions[base] for base in shared})
    for base in usual:
        yield from drawing.learning([base], [usual[base]])
        yield from drawing.robustness({base: conditions[base]})


def scores_of_methods(
    subject: Subject, measure: Measure
) -> Iterator[tuple[ScoreColumn, list[Figure | None]]]:
    """Yield the tasks and aggregates of `lanewise table`, with each method's figure."""
    key, is_normalised = _scoring(measure)
    try:
        made = make_method_table(subject.methods, key, False, subject.bootstrap, is_normalised)
    except InputError:  # no last checkpoint has this measure
        return
    measured = {task for run in subject.counted for task in run.totals if measure.of(run, task)}
    lacking = {each.group for each in made.columns if each.task and each.task not in measured}
    for column in made.columns:
        if column.task in measured or (column.task is None and column.group not in lacking):
            yield column, [Figure.of(own.mean, own) if own else None for own in column.cells]


def _scoring(measure: Measure) -> tuple[str, bool]:
    """Return the measure as the statistics know it, and whether it is normalised."""
    return (REWARD, True) if measure.key == NORMALISED else (measure.key, False)


@dataclass(frozen=True)
class _Drawing:
    """Draws the methods by one measure. A chart that would be empty is not yielded."""

    methods: Sequence[Method]
    measure: Measure
    bootstrap: bool

    def learning(self, bases: list[str], tasks: list[str]) -> Iterator[Curve]:
        def points_of(method: Method) -> list[Point | None]:
            known = [[self._course(row.get(t, []), t) for t in tasks] for row in method.rows]
            if not any(len(course) > 1 for row in known for course in row):
                return []  # trainings that merely end at different steps make no curve
            steps = sorted({step for row in known for course in row for step in course})
            steps = steps[:: -max(1, math.ceil(len(steps) / _MOST_STEPS))][::-1]
            scores = np.array([[_between(course, steps) for course in row] for row in known])
            return [
                self._point(step, f"{method.name}, step {step:,}", scores[..., place], tasks)
                for place, step in enumerate(steps)
            ]

        if series := self._series(points_of):
            axis = charts.round_axis(point.x for own in series for point in own.points)
            title = f"{self._subject(bases)} over training"
            yield charts.curve(title, "Training steps", axis, self.measure, series)

    def robustness(self, conditions: dict[str, list[Entry]]) -> Iterator[Curve]:
        """Yield a curve for each setting that all the tasks vary, with the others as at first."""
        for name in next(iter(conditions.values()))[0].condition:
            along = [_along(name, own) for own in conditions.values()]
            values = [value for value in along[0] if all(value in own for own in along)]
            if len(values) > 1:
                tasks = {value: [own[value] for own in along] for value in values}
                yield from self._against(name, list(conditions), tasks)

    def _against(self, name: str, bases: list[str], tasks: dict[str, list[str]]) -> Iterator[Curve]:
        axis, places = charts.axis_of_settings(
            list(map(json.loads, tasks)), list(map(label_of, tasks))
        )

        def points_of(method: Method) -> list[Point | None]:
            return [
                self._point(
                    x,
                    f"{method.name}, {name}={label_of(value)}",
                    scores_of(method.last, tasks[value], *_scoring(self.measure)),
                    tasks[value],
                    json.loads(value),
                )
                for x, value in sorted(zip(places, tasks, strict=True))
            ]

        if series := self._series(points_of):
            title = f"{self._subject(bases)} against {name}"
            yield charts.curve(title, name, axis, self.measure, series)

    def profile(self, tasks: list[str]) -> Iterator[Curve]:
        scores = {
            own.name: scores_of(own.last, tasks, *_scoring(self.measure)) for own in self.methods
        }
        scores = {name: own for name, own in scores.items() if runs_in(own).all()}
        seen = [value for own in scores.values() for value in own[np.isfinite(own)].tolist()]
        if len(seen) <= len(scores):
            return
        axis = charts.axis_of(self.measure, map(Figure, seen))
        thresholds = np.linspace(axis.low, axis.high, _THRESHOLDS).tolist()

        def points_of(method: Method) -> list[Point | None]:
            if (own := scores.get(method.name)) is None:
                return []
            shares = profile_of(own, thresholds, method.trained_apart(tasks), self.bootstrap)
            return [
                Point(x, figure, "", trainings=int(runs_in(own).min()))
                for x, share in zip(thresholds, shares, strict=True)
                if (figure := figure_of(share))
            ]

        title = f"Performance profile of {self.measure.noun}"
        share = Measure(SUCCESS, "Share of trainings")
        yield charts.curve(
            title, f"{self.measure.label} to exceed", axis, share, self._series(points_of)
        )

    def _subject(self, bases: list[str]) -> str:
        if len(bases) > 1:
            return f"IQM of {self.measure.noun} on {len(bases):,} tasks"
        return f"{self.measure.label} on {bases[0]}"

    def _series(self, points_of: Callable[[Method], list[Point | None]]) -> list[Series]:
        found = [
            Series(method.name, charts.colour(place), [each for each in points_of(method) if each])
            for place, method in enumerate(self.methods)
        ]
        return [each for each in found if len(each.points) > 1]

    def _course(self, runs: list[tuple[float, Side]], task: str) -> dict[int, float]:
        """Return a training's scores by their steps. Names such as `best` and `last` give none."""
        (measure, is_normalised), course = _scoring(self.measure), {}
        for step, side in runs:
            own = side.totals_by_task[task]
            score = score_of(own, own.sample(measure).values, is_normalised)
            if 0 <= step < math.inf and math.isfinite(score):
                course[int(step)] = score
        return course

    def _point(
        self, x: float, name: str, scores: Any, tasks: list[str], at: object = None
    ) -> Point | None:
        """Return one task's mean over trainings, or several tasks' interquartile mean."""
        if not (fewest := int(runs_in(scores).min())):
            return None
        average = interquartile_mean_of if len(tasks) > 1 else mean_of
        if not (figure := figure_of(average(scores, self.bootstrap))):
            return None
        if self.measure.is_rate:
            figure = figure.through(lambda value: min(max(value, 0), 1))
        to = link(task=tasks[0] if len(tasks) == 1 else "")
        return replace(point_at(x, name, self.measure, figure, to), at=at, trainings=fewest)


def _between(course: dict[int, float], steps: list[int]) -> Any:
    """Return a training's score at each step: on the line between its checkpoints, or NaN."""
    if not course:
        return np.full(len(steps), math.nan)
    return np.interp(steps, list(course), list(course.values()), math.nan, math.nan)


def _along(name: str, conditions: list[Entry]) -> dict[str, str]:
    """Return the tasks in which only this setting differs from the first, by its value as JSON."""
    first = conditions[0].condition
    return {
        json.dumps(own.condition[name]): own.name
        for own in conditions
        if name in own.condition and {**own.condition, name: None} == {**first, name: None}
    }
