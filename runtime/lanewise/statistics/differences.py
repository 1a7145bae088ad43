"""Test one measure of one task, B against A. Values are by seed: a game's seats are averaged."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from lanewise.statistics.compared import Contrast
from lanewise.statistics.distributions import fisher_p, sign_test_p, t_quantile, t_test_p
from lanewise.statistics.intervals import Z, wilson_interval
from lanewise.statistics.metrics import Sample
from lanewise.statistics.totals import TaskTotals

Runs = Sequence[Sequence[TaskTotals]]  # a row for each run, and a column for each task
Samples = list[list[Sample]]  # likewise


def partners(a: Sample, b: Sample) -> tuple[Sample, Sample]:
    """Return the episodes of each that have the same seed and seat in the other, in A's order."""
    if a.seats == b.seats == 1 and np.array_equal(a.seeds, b.seeds):
        return a, b
    seats = max(a.seats, b.seats)
    keys = [each.seeds.astype(np.int64) * seats + each.episodes % each.seats for each in (a, b)]
    _, of_a, of_b = np.intersect1d(keys[0], keys[1], return_indices=True)
    order = np.argsort(of_a)
    return a.take(of_a[order]), b.take(of_b[order])


def can_pair(a: Sample, b: Sample) -> bool:
    """Return whether at least half of the smaller sample's episodes have a partner."""
    return a.seats == b.seats and 2 * len(partners(a, b)[0]) >= min(len(a), len(b))


def difference(a: Sample, b: Sample, is_paired: bool) -> Contrast | None:
    """Test B against A, as `paired` or `unpaired` does. Return None if no values are left."""
    a, b = partners(a, b) if is_paired else (a, b)
    if not (len(a) and len(b)):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        test = paired if is_paired else unpaired
        return test(a.by_seed(), b.by_seed(), a.is_rate and b.is_rate)


def p_despite_errors(
    sides: Sequence[Runs],
    leader: int,
    measure: str,
    lower_is_better: bool,
    test: Callable[[Samples, Samples], tuple[float, float]],
) -> float | None:
    """Test whether the leader of A and B still wins if its errors count against it.

    `test` gives B's mean less A's, and the p-value of that. Return that p-value with each of the
    leader's errors given the worst value of its task, or None if the lead is then gone. It is 0
    for a leader without errors, which has nothing more to show.
    """
    if not any(totals.errors for run in sides[leader] for totals in run):
        return 0.0
    samples = [
        with_errors_counted(runs, sides[1 - leader], measure, lower_is_better)
        if place == leader
        else samples_of(runs, measure)
        for place, runs in enumerate(sides)
    ]
    gap, p = test(*samples)
    lead_of_b = -gap if lower_is_better else gap
    return p if (lead_of_b > 0 if leader else lead_of_b < 0) else None


def samples_of(runs: Runs, measure: str) -> Samples:
    return [[totals.sample(measure) for totals in run] for run in runs]


def with_errors_counted(
    runs: Runs, rivals: Runs, measure: str, lower_is_better: bool = False
) -> Samples:
    """Return the runs' samples, each error given the worst value that anyone has on its task."""
    by_task = list(zip(*runs, *rivals, strict=True))
    return [
        [
            totals.cautious_sample(measure, everyone, lower_is_better)
            for totals, everyone in zip(run, by_task, strict=True)
        ]
        for run in runs
    ]


def paired(a: Any, b: Any, is_success: bool) -> Contrast:
    """Compare paired values by a t test, or successes by an exact McNemar test."""
    changes, count = b - a, len(a)
    better, worse = int((changes > 0).sum()), int((changes < 0).sum())
    spread = float(changes.std(ddof=1)) if count > 1 else 0.0
    p = sign_test_p(better, worse)
    interval = None
    if is_success:
        # Agresti and Min's interval adds half a pair to each cell, so it never has zero width.
        padded = np.concatenate([changes, [-1, 0, 0, 1]])
        weights = np.concatenate([np.ones(count), np.full(4, 0.5)])
        centre = np.average(padded, weights=weights)
        error = math.sqrt(np.average((padded - centre) ** 2, weights=weights) / (count + 2))
        half = Z * error
        interval = np.clip([centre - half, centre + half], -1, 1).tolist()
    elif spread > 1e-12 * abs(changes.mean()):  # else the sign test above is all that can be said
        p, interval = t_test(float(changes.mean()), spread / math.sqrt(count), count - 1)
    found = _contrast(a, b, p, spread, interval, count > 1 and math.isfinite(spread))
    return structs.replace(found, better=better, worse=worse)


def unpaired(a: Any, b: Any, is_success: bool) -> Contrast:
    """Compare values by Welch's t test, or successes by Fisher's test and Newcombe's interval."""
    mean_a, mean_b = float(a.mean()), float(b.mean())
    gap, enough = mean_b - mean_a, min(len(a), len(b)) > 1
    interval: list[float] | None
    spread = math.sqrt(a.var(ddof=1) + b.var(ddof=1)) if enough else 0.0
    if is_success:
        p = fisher_p(round(a.sum()), len(a), round(b.sum()), len(b))
        (low_a, high_a), (low_b, high_b) = (
            wilson_interval(each.sum(), len(each)) for each in (a, b)
        )
        below = math.hypot(mean_b - low_b, high_a - mean_a)
        above = math.hypot(high_b - mean_b, mean_a - low_a)
        interval = [gap - below, gap + above]
    elif spread:
        of_a, of_b = (float(each.var(ddof=1)) / len(each) for each in (a, b))
        share = of_a / (of_a + of_b)
        freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
        p, interval = t_test(gap, math.sqrt(of_a + of_b), freedom)
    else:
        p, interval = 2 / math.comb(len(a) + len(b), len(a)) if gap else 1.0, None
    return _contrast(a, b, min(p, 1), spread, interval, enough and not spread)


def t_test(difference: float, error: float, freedom: float) -> tuple[float, list[float] | None]:
    """Return the p-value and the interval of a difference with this standard error."""
    if not (0 < error < math.inf and math.isfinite(freedom)):  # rewards whose squares overflow
        return 1.0, None
    half = t_quantile(freedom) * error
    return t_test_p(difference / error, freedom), [difference - half, difference + half]


def _contrast(
    a: Any, b: Any, p: float, spread: float, interval: list[float] | None, could_vary: bool
) -> Contrast:
    """With `could_vary`, the only reason to have no interval is that the values are all equal."""
    return Contrast(
        a=float(a.mean()),
        b=float(b.mean()),
        difference=float(b.mean() - a.mean()),
        samples=min(len(a), len(b)),
        probability_of_improvement=probability_of_improvement(a, b),
        ci95=interval,
        all_equal=could_vary and not interval,
        p=float(p),
        spread=spread,
    )


def probability_of_improvement(a: Any, b: Any) -> float:
    """Return the chance that a random value of B beats one of A. A tie counts half."""
    ordered = np.sort(a)
    beaten = np.searchsorted(ordered, b, "left") + np.searchsorted(ordered, b, "right")
    return float(beaten.mean() / 2 / len(a))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted for multiple tests by Holm's method, in the same order."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        floor = adjusted[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
