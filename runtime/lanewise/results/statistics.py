"""Means and rates with their 95% intervals."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.results.distributions import t_quantile
from lanewise.results.record import json_safe

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def mean_with_interval(
    values: NDArray[np.float64], samples: NDArray[np.int64] | None = None
) -> dict[str, Any]:
    """Return the mean, sample standard deviation and t interval; None where values are too few.

    Values with the same number in `samples` are not independent, and count as one.
    """
    count = len(values)
    if count < 2:
        return {"mean": float(values[0]) if count else None, "std": None, "ci95": None}
    with np.errstate(over="ignore", invalid="ignore"):
        mean, std = float(values.mean()), float(values.std(ddof=1))
    if samples is None:
        half = t_quantile(count - 1) * std / math.sqrt(count)
    else:
        # With samples of equal size, this is the t interval of their means.
        sums = np.bincount(np.unique(samples, return_inverse=True)[1], values - mean)
        freedom = len(sums) - 1
        error = math.sqrt((sums**2).sum() * len(sums) / freedom) / count if freedom else math.inf
        half = t_quantile(freedom or 1) * error
    interval = [mean - half, mean + half] if math.isfinite(half) else None
    return {"mean": json_safe(mean), "std": json_safe(std), "ci95": interval}


def wilson_interval(successes: float, count: float) -> list[float]:
    centre = successes + _Z**2 / 2
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4)
    low, high = (centre - half) / (count + _Z**2), (centre + half) / (count + _Z**2)
    return [low if successes else 0.0, high if successes < count else 1.0]


def mean_of_rates(tasks: list[tuple[float, int]]) -> dict[str, Any]:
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
        padding = _Z**2 * correction
        half = padding + math.sqrt(_Z**2 * variance + padding**2)
        low, high = max(low, mean - half), min(high, mean + half)
    return {"mean": mean, "ci95": [low, high]}
