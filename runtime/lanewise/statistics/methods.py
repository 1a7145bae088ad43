"""Compare two methods, each by several training seeds. A run's score on a task is one number.

A run that trained well tends to be good on every task, so only whole runs are independent samples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from lanewise.statistics.aggregates import (
    by_training,
    improvement_of,
    mean_of,
    middle_mean,
    redrawn_middle_means,
    resampled,
    runs_in,
)
from lanewise.statistics.compared import (
    Compared,
    InterquartileMean,
    MethodMeans,
    MethodsCompared,
    MethodsOnTask,
)
from lanewise.statistics.distributions import t_quantile, t_test_p
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS, direction_of, normalised
from lanewise.statistics.summary import has_references
from lanewise.statistics.totals import TaskTotals
from lanewise.statistics.trainings import Method, Row
from lanewise.store.record import json_safe
from lanewise.store.summary import Mean
from lanewise_lanes.errors import InputError

FEWEST_RUNS = 3
UNWEIGHED = "Tasks with large rewards weigh more; to weigh them alike, give each a --reference."
_MOST_SPLITS = 4_000  # of the runs into two methods; beyond that, as many are drawn
_ROUNDING = 1e-9  # of the largest score
_TIE = 1e-6  # two splits whose statistics are this near each other count as equal


def by_run(
    methods: Sequence[Method],
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
    bootstrap: bool,
    among: int,
) -> Compared:
    """Test the runs' means over tasks. `tasks` says whether each one's success can be compared."""
    metric = metric or (SUCCESS if all(tasks.values()) else REWARD)
    if metric == SUCCESS and not all(tasks.values()):
        raise InputError("not every task reports success; use --metric total_reward")
    is_normalised = metric == REWARD and has_references(
        side.totals_by_task[task]
        for own in methods
        for task in tasks
        for side in own.sides_of(task)
    )
    if metric == REWARD and not is_normalised and len(tasks) > 1:
        notes.append(UNWEIGHED)
    names, scoring = [own.name for own in methods], (list(tasks), metric, is_normalised)
    scores = [scores_of(own.last, *scoring) for own in methods]
    runs = [int(runs_in(own).min()) for own in scores]
    gap, is_shown = _difference(scores[0], scores[1], among)
    (a, b), leader = names, int(((gap.mean or 0.0) < 0) == lower_is_better)
    verdict, errors_could_explain = "not shown", False
    not_shown = f"A difference between {a} and {b} is not shown"
    if min(runs) < FEWEST_RUNS:
        sentence = (
            f"{not_shown}; more training seeds would tell, and each needs at least {FEWEST_RUNS}."
        )
    elif not is_shown:
        sentence = f"{not_shown}; more training seeds would tell."
    elif not is_shown_despite_errors(
        methods[leader], methods[1 - leader], *scoring, lower_is_better, among
    ):
        errors_could_explain = True
        sentence = (
            f"{not_shown}: {names[leader]} scores {'lower' if lower_is_better else 'higher'}, "
            "but its errors could account for the gap."
        )
    else:
        verdict = "better" if leader else "worse"
        of = direction_of(metric, lower_is_better, after=" of ")
        sentence = f"{b} is {verdict} than {a}, by the mean{of} over runs and tasks."
    iqm_a, iqm_b, iqm_gap = interquartile_means(scores[0], scores[1], bootstrap)

    def side_by_side(of_a: Any, of_b: Any, apart: float = 1) -> MethodsOnTask:
        low, high = (of_b, of_a) if lower_is_better else (of_a, of_b)
        chance = improvement_of(low, high, apart, bootstrap)
        return MethodsOnTask(
            runs=[int(runs_in(own).min()) for own in (of_a, of_b)],
            a=mean_of(of_a, bootstrap),
            b=mean_of(of_b, bootstrap),
            difference=_difference(of_a, of_b)[0],
            probability_of_improvement=chance.mean or 0.0,
            improvement_ci95=chance.ci95,
        )

    whole = side_by_side(scores[0], scores[1], min(m.trained_apart(list(tasks)) for m in methods))
    figures = MethodsCompared(
        metric=metric,
        lower_is_better=lower_is_better,
        normalised=is_normalised,
        tasks=list(tasks),
        runs=runs,
        counted=[[side.name for side in method.counted] for method in methods],
        means=MethodMeans(a=whole.a, b=whole.b, difference=gap),
        a=iqm_a,
        b=iqm_b,
        difference=iqm_gap,
        errors_could_explain=errors_could_explain,
        probability_of_improvement=whole.probability_of_improvement,
        improvement_ci95=whole.improvement_ci95,
        by_task={
            task: side_by_side(*(scores_of(own.last, [task], metric) for own in methods))
            for task in tasks
        },
        bootstrap=bootstrap,
    )
    return Compared(
        a=a,
        b=b,
        verdict=verdict,
        methods=figures,
        differences=[],
        unmeasured={},
        notes=notes,
        sentence=sentence,
    )


def score_of(totals: TaskTotals, values: Any, is_normalised: bool) -> float:
    """Return the mean of a task's values, or NaN if it has none."""
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float(values.mean()) if len(values) else math.nan
    return float(normalised(mean, totals.entry.reference if is_normalised else None))


