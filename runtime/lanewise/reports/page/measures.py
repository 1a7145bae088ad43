"""The things that a page can score by: success, reward, normalised score and each metric."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.reports import wording
from lanewise.reports.page.runs import RunReader
from lanewise.settings.gates import METRIC
from lanewise.statistics.intervals import mean_of_sample
from lanewise.statistics.metrics import REWARD, SUCCESS, normalised
from lanewise.statistics.summary import across_tasks
from lanewise.store.summary import Mean, MeanWithSpread
from lanewise.text import number, span

NORMALISED, STEPS = "normalised", f"{METRIC}steps"


@dataclass(frozen=True)
class Figure:
    """A value, with its 95% interval if it has one, or the reason why none can be trusted."""

    value: float
    interval: Sequence[float] | None = None
    why_no_interval: str = ""

    @classmethod
    def of(cls, value: float | None, found: wording.Estimate) -> Figure | None:
        why = "" if found.ci95 else wording.why_no_interval(found)
        return None if value is None else cls(value, found.ci95, why)

    @property
    def extent(self) -> tuple[float, ...]:
        return self.value, *(self.interval or ())

    def through(self, change: Callable[[float], float]) -> Figure:
        value, *ends = map(change, self.extent)
        return Figure(value, sorted(ends) or None, self.why_no_interval)

    def span(self, show: Callable[[float], str]) -> str:
        if self.interval:
            return span(self.interval, show)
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
        return f"{value:#.3g}" if 0 < abs(value) < 1 else number(value)

    def gap(self, value: float) -> str:
        """Return a difference with its sign. That of two rates is in percentage points."""
        text = f"{value * 100:.1f}" if self.is_rate else self.text(value)
        return f"+{text}" if value > 0 else text

    def gap_with_unit(self, value: float) -> str:
        return f"{self.gap(value)} points" if self.is_rate else self.gap(value)

    def of(self, run: RunReader, task: str | None = None) -> Figure | None:
        """Return a task's figure, or else the run's, or None if it was not measured.

        Across tasks, each weighs the same, and all must have a figure.
        """
        if (self.key, task) not in run.figures:
            found = self._of_run(run) if task is None else self._of_task(run, task)
            run.figures[self.key, task] = found
        return run.figures[self.key, task]  # type: ignore[no-any-return]

    def _of_task(self, run: RunReader, task: str) -> Figure | None:
        if (own := run.summary.tasks.get(task)) is None:
            return None
        if self.is_metric:
            return figure_of(mean_of_sample(run.totals[task].sample(self.key)))
        if self.is_rate:
            return figure_of(own.success_mean)
        reward = figure_of(own.total_reward)
        if self.key == REWARD:
            return reward
        if not (reward and (reference := own.reference)):
            return None
        return reward.through(lambda value: normalised(value, reference))

    def _of_run(self, run: RunReader) -> Figure | None:
        figures = [self.of(run, task) for task in run.totals]
        if (overall := run.summary.overall) is None:
            return figures[0]  # its only task's
        if None in figures:
            return None
        if self.is_metric:
            return figure_of(across_tasks(run.totals, self.key))
        if self.key == REWARD and overall.normalised:
            return None  # rewards on different scales have no meaningful mean
        return figure_of(overall.success if self.is_rate else overall.total_reward)


def figure_of(found: Mean | MeanWithSpread | None) -> Figure | None:
    return Figure.of(found.mean, found) if found else None


def measures_of(runs: Sequence[RunReader]) -> list[Measure]:
    """Return those that some task has. The first is one that every scored task has."""
    tasks = [(run, task) for run in runs for task, own in run.summary.tasks.items() if own.scored]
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
