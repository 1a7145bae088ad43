"""The live part of the page: progress, the score as it settles, the lanes and a picture."""

from __future__ import annotations

import base64
from datetime import timedelta

import numpy as np

from lanewise.reports.page import charts
from lanewise.reports.page.measures import Measure, figure_of
from lanewise.reports.page.page import template
from lanewise.reports.page.runs import RunReader
from lanewise.reports.page.tables import Cell, Column, PageTable
from lanewise.reports.watch.state import State
from lanewise.statistics.intervals import mean_of_sample
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.totals import TaskTotals
from lanewise.store.live import LaneState, Live
from lanewise.text import number

_POINTS, _LEAST_EPISODES = 40, 5  # an interval of fewer is so wide that it flattens the rest
_DOING = {
    "": "on another machine",
    "LOADING": "loading",
    "WAITING": "waiting",
    "BUILDING": "building",
    "RESETTING": "resetting",
    "STEPPING": "stepping",
    "ACTING": "in the agent",
    "CLOSING": "closing",
    "FILMING": "filming",
}


def parts_of(
    state: State, run: RunReader | None, live: Live | None, curve: charts.Curve | None
) -> dict[str, str]:
    """Return the HTML of the elements that change most often, by their ids."""
    macros, picture = template("live.html").module, live and live.picture
    image = base64.b64encode(picture.png).decode() if picture else ""
    lanes = _lanes(live.lanes) if live and live.lanes else []
    return {
        "status": macros.status(state, run, _pace(run, live), live.warnings if live else []),
        "now": macros.now(state, curve, picture, image, lanes),
    }


def settling(run: RunReader) -> charts.Curve | None:
    """Return the current task's score over its first episodes, for more and more of them."""
    begun = [name for name, totals in run.totals.items() if totals.done]
    if not begun:
        return None
    going = [name for name in begun if not _is_whole(run.totals[name])]
    totals = run.totals[task := going[0] if going else begun[-1]]
    measure = Measure(SUCCESS, "Success") if totals.has_success else Measure(REWARD, "Mean reward")
    # Short episodes end first, so only those before the first gap in the plan are a fair sample.
    ended = np.sort(run.episodes[task].columns["episode"])
    sample = totals.sample(measure.key)
    sample = sample.take(sample.episodes < np.count_nonzero(ended == np.arange(len(ended))))
    if len(sample) <= _LEAST_EPISODES:
        return None
    first = max(_LEAST_EPISODES, len(sample) // _POINTS)
    points = []
    for count in np.unique(np.linspace(first, len(sample), _POINTS).round().astype(int)).tolist():
        if figure := figure_of(mean_of_sample(sample.take(slice(count)))):
            points.append(charts.Point(count, figure, ""))
    series = [charts.Series("", charts.colour(0), points)]
    axis = charts.round_axis([0, len(sample)])
    return charts.curve(f"{measure.label} on {task}", "Episodes", axis, measure, series)


def _is_whole(totals: TaskTotals) -> bool:
    return totals.done + totals.errors >= totals.wanted


def _pace(run: RunReader | None, live: Live | None) -> str:
    if not (run and live and (rate := live.per_second) > 1e-6):
        return ""
    pace = f"{rate:,.1f} a second" if rate >= 1 else f"{1 / rate:,.1f} s each"
    return f"{pace}, {timedelta(seconds=round(min((run.wanted - run.ended) / rate, 1e9)))} left"


def _lanes(lanes: list[LaneState]) -> PageTable:
    doing = [_DOING.get(each.phase.removesuffix("_TOGETHER"), each.phase) for each in lanes]
    longest = [each.longest for each in lanes]
    return [
        Column("Lane", [Cell(str(each.number)) for each in lanes], is_text=True),
        Column("Task", [Cell(each.task) for each in lanes], essential=False, is_text=True),
        Column("Doing", list(map(Cell, doing)), is_text=True),
        Column("Episodes held", [Cell(f"{each.granted:,}") for each in lanes], essential=False),
        Column("Longest episode", [Cell(str(e.episode) if e else "") for e in longest]),
        Column("Its step", [Cell(f"{e.step:,}" if e else "") for e in longest]),
        Column("Its reward", [Cell(number(e.reward) if e else "") for e in longest]),
    ]
