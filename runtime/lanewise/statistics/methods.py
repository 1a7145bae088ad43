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

from lanewise.statistics.compared import Compared, InterquartileMean, MethodMeans, MethodsCompared
from lanewise.statistics.differences import (
    Samples,
    p_despite_errors,
    probability_of_improvement,
    samples_of,
)
from lanewise.statistics.distributions import t_quantile
from lanewise.statistics.intervals import ALPHA, mean_across_tasks
from lanewise.statistics.metrics import REWARD, SUCCESS, direction_of, normalised
from lanewise.statistics.summary import Side, has_references
from lanewise.store.summary import Mean
from lanewise_lanes.errors import InputError

FEWEST_RUNS = 3
_MOST_SPLITS = 4_000  # of the runs into two methods; beyond that, as many are drawn
_ROUNDING = 1e-9  # of the largest score
_TIE = 1e-6  # two splits whose statistics are this near each other count as equal


def by_run(
    names: Sequence[str],
    methods: Sequence[Sequence[Side]],
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
) -> Compared:
    """Test the runs' means over tasks. `tasks` says whether each one's success can be compared."""
    metric = metric or (SUCCESS if all(tasks.values()) else REWARD)
    if metric == SUCCESS and not all(tasks.values()):
        raise InputError("not every task reports success; use --metric total_reward")
    sides = [[[side.totals_by_task[task] for task in tasks] for side in own] for own in methods]
    is_normalised = metric == REWARD and has_references(
        totals for runs in sides for run in runs for totals in run
    )
    if metric == REWARD and not is_normalised and len(tasks) > 1:
        notes.append(
            "Tasks with large rewards weigh more; to weigh them alike, give each a --reference."
        )

    def scores_of(place: int, samples: Samples) -> Any:
        """Return a method's scores, with a row for each run and a column for each task."""
        scores = np.array([[sample.values.mean() for sample in run] for run in samples])
        if is_normalised:
            references = [[totals.entry.reference for totals in run] for run in sides[place]]
            scores = normalised(scores, np.array(references).transpose(2, 0, 1))
        return scores

    def test_again(*samples: Samples) -> tuple[float, float]:
        means = (scores_of(place, own).mean(axis=1) for place, own in enumerate(samples))
        gap, is_shown = difference_of_means(*means)
        return gap.mean or 0.0, 0.0 if is_shown else 1.0

    scores = [scores_of(place, samples_of(runs, metric)) for place, runs in enumerate(sides)]
    gap, is_shown = difference_of_means(*(own.mean(axis=1) for own in scores))
    (a, b), leader = names, int(((gap.mean or 0.0) < 0) == lower_is_better)
    verdict, errors_could_explain = "not shown", False
    not_shown = f"A difference between {a} and {b} is not shown"
    if min(map(len, methods)) < FEWEST_RUNS:
        sentence = (
            f"{not_shown}; more training seeds would tell, and each needs at least {FEWEST_RUNS}."
        )
    elif not is_shown:
        sentence = f"{not_shown}; more training seeds would tell."
    elif p_despite_errors(sides, leader, metric, lower_is_better, test_again) != 0:
        errors_could_explain = True
        sentence = (
            f"{not_shown}: {names[leader]} scores {'lower' if lower_is_better else 'higher'}, "
            "but its errors could account for the gap."
        )
    else:
        verdict = "better" if leader else "worse"
        of = direction_of(metric, lower_is_better, after=" of ")
        sentence = f"{b} is {verdict} than {a}, by the mean{of} over runs and tasks."
    mean_a, mean_b = (mean_across_tasks([(None, own.mean(axis=1))]) for own in scores)
    iqm_a, iqm_b, iqm_gap = interquartile_means(*scores)
    low, high = scores[::-1] if lower_is_better else scores
    chances = list(map(probability_of_improvement, low.T, high.T))
    figures = MethodsCompared(
        metric=metric,
        lower_is_better=lower_is_better,
        normalised=is_normalised,
        tasks=list(tasks),
        runs=list(map(len, methods)),
        counted=[[side.name for side in method] for method in methods],
        means=MethodMeans(a=mean_a, b=mean_b, difference=gap),
        a=iqm_a,
        b=iqm_b,
        difference=iqm_gap,
        errors_could_explain=errors_could_explain,
        probability_of_improvement=float(np.mean(chances)),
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


def difference_of_means(a: Any, b: Any) -> tuple[Mean, bool]:
    """Return B's mean less A's, and whether that is shown, from a score for each run.

    Two tests must agree. Welch's allows for one method varying more than the other. A permutation
    test of his statistic holds for scores of any shape, as when some trainings fail outright.
    The interval is the wider of theirs, so it leaves out 0 only if the difference is shown.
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
    return Mean(mean=gap, ci95=interval), abs(gap) > half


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


def interquartile_means(a: Any, b: Any) -> list[InterquartileMean]:
    """Return A's, B's and their difference. Scores have a row for each run and a column a task."""
    with np.errstate(over="ignore", invalid="ignore"):
        (of_a, error_a), (of_b, error_b) = _interquartile_mean(a), _interquartile_mean(b)
    return [
        _with_interval(of_a, [error_a]),
        _with_interval(of_b, [error_b]),
        _with_interval(of_b - of_a, [error_a, error_b]),
    ]


def _interquartile_mean(scores: Any) -> tuple[float, tuple[float, int] | None]:
    """Return the mean, with its variance and degrees of freedom unless the runs are too few.

    On one task these are Yuen's. On several, each run adds the mean of its winsorised scores.
    """
    cut = scores.size // 4
    middle = np.sort(scores, axis=None)[cut : scores.size - cut]
    if len(scores) < FEWEST_RUNS:
        return float(middle.mean()), None
    winsorised = np.clip(scores, middle[0], middle[-1]).mean(axis=1)
    kept = len(middle) / scores.shape[1]  # in runs
    runs = len(scores) - 2 * (len(scores) // 4)  # the fewest that are left, if they rank alike
    squares = float(np.square(winsorised - winsorised.mean()).sum()) if np.ptp(winsorised) else 0.0
    return float(middle.mean()), (squares / kept**2 * runs / (runs - 1), runs - 1)


def _with_interval(iqm: float, errors: list[tuple[float, int] | None]) -> InterquartileMean:
    known = [each for each in errors if each and math.isfinite(each[0])]
    if len(known) < len(errors):
        return InterquartileMean(iqm=iqm, ci95=None)
    if not any(variance for variance, _ in known):
        return InterquartileMean(iqm=iqm, ci95=None, all_equal=True)
    error, freedom = _welch(known)
    half = t_quantile(freedom) * error
    return InterquartileMean(iqm=iqm, ci95=[iqm - half, iqm + half])


def _welch(parts: list[tuple[float, int]]) -> tuple[float, float]:
    """Return the standard error of a sum and its degrees of freedom, given each part's variance."""
    whole = float(sum(variance for variance, _ in parts))
    return math.sqrt(whole), 1 / sum(float(own / whole) ** 2 / freedom for own, freedom in parts)
