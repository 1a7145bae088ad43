"""The comparisons that a page shows, which are those of `lanewise compare`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lanewise.reports.page.measures import NORMALISED, Figure, Measure
from lanewise.reports.page.runs import RunReader, Subject
from lanewise.statistics.compared import Compared, Contrast, TaskCompared
from lanewise.statistics.comparison import compare_sides
from lanewise.statistics.differences import difference
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.ranking import ranking
from lanewise.statistics.summary import gap_between
from lanewise.store.summary import Gap
from lanewise_lanes.errors import InputError

Named = tuple[str, list[RunReader]]


@dataclass(frozen=True)
class Contest:
    """B against A. If they cannot be compared, nothing is `found`, and `refusal` says why."""

    a: Named
    b: Named
    found: Compared | None = None
    refusal: str = ""

    @property
    def verdict(self) -> str:
        return self.found.verdict if self.found else "not compared"

    @property
    def tasks(self) -> dict[str, TaskCompared]:
        """Each task's tests. Methods are not compared by task, and have none."""
        return self.found.tasks if self.found else {}

    def gap(self, task: str, measure: Measure) -> Figure | None:
        """Return B's score less A's, on the seeds that both have."""
        if (tests := self.tasks.get(task)) is None:
            return None
        a, b = (runs[0].totals[task] for _, runs in (self.a, self.b))
        if measure.is_metric:
            test = difference(a.sample(measure.key), b.sample(measure.key), tests.paired)
        else:
            test = tests.success if measure.is_rate else tests.total_reward
        return _gap(test, measure, [a.entry.reference, b.entry.reference])


def gap_from_first(run: RunReader, task: str, measure: Measure) -> Figure | None:
    """Return a condition's score less that of its task's first condition."""
    summary = run.summary.tasks[task]
    if summary.from_first is None:
        return None
    first, own = run.totals[summary.from_first.task], run.totals[task]
    if measure.is_metric:  # the summary lacks those that the page adds, such as steps
        gap = gap_between(first, own, measure.key)
    else:
        gap = summary.gap_in(SUCCESS if measure.is_rate else REWARD)
    return _gap(gap, measure, [first.entry.reference, own.entry.reference])


def _gap(test: Contrast | Gap | None, measure: Measure, references: list[Any]) -> Figure | None:
    if not (test and (gap := Figure.of(test.difference, test))):
        return None
    ours, theirs = references
    if measure.key != NORMALISED:
        return gap
    return (
        gap.through(lambda value: value / (ours[1] - ours[0])) if ours and ours == theirs else None
    )


def ranked(subject: Subject) -> list[RunReader]:
    """Return a sweep's runs, best first. Those that lack some of its tasks come last."""
    tasks = set(subject.tasks)
    whole = {run.name: run for run in subject.runs if run.totals.keys() == tasks}
    order = ranking({name: run.totals for name, run in whole.items()}) if whole else []
    runs = [*(whole[name] for name in order), *(r for r in subject.runs if r.name not in whole)]
    picked = {
        name: place for place, name in enumerate(subject.best.ranking if subject.best else ())
    }
    runs.sort(key=lambda run: picked.get(run.folder.name, len(picked)))
    return runs


def contests_of(subject: Subject, order: list[RunReader]) -> list[Contest]:
    """Compare each with the first or, in a sweep, the best with the next best."""
    if subject.kind == "methods":
        sides = subject.sides
    else:
        sides = [(run.name, [run]) for run in (order[1::-1] if subject.kind == "sweep" else order)]
    return [_contest(sides[0], other, len(sides) - 1, subject.bootstrap) for other in sides[1:]]


def _contest(a: Named, b: Named, among: int, bootstrap: bool) -> Contest:
    try:
        methods = [[run.side for run in runs] for _, runs in (a, b)]
        return Contest(a, b, compare_sides([a[0], b[0]], methods, bootstrap=bootstrap, among=among))
    except InputError as error:
        return Contest(a, b, refusal=str(error))
