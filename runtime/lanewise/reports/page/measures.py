"""The things that a page can score by: success, reward, normalised score and each metric."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.reports import wording
from lanewise.reports.page.runs import RunReader
from lanewise.settings.gates import METRIC
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.summary import across_tasks, normalised

NORMALISED, STEPS = "normalised", f"{METRIC}steps"


@dataclass(frozen=True)
class Figure:
    """A value, with its 95% interval if it has one, or the reason why none can be trusted."""

    value: float
    interval: Sequence[float] | None = None
    why_no_interval: str = ""

    @classmethod
    def of(cls, value: float, found: Mapping[str, Any]) -> Figure:
        return cls(value, found["ci95"], "" if found["ci95"] else wording.why_no_interval(found))

    @property
    def extent(self) -> tuple[float, ...]:
        return self.value, *(self.interval or ())

    def through(self, change: Callable[[float], float]) -> Figure:
        value, *ends = map(change, self.extent)
        return Figure(value, sorted(ends) or None, self.why_no_interval)

    def span(self, show: Callable[[float], str]) -> str:
        if self.interval:
            return wording.span(list(self.interval), show)
        return f"no interval: {self.why_no_interval}" if self.why_no_interval else ""


@dataclass(frozen=True)
class Measure:
    """One thing to score by. `key` is as `compare --metric` takes it."""

    key: str
    label: str

    @property
    def is_rate(self) -> bool:
        return self.key == SUCCESS

    @property
    def is_metric(self) -> bool:
        return self.key not in (SUCCESS, REWARD, NORMALISED)

    @property
    def noun(self) -> str:
        return self.label if self.is_metric and self.key != STEPS else self.label.lower()

    def text(self, value: float) -> str:
        if self.is_rate:
            return f"{value:.1%}"
        return f"{value:#.3g}" if 0 < abs(value) < 1 else wording.number(value)

    def gap(self, value: float) -> str:
        """Return a difference with its sign. That of two rates is in percentage points."""
        return "+" * (value > 0) + (f"{value * 100:.1f}" if self.is_rate else self.text(value))

    def gap_with_unit(self, value: float) -> str:
        return self.gap(value) + " points" * self.is_rate

    def of(self, run: RunReader, task: str | None = None) -> Figure | None:
        """Return a task's figure, or else the run's, or None if it was not measured.

        Across tasks, each weighs the same, and all must have a figure.
        """
        if (self.key, task) not in run.figures:
            found = self._of_run(run) if task is None else self._of_task(run, task)
            run.figures[self.key, task] = found
        return run.figures[self.key, task]  # type: ignore[no-any-return]

    def _of_task(self, run: RunReader, task: str) -> Figure | None:
        if (own := run.summary["tasks"].get(task)) is None:
            return None
        if self.is_metric:
            return _figure(run.totals[task].sample(self.key).summary())
        if self.key != NORMALISED:
            return _figure(own[self.key])
        if not ((reference := own.get("reference")) and (reward := _figure(own[REWARD]))):
            return None
        return reward.through(lambda value: normalised(value, reference))

    def _of_run(self, run: RunReader) -> Figure | None:
        figures = [self.of(run, task) for task in run.totals]
        if len(figures) == 1 or None in figures:
            return figures[0] if len(figures) == 1 else None
        overall = run.summary["overall"]
        if self.is_metric:
            return _figure(across_tasks(run.totals, self.key))
        if self.key == REWARD and overall["normalised"]:
            return None  # rewards on different scales have no meaningful mean
        return _figure(overall[SUCCESS if self.is_rate else REWARD])


def _figure(found: dict[str, Any] | None) -> Figure | None:
    if not found or (value := found.get("rate", found.get("mean"))) is None:
        return None
    return Figure.of(value, found)


def measures_of(runs: Sequence[RunReader]) -> list[Measure]:
    """Return those that some task has. The first is one that every scored task has."""
    tasks = [
        (run, task) for run in runs for task, own in run.summary["tasks"].items() if own["scored"]
    ]
    keys = dict.fromkeys(key for run, task in tasks for key in run.totals[task].metric_keys)
    known = [
        Measure(SUCCESS, "Success"),
        Measure(NORMALISED, "Normalised score"),
        Measure(REWARD, "Reward"),
        *(Measure(METRIC + key, key) for key in keys if key != "steps"),
        Measure(STEPS, "Steps"),
    ]
    found = [m for m in known if m.key == REWARD or any(m.of(*task) for task in tasks)]
    first = next(
        (m for m in found if all(m.of(*task) for task in tasks)), Measure(REWARD, "Reward")
    )
    return [first, *(each for each in found if each != first)]
