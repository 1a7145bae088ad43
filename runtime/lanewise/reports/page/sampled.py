"""The charts of a score against each sampled setting."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise.reports.page import charts
from lanewise.reports.page.charts import Axis, Curve, Point, Series
from lanewise.reports.page.curves import colour_of
from lanewise.reports.page.measures import NORMALISED, Figure, Measure
from lanewise.reports.page.runs import RunReader, Subject, link
from lanewise.reports.sampled import stretch_text, value_text
from lanewise.settings.ranges import Choices, Range, Ranges
from lanewise.statistics.aggregates import mean_of
from lanewise.statistics.metrics import REWARD, Sample, normalised
from lanewise.statistics.sensitivity import Stretch, curves_of

Curves = dict[str, list[Stretch]]  # by setting


@dataclass(frozen=True)
class _Line:
    name: str
    colour: str
    curves: Curves
    link: str
    trainings: int | None = None


def of_sampled(subject: Subject, measure: Measure) -> Iterator[Curve]:
    """Yield a chart for each task's settings, with a line for each run or method."""
    for task in subject.tasks:
        runs = [run for run in subject.counted if task in run.totals and measure.of(run, task)]
        if not (runs and (sample := runs[0].totals[task].entry.sample)):
            continue
        curves = {
            run: curves_of(sample, _scores(run, task, measure))
            for run in runs
            if run.totals[task].entry.sample == sample
        }
        lines = [
            _Line(run.name, colour_of(subject, run), own, link(run=run.name, task=task))
            for run, own in curves.items()
        ]
        if subject.kind == "methods":
            lines = list(_of_methods(subject, curves, task, measure))
        figures = [_figure(s) for own in lines for each in own.curves.values() for s in each]
        scores = charts.axis_of(measure, figures)  # one for all, so that slopes can be compared
        if not any(figures):
            continue
        for name, axis in Ranges(sample).axes.items():
            series = [Series(e.name, e.colour, _points(e, measure, axis, name)) for e in lines]
            title = f"{measure.label} by {name}" + (f" on {task}" if subject.tasks[1:] else "")
            is_log = isinstance(axis, Range) and axis.is_log
            yield Curve(
                title,
                f"{name} (log scale)" if is_log else name,
                _axis(axis),
                scores,
                series,
                measure.label,
            )


def _figure(stretch: Stretch) -> Figure | None:
    return Figure.of(stretch.mean, stretch)


def _scores(run: RunReader, task: str, measure: Measure) -> Sample:
    totals = run.totals[task]
    if measure.key != NORMALISED:
        return totals.sample(measure.key)
    rewards = totals.sample(REWARD)
    return replace(rewards, values=normalised(rewards.values, totals.entry.reference))


def _of_methods(
    subject: Subject, curves: dict[RunReader, Curves], task: str, measure: Measure
) -> Iterator[_Line]:
    """Yield each method's mean over its trainings, each of which gives a stretch one score."""

    def mean(stretches: Sequence[Stretch]) -> Stretch:
        scores = np.array([[own.mean] for own in stretches if own.mean is not None])
        if not len(scores):
            return stretches[0]
        found = mean_of(scores, subject.bootstrap)
        ci95 = np.clip(found.ci95, 0, 1).tolist() if found.ci95 and measure.is_rate else found.ci95
        figures = sum(own.episodes for own in stretches), found.mean, ci95, found.all_equal
        return Stretch(stretches[0].low, stretches[0].high, *figures)

    for place, (method, runs) in enumerate(subject.sides):
        trainings, own = [curves[run] for run in runs if run in curves], {}
        for name in trainings[0] if trainings else ():
            finest = max(len(each[name]) for each in trainings)  # an unfinished run may have fewer
            alike = [each[name] for each in trainings if len(each[name]) == finest]
            own[name] = list(map(mean, zip(*alike, strict=True)))
        if own:
            yield _Line(method, charts.colour(place), own, link(task=task), len(trainings))


def _points(line: _Line, measure: Measure, axis: Range | Choices, name: str) -> list[Point]:
    points = []
    for place, stretch in enumerate(line.curves[name]):
        if figure := _figure(stretch):
            ends = stretch.low, stretch.high
            x = place if isinstance(axis, Choices) else sum(_x(axis, end) for end in ends) / 2
            title = (
                f"{stretch_text(*ends)}: {measure.text(figure.value)} in {stretch.episodes:,} "
                f"episodes ({figure.span(measure.text)})"
            )
            at = stretch_text(*ends) if isinstance(axis, Choices) else 10**x if axis.is_log else x
            points.append(Point(x, figure, title, line.link, at=at, trainings=line.trainings))
    return points


def _x(axis: Range, value: float) -> float:
    return math.log10(value) if axis.is_log else value


def _axis(axis: Range | Choices) -> Axis:
    if isinstance(axis, Choices):
        labels = [value_text(value)[:16] for value in axis.values]
        return charts.axis_of_settings(labels, labels)[0]
    values = [axis.low, axis.value(0.5), axis.high]
    if axis.is_whole and not axis.is_log and axis.high - axis.low < 8:
        values = list(range(int(axis.low), int(axis.high) + 1))
    ticks = [(_x(axis, value), f"{value:.4g}") for value in dict.fromkeys(values)]
    return Axis(ticks[0][0], ticks[-1][0], ticks)