def scores_of(
    rows: Sequence[Row],
    tasks: Sequence[str],
    measure: str,
    is_normalised: bool = False,
    rivals: Sequence[Row] = (),
    lower_is_better: bool = False,
) -> Any:
    """Return the runs' scores. With `rivals`, an error has the worst value that anyone has."""
    scores = np.full((len(rows), len(tasks)), math.nan)
    for column, task in enumerate(tasks):
        everyone = [row[task].totals_by_task[task] for row in (*rows, *rivals) if task in row]
        for place, row in enumerate(rows):
            if task in row:
                own = row[task].totals_by_task[task]
                if rivals:
                    sample = own.cautious_sample(measure, everyone, lower_is_better)
                else:
                    sample = own.sample(measure)
                scores[place, column] = score_of(own, sample.values, is_normalised)
    return scores


def is_shown_despite_errors(
    leader: Method,
    other: Method,
    tasks: Sequence[str],
    measure: str,
    is_normalised: bool,
    lower_is_better: bool,
    rivals: int = 1,
) -> bool:
    """Return whether the leader is shown to be better, even if its errors count against it."""
    behind = scores_of(other.last, tasks, measure, is_normalised)
    for against in ((), other.last):
        ahead = scores_of(leader.last, tasks, measure, is_normalised, against, lower_is_better)
        gap, is_shown = _difference(behind, ahead, rivals)
        if not is_shown or ((gap.mean or 0.0) < 0) != lower_is_better:
            return False
    return True


def _difference(a: Any, b: Any, rivals: int = 1) -> tuple[Mean, bool]:
    """Return `difference_of_means` for two methods' scores, which needs runs of every task."""
    gap, is_shown = difference_of_means(by_training(a), by_training(b), rivals)
    if min(runs_in(a).min(), runs_in(b).min()) < FEWEST_RUNS:
        return Mean(mean=gap.mean, ci95=None), False
    return gap, is_shown


def difference_of_means(a: Any, b: Any, rivals: int = 1) -> tuple[Mean, bool]:
    """Return B's mean less A's, and whether that is shown, from a score for each run.

    Two tests must agree. Welch's allows for one method varying more than the other. A permutation
    test of his statistic holds for scores of any shape, as when some trainings fail outright.
    The interval is the wider of theirs, so it leaves out 0 only if the difference is shown.
    If B is tested against several `rivals`, Welch's test shares its 5% among them.
    """
    gap = float(b.mean() - a.mean())
    pooled = np.concatenate([a, b])
    unit = float(np.abs(pooled).max()) or 1.0  # so that no square overflows
    if min(len(a), len(b)) < FEWEST_RUNS or not math.isfinite(gap + unit):
        return Mean(mean=gap, ci95=None), False
    if max(np.ptp(a), np.ptp(b)) <= _ROUNDING * unit:
        # Of equal methods, this happens by chance in at most 1 case of 32.
        return Mean(mean=gap, ci95=None, all_equal=True), abs(gap) > _ROUNDING * unit
    error, freedom = _welch([((own / unit).var(ddof=1) / len(own), len(own) - 1) for own in (a, b)])
    student = t_quantile(math.floor(freedom * 100) / 100)  # rounded, since it is cached
    half = max(student, _reached_by_chance(pooled / unit, len(a))) * error * unit
    interval = [gap - half, gap + half] if math.isfinite(half) else None
    is_shown = abs(gap) > half and t_test_p(gap / unit / error, freedom) * rivals <= ALPHA
    return Mean(mean=gap, ci95=interval), is_shown


