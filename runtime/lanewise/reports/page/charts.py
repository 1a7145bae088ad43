"""The geometry of the page's charts. Positions are percentages, so a chart fits any width.

Charts are plain HTML and SVG, so that they show where scripts are blocked, as in a mail preview.
"""

from __future__ import annotations

import colorsys
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lanewise.reports.page.measures import Figure, Measure

_COLOURS = ("#3b78d8", "#e07b1a", "#1a9e8f", "#c255a1", "#7d63d9", "#8a8f2a")
_LARGEST = 1e300  # beyond it, the length of an axis would overflow
_MOST_DOTS = 40


def colour(place: int) -> str:
    """Return a colour that no other place has."""
    if place < len(_COLOURS):
        return _COLOURS[place]
    parts = colorsys.hls_to_rgb(place * 137.508 / 360 % 1, 0.5, 0.55)
    return "#" + bytes(round(255 * each) for each in parts).hex()


@dataclass(frozen=True)
class Axis:
    """A scale from `low` to `high`, with the values and labels of its ticks."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def at(self, value: float) -> float:
        return round(min(max((value - self.low) / (self.high - self.low), 0), 1) * 100, 2)


def round_axis(values: Iterable[float], scale: int = 1) -> Axis:
    """Return an axis that covers the values, with ticks at 1, 2 or 5 times a power of ten."""
    shown = [min(max(each * scale, -_LARGEST), _LARGEST) for each in values] or [0.0]
    low, high = min(shown), max(shown)
    if high - low <= max(1e-9 * abs(high), 1e-300):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(power * each for each in (1, 2, 5, 10) if power * each * 4.001 >= high - low)
    numbers = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [(n * step / scale, short(n * step, step)) for n in numbers]
    return Axis(ticks[0][0], ticks[-1][0], ticks)


def short(value: float, step: float) -> str:
    """Return a tick's label, such as 0.25, 1,500 or 20k."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value and size <= step * (10 if suffix == "M" else 1) < 1e12:
            return f"{value / size:,.10g}{suffix}"
    return f"{value:,.10g}"


def axis_of(measure: Measure, figures: Iterable[Figure | None], of_gaps: bool = False) -> Axis:
    values = [value for figure in figures if figure for value in figure.extent]
    if of_gaps:
        return round_axis([0, *values], scale=100 if measure.is_rate else 1)
    if measure.is_rate:
        return Axis(0, 1, [(n / 4, f"{n * 25}%") for n in range(5)])
    return round_axis(values)


@dataclass(frozen=True)
class Point:
    x: float
    figure: Figure
    title: str
    link: str = ""
    is_marked: bool = False
    at: object = None  # the value that `x` stands for, if it is only a position
    trainings: int | None = None  # that a method's figure is over

    @property
    def ends(self) -> Sequence[float]:
        """Those of its interval. Where there is none, a band narrows to the line."""
        return self.figure.interval or (self.figure.value, self.figure.value)


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: Sequence[Point]

    @property
    def has_dots(self) -> bool:
        return len(self.points) <= _MOST_DOTS


@dataclass(frozen=True)
class Curve:
    """Lines, each in the band of its 95% intervals."""

    title: str
    x_label: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    y_label: str = ""

    def line(self, series: Series) -> str:
        return self._corners((p.x, p.figure.value) for p in series.points)

    def band(self, series: Series) -> str:
        ends = [(p.x, p.ends) for p in series.points]
        return self._corners([*((x, e[0]) for x, e in ends), *((x, e[1]) for x, e in ends[::-1])])

    def _corners(self, corners: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.at(x)},{100 - self.y.at(y):.2f}" for x, y in corners)


def curve(title: str, x_label: str, x: Axis, measure: Measure, series: Sequence[Series]) -> Curve:
    figures = (point.figure for each in series for point in each.points)
    return Curve(title, x_label, x, axis_of(measure, figures), series, measure.label)


def axis_of_settings(values: Sequence[object], labels: Sequence[str]) -> tuple[Axis, list[float]]:
    """Return an axis for a setting's values, and the position of each.

    Numbers lie to scale, unless a few of them would crowd, as 0.001, 0.01, 0.1 and 1 do.
    """
    numbers = [v for v in values if isinstance(v, (int, float)) and abs(v) < _LARGEST]
    if len(set(numbers)) == len(values) > 1:
        ordered = sorted(numbers)
        if len(values) > 8:
            return round_axis(numbers), numbers
        if min(b - a for a, b in pairwise(ordered)) >= (ordered[-1] - ordered[0]) / 11:
            return Axis(ordered[0], ordered[-1], list(zip(numbers, labels, strict=True))), numbers
        places = [float(ordered.index(each)) for each in numbers]
    else:
        places = list(map(float, range(len(values))))
    ticks = sorted(zip(places, labels, strict=True))[:: -(-len(values) // 8)]
    return Axis(-0.25, len(values) - 0.75, ticks), places


@dataclass(frozen=True)
class HeatMap:
    """A figure for each pair of two settings' values. A cell that has none is None."""

    title: str
    row_label: str
    column_label: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Point | None]]]
    scale: Axis
