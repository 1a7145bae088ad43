"""The charts of a sweep over training, and of conditions."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanewise.reports.page import charts
from lanewise.reports.page.charts import Curve, HeatMap, Point, Series
from lanewise.reports.page.measures import Figure, Measure
from lanewise.reports.page.runs import RunReader, Subject, link

MOST_CHARTS = 24
_MOST_CELLS = 2_500

# For each run, its tasks by the values of the last one or two settings, as JSON.
_Grid = dict[RunReader, dict[tuple[str, ...], str]]


def over_training(subject: Subject, measure: Measure, best: RunReader) -> Curve | None:
    """Return a sweep's scores by their pattern's `{step}`, or else by the number in their names."""
    origins = {run.name: run.run.tasks[0].origin for run in subject.runs}
    named = {name: own.step for name, own in origins.items() if own and own.step is not None}
    steps, label = (named, "Training steps") if named else steps_in(list(origins)) or ({}, "")
    points = [
        point_at(steps[run.name], run.name, measure, figure, link(run=run.name), run is best)
        for run in subject.runs
        if run.name in steps and (figure := measure.of(run))
    ]
    if len(points) < 2:
        return None
    axis, series = charts.round_axis(p.x for p in points), Series("", charts.colour(0), points)
    return charts.curve(f"{measure.label} over training", label, axis, measure, [series])


def steps_in(names: Sequence[str]) -> tuple[dict[str, int], str] | None:
    """Return the one number in which most of these names differ, and what to call it on an axis."""
    parts = {name: re.split(r"(\d{1,18})", name) for name in names}
    ((words, _),) = Counter(tuple(own[::2]) for own in parts.values()).most_common(1)
    alike = {name: own[1::2] for name, own in parts.items() if tuple(own[::2]) == words}
    varied = [n for n, own in enumerate(zip(*alike.values(), strict=True)) if len(set(own)) > 1]
    if len(varied) != 1 or len(alike) < 3:
        return None
    (place,) = varied
    if re.search(r"(seed|run|trial)[\W_]*$", words[place], re.IGNORECASE):
        return None
    counts_steps = re.search("step|pretrained_model", "".join(words))
    label = "Training steps" if counts_steps else "The number in the checkpoint's name"
    return {name: int(numbers[place]) for name, numbers in alike.items()}, label


def of_conditions(subject: Subject, measure: Measure) -> Iterator[Curve | HeatMap]:
    """Yield a curve for one varied setting, and for two a heat map of each run.

    With more, there is a heat map of the last two for each combination of the others.
    """
    grids: dict[tuple[str, tuple[str, ...]], _Grid] = defaultdict(lambda: defaultdict(dict))
    for run in subject.runs:
        for entry in run.run.tasks:
            if condition := entry.condition:
                values = {name: json.dumps(value) for name, value in condition.items()}
                fixed = [f"{name}={label_of(values.pop(name))}" for name in list(values)[:-2]]
                title = ", ".join([entry.base_task or entry.name, *fixed])
                grids[title, tuple(values)][run][tuple(values.values())] = entry.name
    for (title, names), grid in grids.items():
        if len(names) == 1:
            yield _curve(subject, title, names[0], grid, measure)
        elif all(len(tasks) <= _MOST_CELLS for tasks in grid.values()):
            yield from _heat_maps(title, names, grid, measure, len(subject.runs) > 1)


def _curve(subject: Subject, title: str, name: str, grid: _Grid, measure: Measure) -> Curve:
    values = _values(grid, 0)
    axis, places = charts.axis_of_settings(
        list(map(json.loads, values)), list(map(label_of, values))
    )
    series = []
    for run, tasks in grid.items():
        found = [
            _of_task(x, run, tasks.get((value,)), measure, json.loads(value))
            for x, value in sorted(zip(places, values, strict=True))
        ]
        series.append(Series(run.name, colour_of(subject, run), [each for each in found if each]))
    return charts.curve(f"{measure.label} on {title}", name, axis, measure, series)


def _heat_maps(
    title: str, names: Sequence[str], grid: _Grid, measure: Measure, names_runs: bool
) -> Iterator[HeatMap]:
    rows, columns = _values(grid, 0), _values(grid, 1)
    figures = [measure.of(run, t) for run in grid for t in grid[run].values()]
    scale = charts.axis_of(measure, (Figure(each.value) for each in figures if each))
    for run, tasks in grid.items():
        cells = [
            (label_of(row), [_of_task(0, run, tasks.get((row, each)), measure) for each in columns])
            for row in rows
        ]
        heading = f"{measure.label} on {title}"
        if names_runs:
            heading += f", for {run.name}"
        yield HeatMap(heading, names[0], names[1], list(map(label_of, columns)), cells, scale)


def colour_of(subject: Subject, run: RunReader) -> str:
    """Return the run's colour, which the runs of one method share."""
    if subject.kind == "methods":
        return charts.colour(next(n for n, (_, own) in enumerate(subject.sides) if run in own))
    return charts.colour(subject.played.index(run))


def _values(grid: _Grid, place: int) -> list[str]:
    """Return a setting's values. Numbers are sorted, and follow the others, such as `null`."""

    def order(value: str) -> tuple[bool, float]:
        return (True, own) if type(own := json.loads(value)) in (int, float) else (False, 0)

    return sorted(dict.fromkeys(key[place] for own in grid.values() for key in own), key=order)


def label_of(value: str) -> str:
    """Return what to call a setting's value, which is given as JSON."""
    loaded: Any = json.loads(value)
    return loaded if isinstance(loaded, str) else value


def _of_task(
    x: float, run: RunReader, task: str | None, measure: Measure, at: object = None
) -> Point | None:
    if task is None or not (figure := measure.of(run, task)):
        return None
    return replace(point_at(x, task, measure, figure, link(run=run.name, task=task)), at=at)


def point_at(
    x: float, name: str, measure: Measure, figure: Figure, to: str, is_marked: bool = False
) -> Point:
    ends = f" ({figure.span(measure.text)})" if figure.interval or figure.why_no_interval else ""
    return Point(x, figure, f"{name}: {measure.text(figure.value)}{ends}", to, is_marked)
