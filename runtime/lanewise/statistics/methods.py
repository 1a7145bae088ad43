"""Statistics of two training methods, whose scores have a row for each run and a column a task.

A run that trained well tends to be good on every task, so only whole runs are independent samples.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from lanewise.statistics.distributions import t_quantile
from lanewise.statistics.intervals import ALPHA

FEWEST_RUNS = 3
_MOST_SPLITS = 4_000  # of the runs into two methods; beyond that, as many are drawn
_ROUNDING = 1e-9  # of the largest score
_TIE = 1e-6  # two splits whose statistics are this near each other count as equal


def difference_of_means(a: Any, b: Any) -> dict[str, Any]:
    """Return B's `mean` less A's, its `ci95`, and whether it `is_shown`, from a score for each run.

    Two tests must agree. Welch's allows for one method varying more than the other. A permutation
    test of his statistic holds for scores of any shape, as when some trainings fail outright.
    The interval is the wider of theirs, so it leaves out 0 only if the difference is shown.
    """
    gap = float(b.mean() - a.mean())
    found: dict[str, Any] = {"mean": gap, "ci95": None, "is_shown": False}
    pooled = np.concatenate([a, b])
    unit = float(np.abs(pooled).max()) or 1.0  # so that no square overflows
    if min(len(a), len(b)) < FEWEST_RUNS or not math.isfinite(gap + unit):
        return found
    if max(np.ptp(a), np.ptp(b)) <= _ROUNDING * unit:
        # Of equal methods, this happens by chance in at most 1 case of 32.
        return {**found, "all_equal": True, "is_shown": abs(gap) > _ROUNDING * unit}
    error, freedom = _welch([((own / unit).var(ddof=1) / len(own), len(own) - 1) for own in (a, b)])
    student = t_quantile(math.floor(freedom * 100) / 100)  # rounded, since it is cached
    half = max(student, _reached_by_chance(pooled / unit, len(a))) * error * unit
    interval = [gap - half, gap + half] if math.isfinite(half) else None
    return {**found, "ci95": interval, "is_shown": abs(gap) > half}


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


def interquartile_means(a: Any, b: Any) -> dict[str, dict[str, Any]]:
    """Return the `iqm` over runs and tasks, and its `ci95`, of `a`, `b` and the `difference`."""
    with np.errstate(over="ignore", invalid="ignore"):
        (of_a, error_a), (of_b, error_b) = _interquartile_mean(a), _interquartile_mean(b)
    return {
        "a": _with_interval(of_a, [error_a]),
        "b": _with_interval(of_b, [error_b]),
        "difference": _with_interval(of_b - of_a, [error_a, error_b]),
    }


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


def _with_interval(iqm: float, errors: list[tuple[float, int] | None]) -> dict[str, Any]:
    known = [each for each in errors if each and math.isfinite(each[0])]
    if len(known) < len(errors):
        return {"iqm": iqm, "ci95": None}
    if not any(variance for variance, _ in known):
        return {"iqm": iqm, "ci95": None, "all_equal": True}
    error, freedom = _welch(known)
    half = t_quantile(freedom) * error
    return {"iqm": iqm, "ci95": [iqm - half, iqm + half]}


def _welch(parts: list[tuple[float, int]]) -> tuple[float, float]:
    """Return the standard error of a sum and its degrees of freedom, given each part's variance."""
    whole = float(sum(variance for variance, _ in parts))
    return math.sqrt(whole), 1 / sum(float(own / whole) ** 2 / freedom for own, freedom in parts)
