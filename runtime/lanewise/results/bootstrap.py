"""Seeded percentile intervals over several tasks. Each task is resampled by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES = 10_000
_NORMAL_FROM = 1_000  # samples; from here their mean is drawn from a normal distribution


def interval(estimates: Any) -> list[float]:
    return np.percentile(estimates, [2.5, 97.5]).tolist()  # type: ignore[no-any-return]


def mean_across_tasks(tasks: Sequence[tuple[Any, Any]]) -> dict[str, Any] | None:
    """Return the mean of the tasks' means with an interval, or None if a task has no values.

    Each task is a pair of arrays: seeds and values. Values with one seed are resampled together.
    """
    if not all(len(values) for _, values in tasks):
        return None
    rng, means, has_spread = np.random.default_rng(0), np.zeros(RESAMPLES), True
    for seeds, values in tasks:
        sample = np.unique(seeds, return_inverse=True)[1]
        sums, counts = np.bincount(sample, values), np.bincount(sample)
        has_spread &= len(sums) > 1
        if len(sums) < _NORMAL_FROM:
            for part in np.split(means, 10):
                drawn = rng.integers(len(sums), size=(len(part), len(sums)))
                part += sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1)
        else:
            error = math.sqrt(((sums - counts * values.mean()) ** 2).sum()) / len(values)
            means += rng.normal(values.mean(), error, RESAMPLES)
    mean = float(np.mean([values.mean() for _, values in tasks]))
    if not np.isfinite(means).all():
        return None
    return {"mean": mean, "ci95": interval(means / len(tasks)) if has_spread else None}


def interquartile_mean(scores: Any) -> Any:
    """Return the interquartile mean over the last two axes, which are runs and tasks."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def resampled_interquartile_means(scores: Any, rng: np.random.Generator) -> Any:
    runs, tasks = scores.shape
    parts = (rng.integers(runs, size=(RESAMPLES // 10, runs, tasks)) for _ in range(10))
    return np.concatenate([interquartile_mean(scores[drawn, np.arange(tasks)]) for drawn in parts])
