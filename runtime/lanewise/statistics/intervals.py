"""Means and rates with their 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.statistics.distributions import t_quantile
from lanewise.statistics.metrics import Sample
from lanewise.store.record import json_safe
from lanewise.store.summary import Mean, MeanWithSpread

ALPHA = 0.05
_ROUNDING = 1e-12  # of a value's size
Z = 1.9599639845400536  # the 97.5% point of the normal distribution


def mean_of_sample(sample: Sample) -> MeanWithSpread:
    """Return a sample's mean, with Wilson's interval if it is a rate. A seed's games count once."""
    found = mean_with_interval(sample.values, sample.seeds if sample.seats > 1 else None)
    if not sample.is_rate or found.mean is None:
        return found
    count = len(sample.by_seed())
    interval = wilson_interval(found.mean * count, count)
    return MeanWithSpread(mean=found.mean, std=found.std, ci95=interval)


def mean_with_interval(
    values: NDArray[np.float64], samples: NDArray[np.int64] | None = None
) -> MeanWithSpread:
    """Return `mean_across_tasks` for one task, and the sample standard deviation as `std`."""
    if not len(values):
        return MeanWithSpread(mean=None, std=None, ci95=None)
    found = mean_across_tasks([(samples, values)])
    with np.errstate(over="ignore", invalid="ignore"):
        std = json_safe(values.std(ddof=1)) if len(values) > 1 else None
    return MeanWithSpread(mean=found.mean, std=std, ci95=found.ci95, all_equal=found.all_equal)


def mean_across_tasks(tasks: Sequence[tuple[Any, Any]], allows_skew: bool = True) -> Mean:
    """Return the `mean` of the tasks' means, and its `ci95`, which may allow for skew.

    Each task is a pair of arrays: seeds, or None if all differ, and at least one value. Values
    with one seed count as one sample. There is no interval if a task has only one sample, or if no
    task's samples differ. Those say nothing of how far off the next may be, and get `all_equal`.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float(np.mean([values.mean() for _, values in tasks]))
        parts = [_shares_of_error(seeds, values) for seeds, values in tasks]
    unit = float(np.max([np.abs(part).max() for part in parts]))  # so that no cube overflows
    if min(map(len, parts)) < 2 or not math.isfinite(unit):
        return Mean(mean=json_safe(mean), ci95=None)
    if not unit:
        return Mean(mean=json_safe(mean), ci95=None, all_equal=True)
    variance = third_moment = of_freedom = 0.0
    for part in parts:
        part /= unit
        count, squares = len(part), np.square(part)
        own = float(squares.sum()) * count / (count - 1)
        variance += own
        of_freedom += own**2 / (count - 1)
        if allows_skew and count > 2:
            third_moment += float((squares * part).sum()) * count**2 / (count - 1) / (count - 2)
    # Welch and Satterthwaite's degrees of freedom, rounded since their quantiles are cached.
    below, above = _reach(round(variance**2 / of_freedom, 1), third_moment / variance**1.5)
    error = math.sqrt(variance) * unit / len(tasks)
    interval = [mean - below * error, mean + above * error]
    return Mean(mean=json_safe(mean), ci95=interval if all(map(math.isfinite, interval)) else None)


def _shares_of_error(seeds: Any, values: Any) -> Any:
    """Return how far each sample moves the mean. Differences that are only rounding count as 0."""
    shares = (values - values.mean()) / len(values)
    if seeds is not None:
        shares = np.bincount(np.unique(seeds, return_inverse=True)[1], shares)
    if np.ptp(shares) * len(shares) <= _ROUNDING * np.abs(values).max() < math.inf:
        shares[:] = 0
    return shares


def _reach(freedom: float, skew: float) -> tuple[float, float]:
    """Return how many standard errors an interval reaches below and above a mean with this skew.

    A true mean that lay further into the long tail would come with more variance: it grows by the
    third moment over the variance, for each unit that the mean moves. So each candidate is tested
    with the variance that it implies, as Wilson does for a rate. No end is nearer than Student's.
    """
    t = t_quantile(freedom)
    shift = skew * t**2 / 2
    half = math.hypot(t, shift)
    return max(half - shift, t), max(half + shift, t)


def wilson_interval(successes: float, count: float) -> list[float]:
    centre = successes + Z**2 / 2
    half = Z * math.sqrt(successes * (count - successes) / count + Z**2 / 4)
    low, high = (centre - half) / (count + Z**2), (centre + half) / (count + Z**2)
    return [low if successes else 0.0, high if successes < count else 1.0]


def mean_of_rates(tasks: list[tuple[float, int]]) -> Mean:
    """Return the mean of success rates, each given with its count of samples, and an interval.

    The interval is Wilson's for all samples together, with a continuity correction. That is too
    wide when some tasks are easy and others hard, so the spread within tasks bounds it too.
    """
    rates, counts = np.array(tasks).T
    mean, size = float(rates.mean()), len(tasks) ** 2 / float((1 / counts).sum())
    correction = 0.5 / len(tasks) / float(counts.min())
    low = wilson_interval(max(mean - correction, 0) * size, size)[0]
    high = wilson_interval(min(mean + correction, 1) * size, size)[1]
    if counts.min() > 1:
        variance = float((rates * (1 - rates) / (counts - 1)).sum()) / len(tasks) ** 2
        padding = Z**2 * correction
        half = padding + math.sqrt(Z**2 * variance + padding**2)
        low, high = max(low, mean - half), min(high, mean + half)
    return Mean(mean=mean, ci95=[low, high])
