"""The charts of a score against each sampled setting."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanewise.reports.page import charts
from lanewise.reports.page.charts import Axis, Curve, Point, Series
from lanewise.reports.page.curves import colour_of
from lanewise.reports.page.measures import Figure, Measure
from lanewise.reports.page.runs import RunReader, Subject, link
from lanewise.reports.sampled import stretch_text, value_text
from lanewise.settings.ranges import Choices, Range, Ranges
from lanewise.statistics.sensitivity import Stretch, curves_of


def of_sampled(subject: Subject, measure: Measure) -> Iterator[Curve]:
    """Yield a chart for each task's settings, with a line for each run that sampled it alike."""
    for task in subject.tasks:
        runs = [run for run in subject.counted if task in run.totals and measure.of(run, task)]
        if not (runs and (sample := runs[0].totals[task].entry.sample)):
            continue
        curves = {
            run: curves_of(sample, run.totals[task].sample(measure.key))
            for run in runs
            if run.totals[task].entry.sample == sample
        }
        figures = [_figure(s) for own in curves.values() for each in own.values() for s in each]
        scores = charts.axis_of(measure, figures)  # one for all, so that slopes can be compared
        if not any(figures):
            continue
        for name, axis in Ranges(sample).axes.items():
            series = [
                Series(
                    run.name, colour_of(subject, run), _points(run, task, measure, axis, own[name])
                )
                for run, own in curves.items()
            ]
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


def _points(
    run: RunReader, task: str, measure: Measure, axis: Range | Choices, curve: list[Stretch]
) -> list[Point]:
    points = []
    for place, stretch in enumerate(curve):
        if figure := _figure(stretch):
            ends = stretch.low, stretch.high
            x = place if isinstance(axis, Choices) else sum(_x(axis, end) for end in ends) / 2
            title = (
                f"{stretch_text(*ends)}: {measure.text(figure.value)} in {stretch.episodes:,} "
                f"episodes ({figure.span(measure.text)})"
            )
            at = stretch_text(*ends) if isinstance(axis, Choices) else 10**x if axis.is_log else x
            points.append(Point(x, figure, title, link(run=run.name, task=task), at=at))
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
