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
    with one seed count as one sample, across tasks too where that widens the interval. There is no
    interval if a task has only one sample, or if no task's samples differ. Those say nothing of how
    far off the next may be, and get `all_equal`.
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
    below, above = below * math.sqrt(variance), above * math.sqrt(variance)
    if (places := _places_of_shared_seeds(tasks)) is not None:
        shares, freedom = _shares_of_seeds(places, parts)
        if error := float(np.linalg.norm(shares)):
            skew = float(((shares / error) ** 3).sum()) if allows_skew and freedom >= 2 else 0.0
            unbiased = math.sqrt(freedom * (freedom + 1)) / max(freedom - 1, 1)
            low, high = _reach(freedom, skew * unbiased)
            below, above = max(below, low * error), max(above, high * error)
    interval = [mean - below * unit / len(tasks), mean + above * unit / len(tasks)]
    return Mean(mean=json_safe(mean), ci95=interval if all(map(math.isfinite, interval)) else None)


def _shares_of_error(seeds: Any, values: Any) -> Any:
    """Return how far each sample moves the mean. Differences that are only rounding count as 0."""
    shares = (values - values.mean()) / len(values)
    if seeds is not None:
        shares = np.bincount(np.unique(seeds, return_inverse=True)[1], shares)
    if np.ptp(shares) * len(shares) <= _ROUNDING * np.abs(values).max() < math.inf:
        shares[:] = 0
    return shares


def _places_of_shared_seeds(tasks: Sequence[tuple[Any, Any]]) -> Any:
    """Return a number for the seed of each task's samples in turn, or None if none is shared."""
    if len(tasks) == 1 or any(seeds is None for seeds, _ in tasks):
        return None
    seeds = np.concatenate([np.unique(own) for own, _ in tasks])
    distinct, places = np.unique(seeds, return_inverse=True)
    return places if len(distinct) < len(seeds) else None


def _shares_of_seeds(places: Any, parts: Sequence[Any]) -> tuple[Any, float]:
    """Add up the tasks' shares of error by seed, so that their squares sum to the variance.

    The degrees of freedom come with them. Those are of the tasks that the variance comes from.
    """
    counts = np.concatenate([np.full(len(part), len(part)) for part in parts])
    shares = np.concatenate(parts) * np.sqrt(counts / (counts - 1))
    sums = np.bincount(places, shares)
    weights = np.abs(shares * sums[places])
    inverse_root = np.average((counts - 1) ** -0.5, weights=weights if weights.any() else None)
    return sums, round(float(inverse_root) ** -2, 1)


def values_by_seed(tasks: Sequence[tuple[Any, Any]]) -> Any:
    """Return a value for each seed of the tasks, whose mean is the mean of the tasks' means."""
    seeds = np.concatenate([np.unique(own) for own, _ in tasks])
    shares = np.concatenate([_shares_of_error(*task) for task in tasks])
    sums = np.bincount(np.unique(seeds, return_inverse=True)[1], shares)
    return np.mean([values.mean() for _, values in tasks]) + sums * len(sums) / len(tasks)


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


def mean_of_rates(tasks: Sequence[tuple[Any, Any]]) -> Mean:
    """Return the mean of success rates, and an interval. The tasks are as for `mean_across_tasks`.

    The interval is Wilson's for all samples together, with a continuity correction. That is too
    wide when some tasks are easy and others hard, so the spread within tasks bounds it too.
    """
    rates = np.array([values.mean() for _, values in tasks]).clip(0, 1)
    parts = [_shares_of_error(*task) for task in tasks]
    counts = np.array([len(part) for part in parts])
    places = _places_of_shared_seeds(tasks)
    effect = 1.0 if places is None else _design_effect(places, parts, counts)
    mean, size = float(rates.mean()), len(tasks) ** 2 / float((1 / counts).sum()) / effect
    correction = 0.5 * effect / len(tasks) / float(counts.min())
    low = wilson_interval(max(mean - correction, 0) * size, size)[0]
    high = wilson_interval(min(mean + correction, 1) * size, size)[1]
    if counts.min() > 1:
        variance = effect * float((rates * (1 - rates) / (counts - 1)).sum()) / len(tasks) ** 2
        padding = Z**2 * correction
        half = padding + math.sqrt(Z**2 * variance + padding**2)
        low, high = max(low, mean - half), min(high, mean + half)
    return Mean(mean=mean, ci95=[low, high])


def _design_effect(places: Any, parts: Sequence[Any], counts: Any) -> float:
    """Return how many samples are worth one, given how far the tasks fail on the same seeds.

    At worst, a seed decides all of its tasks. That is assumed with the weight of one failure, so it
    holds where the samples say nothing: with one seed, or with no failure.
    """
    weights = np.repeat(1 / counts, counts)
    worst = float(np.square(np.bincount(places, weights)).sum() / np.square(weights).sum())
    if counts.min() == 1:
        return worst
    shares, freedom = _shares_of_seeds(places, parts)
    together = float(shares @ shares) * (t_quantile(freedom) / Z) ** 2
    apart = sum(float(part @ part) * len(part) / (len(part) - 1) for part in parts)
    one = float(counts.min()) ** -2
    return min(max((together + one * worst) / (apart + one), 1.0), worst)