def _reached_by_chance(pooled: Any, count: int) -> float:
    """Return a size of Welch's statistic that at most 5% of the ways to split these runs exceed.

    Three runs a side have only ten ways, so there the size is one that only the best way exceeds.
    """
    centred, counts = pooled - pooled.mean(), np.array([[count], [len(pooled) - count]])
    of_a = np.stack([centred, centred**2]) @ _splits(len(pooled), count).T
    sums, squares = (np.stack([own, (centred**n).sum() - own]) for n, own in enumerate(of_a, 1))
    variances = np.maximum(squares - sums**2 / counts, 0) / (counts - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.ptp(sums / counts, axis=0) / np.sqrt((variances / counts).sum(axis=0))
    allowed = max(int(ALPHA * len(sizes)), 1 + (2 * count == len(pooled)))  # a split and its mirror
    return float(np.partition(sizes, -1 - allowed)[-1 - allowed]) * (1 + _TIE)


@lru_cache(maxsize=4)
def _splits(runs: int, count: int) -> Any:
    """Return a row for each way to give A `count` runs, with 1 for those. A's own comes first."""
    if math.comb(runs, count) > _MOST_SPLITS:
        rows = np.tile(1.0 * (np.arange(runs) < count), (_MOST_SPLITS, 1))
        rows[1:] = np.random.default_rng(0).permuted(rows[1:], axis=1)
        return rows
    return np.eye(runs)[np.array(list(combinations(range(runs), count)))].sum(axis=1)


def interquartile_means(a: Any, b: Any, bootstrap: bool = False) -> list[InterquartileMean]:
    """Return A's, B's and their difference. Scores have a row for each run and a column a task."""
    (of_a, error_a), (of_b, error_b) = _interquartile_mean(a), _interquartile_mean(b)
    found = [interquartile_mean_of(own, bootstrap) for own in (a, b)]
    found.append(_with_interval(of_b - of_a, [error_a, error_b], b, a))
    return [
        InterquartileMean(iqm=iqm, ci95=own.ci95, all_equal=own.all_equal)
        for iqm, own in zip((of_a, of_b, of_b - of_a), found, strict=True)
    ]


def interquartile_mean_of(scores: Any, bootstrap: bool = False) -> Mean:
    if bootstrap:
        return resampled(middle_mean, scores)[0]
    iqm, error = _interquartile_mean(scores)
    return _with_interval(iqm, [error], scores)


@np.errstate(over="ignore", invalid="ignore")
def _interquartile_mean(scores: Any) -> tuple[float, tuple[float, int] | None]:
    """Return the mean, with its variance and degrees of freedom unless the runs are too few.

    On one task these are Yuen's. On several, each run adds the mean of its winsorised scores.
    """
    known = np.sort(scores[~np.isnan(scores)])
    middle = known[len(known) // 4 : len(known) - len(known) // 4]
    if runs_in(scores).min() < FEWEST_RUNS:
        return float(middle.mean()), None
    winsorised = by_training(np.clip(scores, middle[0], middle[-1]))
    kept = len(middle) / len(known) * len(winsorised)  # in runs
    runs = len(winsorised) - 2 * (len(winsorised) // 4)  # the fewest left, if they rank alike
    squares = float(np.square(winsorised - winsorised.mean()).sum()) if np.ptp(winsorised) else 0.0
    return float(middle.mean()), (squares / kept**2 * runs / (runs - 1), runs - 1)


@np.errstate(over="ignore", invalid="ignore")
def _with_interval(
    iqm: float, errors: list[tuple[float, int] | None], scores: Any, less: Any = None
) -> Mean:
    """Return Yuen's interval, widened to the percentiles of a bootstrap over whole runs.

    Yuen's knows nothing of failed trainings that were trimmed away, though a few more would not be.
    """
    known = [each for each in errors if each and math.isfinite(each[0])]
    if len(known) < len(errors):
        return Mean(mean=json_safe(iqm), ci95=None)
    again = redrawn_middle_means(scores, 0) - (0 if less is None else redrawn_middle_means(less, 1))
    low, high = np.percentile(again, [2.5, 97.5]).tolist()
    half = 0.0
    if any(variance for variance, _ in known):
        error, freedom = _welch(known)
        half = t_quantile(freedom) * error
    elif high - low <= _ROUNDING * np.nanmax(np.abs(scores)):
        return Mean(mean=json_safe(iqm), ci95=None, all_equal=True)
    interval = [min(iqm - half, low), max(iqm + half, high)]
    return Mean(mean=json_safe(iqm), ci95=interval if math.isfinite(high - low) else None)


def _welch(parts: list[tuple[float, int]]) -> tuple[float, float]:
    """Return the standard error of a sum and its degrees of freedom, given each part's variance."""
    whole = float(sum(variance for variance, _ in parts))
    return math.sqrt(whole), 1 / sum(float(own / whole) ** 2 / freedom for own, freedom in parts)
