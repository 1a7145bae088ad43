"""The shapes of a task's chart: for each run a histogram of rewards, with the mean's interval."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.results.reading import Result
from lanewise.results.totals import TaskTotals
from lanewise.results.wording import number

WIDTH, _BAR_HEIGHT, _BINS = 640, 56, 40


def distribution(
    task: str, runs: Sequence[Result], totals_by_task: Sequence[dict[str, TaskTotals]]
) -> dict[str, Any] | None:
    """The runs share one axis. Heights are shares of a run's scored episodes."""
    scored = {
        place: own[task].scores().rewards for place, own in enumerate(totals_by_task) if task in own
    }
    rewards = {place: own for place, own in scored.items() if len(own)}
    if not rewards:
        return None
    low, high = float(min(map(min, rewards.values()))), float(max(map(max, rewards.values())))
    margin = (high - low) / (2 * _BINS) or max(abs(low) / 10, 1)
    low, high = low - margin, high + margin
    if not np.isfinite(high - low):
        return None
    edges = np.linspace(low, high, _BINS + 1)
    counts = {place: np.histogram(own, edges)[0] for place, own in rewards.items()}
    tallest = max(each.max() / each.sum() for each in counts.values())

    def x(value: float) -> float:
        return round(min(max((value - low) / (high - low), 0), 1) * WIDTH, 1)

    rows = []
    for place, binned in counts.items():
        reward = runs[place].summary["tasks"][task]["total_reward"]
        bars = [
            {
                "x": x(edges[index]),
                "height": max(round(count / binned.sum() / tallest * _BAR_HEIGHT, 1), 1),
                "title": f"{count:,} from {number(edges[index])} to {number(edges[index + 1])}",
            }
            for index, count in enumerate(binned)
            if count
        ]
        mean = reward["mean"] or 0.0
        rows.append(
            {
                "run": place,
                "bars": bars,
                "mean": x(mean),
                "interval": list(map(x, reward["ci95"] or [mean] * 2)),
            }
        )
    ticks = [number(value) for value in np.linspace(low, high, 5)]
    return {"task": task, "rows": rows, "ticks": ticks, "bar_width": WIDTH / _BINS - 1}
