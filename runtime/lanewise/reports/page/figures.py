"""Save the page's charts for a paper: each as SVG and PDF, and its data as CSV."""

from __future__ import annotations

import base64
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any

from lanewise.reports import formats
from lanewise.reports.page.charts import Curve, HeatMap, Point
from lanewise.store.own_files import FIGURE_MARK
from lanewise.text import number, printable
from lanewise_lanes.errors import InputError

Show = Callable[[float], str]  # writes the figure in a heat map's cell

_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv"}
_INCHES = (3.4, 2.6)  # one column of a paper
_DASHES = ("-", "--", "-.", ":")  # so that lines still differ when printed in grey
_MOST_LABELLED = 150  # cells of a heat map
_MOST_ROWS_NAMED = 50
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "figure.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a dollar sign in a name is no formula
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "lanewise",
}


class Figures:
    """Makes the files of each chart that the page's template draws. Without `draws`, only CSV."""

    def __init__(self, draws: bool) -> None:
        self.draws = draws
        self.files: dict[str, bytes] = {}

    def add(self, chart: Curve | HeatMap, show: Show | None) -> list[tuple[str, str]]:
        """Return each file's name, and an address that holds its content."""
        title = "-".join(re.findall(r"[a-z0-9]+", chart.title.lower()))[:100] or "figure"
        stems = chain([title], (f"{title}-{number}" for number in count(2)))
        stem = next(each for each in stems if f"{each}.csv" not in self.files)
        contents = {**(_drawn(chart, show or number) if self.draws else {}), "csv": _csv(chart)}
        self.files |= {f"{stem}.{kind}": own for kind, own in contents.items()}
        return [
            (f"{stem}.{kind}", f"data:{_TYPES[kind]};base64,{base64.b64encode(own).decode()}")
            for kind, own in contents.items()
        ]


def _csv(chart: Curve | HeatMap) -> bytes:
    rows = []
    for series, x, point in _points(chart):
        low, high = point.figure.interval or (None, None)
        row = {"figure": chart.title, "series": series, "x": x, "y": point.figure.value}
        rows.append({**row, "low": low, "high": high, "trainings": point.trainings})
    names = ["figure", "series", "x", "y", "low", "high", "trainings"]
    formats.write_rows(names, rows, text := io.StringIO())
    return text.getvalue().encode(errors="backslashreplace")


def _points(chart: Curve | HeatMap) -> Iterator[tuple[str, Any, Point]]:
    """Yield each point with its series and its place. A heat map's series are its rows."""
    if isinstance(chart, Curve):
        for series in chart.series:
            yield from ((series.name, p.x if p.at is None else p.at, p) for p in series.points)
        return
    for label, points in chart.rows:
        for column, point in zip(chart.columns, points, strict=True):
            if point:
                yield f"{chart.row_label}={label}", f"{chart.column_label}={column}", point


def _drawn(chart: Curve | HeatMap, show: Show) -> dict[str, bytes]:
    try:
        from matplotlib import style
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        raise InputError("--figures needs Matplotlib: pip install matplotlib") from None
    with style.context(["default", _STYLE]):
        figure = Figure(_INCHES, layout="constrained")
        figure.suptitle(_wrapped(chart.title))  # the axes may be too narrow for it
        axes = figure.add_subplot()
        if isinstance(chart, Curve):
            _draw_curve(axes, chart)
        else:
            _draw_heat_map(axes, chart, show)
        files = {}
        for kind, date in (("svg", "Date"), ("pdf", "CreationDate")):
            marks = {"Creator": FIGURE_MARK, date: None}  # with no date, equal data give one file
            figure.savefig(file := io.BytesIO(), format=kind, metadata=marks)
            figure.set_layout_engine("none")  # it has been laid out, which is most of the work
            files[kind] = file.getvalue()
    return files


def _draw_curve(axes: Any, chart: Curve) -> None:
    lines = []
    for place, series in enumerate(chart.series):
        xs, ys = [p.x for p in series.points], [p.figure.value for p in series.points]
        ends = [[p.ends[side] for p in series.points] for side in (0, 1)]
        axes.fill_between(xs, *ends, color=series.colour, alpha=0.18, linewidth=0)
        look = {"linestyle": _DASHES[place % len(_DASHES)], "marker": "o" if len(xs) < 13 else ""}
        lines += axes.plot(xs, ys, color=series.colour, markersize=3, clip_on=False, **look)
    for own, axis, label in (
        (axes.xaxis, chart.x, chart.x_label),
        (axes.yaxis, chart.y, chart.y_label),
    ):
        own.set_ticks([at for at, _ in axis.ticks], [_short(text, 20) for _, text in axis.ticks])
        own.set_label_text(_wrapped(label))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    axes.grid(axis="y", color="#e2e5ea", linewidth=0.6)
    axes.set_axisbelow(True)
    if any(names := [_short(series.name, 40) for series in chart.series]):
        columns = max(1, 44 // (max(map(len, names)) + 8))
        axes.figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
        axes.figure.set_figheight(_INCHES[1] + 0.17 * math.ceil(len(names) / columns))


def _draw_heat_map(axes: Any, chart: HeatMap, show: Show) -> None:
    values = [[p.figure.value if p else math.nan for p in points] for _, points in chart.rows]
    scale = chart.scale
    mesh = axes.pcolormesh(values, cmap="Blues", vmin=scale.low, vmax=scale.high)
    bar = axes.figure.colorbar(mesh)
    bar.set_ticks([at for at, _ in scale.ticks], labels=[text for _, text in scale.ticks])
    rows = [_short(label, 60) for label, _ in chart.rows]
    for own, labels, most, name in (
        (axes.xaxis, [_short(each, 20) for each in chart.columns], 8, chart.column_label),
        (axes.yaxis, rows, _MOST_ROWS_NAMED, chart.row_label),
    ):
        shown = range(0, len(labels), math.ceil(len(labels) / most))
        own.set_ticks([n + 0.5 for n in shown], [labels[n] for n in shown])
        own.set_label_text(_wrapped(name))
    # Many or long names get room of their own, so that the cells keep theirs.
    more = 0.07 * max(max(map(len, rows)) - 8, 0), 0.14 * max(len(shown) - 12, 0)
    axes.figure.set_size_inches(_INCHES[0] + more[0], _INCHES[1] + more[1])
    axes.invert_yaxis()
    if len(values) * len(chart.columns) <= _MOST_LABELLED:
        size = min(7, 30 / len(chart.columns))
        for row, own_values in enumerate(values):
            for column, value in enumerate(own_values):
                if not math.isnan(value):
                    colour = "white" if scale.at(value) > 62 else "black"
                    look = {"ha": "center", "va": "center", "size": size, "color": colour}
                    axes.text(column + 0.5, row + 0.5, show(value), **look)


def _short(text: str, most: int) -> str:
    """Leave out the middle of a long text, since names often differ only at their ends."""
    text, half = printable(text, None), most // 2
    return text if len(text) <= most else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text, 150), 48)
