"""What a method's scores add up to over its trainings and tasks, as rliable defines each figure.

Scores have a row for each training and a column for each task, with NaN where a task has fewer
trainings than another. One that went well tends to be good on every task that it plays, so the
intervals take only whole rows as independent. With `bootstrap` they are rliable's instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.statistics.differences import probability_of_improvement
from lanewise.statistics.intervals import Z, mean_across_tasks, wilson_interval
from lanewise.store.record import json_safe
from lanewise.store.summary import Mean

RESAMPLES = 2_000
_CELLS_AT_ONCE = 1 << 20
_FEWEST_FOR_SKEW = 10  # trainings; the skew of fewer is mostly chance
_ROUNDING = 1e-12  # of an interval's ends


def runs_in(scores: Any) -> Any:
    """Return how many trainings each task has."""
    return np.count_nonzero(~np.isnan(scores), axis=-2)


def by_training(scores: Any) -> Any:
    """Return each training's mean over the tasks.

    Where some lack a task, the others' distances from its mean are stretched. So the values still
    have the mean over the tasks as their own, and give its standard error.
    """
    scores = scores[~np.isnan(scores).all(axis=1)]
    rows, counts = len(scores), runs_in(scores)
    if (counts == rows).all():
        return scores.mean(axis=1)
    means = np.nanmean(scores, axis=0)
    stretch = np.sqrt(rows * (rows - 1) / (counts * np.maximum(counts - 1, 1)))
    return (means + np.nan_to_num(scores - means) * stretch).mean(axis=1)


def mean_of(scores: Any, bootstrap: bool = False) -> Mean:
    """Return the mean of the tasks' means."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = by_training(scores)
        found = mean_across_tasks([(None, values)], allows_skew=len(values) >= _FEWEST_FOR_SKEW)
    if bootstrap and found.mean is not None:
        return resampled(lambda own: np.nanmean(own, axis=-2).mean(axis=-1), scores)[0]
    return found if runs_in(scores).min() > 1 else Mean(mean=found.mean, ci95=None)


def middle_mean(scores: Any) -> Any:
    """Return the mean of the middle half of all scores, for each matrix of a stack."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))  # with NaN last
    size, places = runs_in(scores).sum(axis=-1, keepdims=True), np.arange(ordered.shape[-1])
    return ordered.mean(axis=-1, where=(size // 4 <= places) & (places < size - size // 4))


def redrawn_middle_means(scores: Any, seed: int) -> Any:
    """Return `middle_mean` for each of many draws of whole trainings, with replacement."""
    scores = scores[~np.isnan(scores).all(axis=1)]
    rows = np.random.default_rng(seed).integers(len(scores), size=(RESAMPLES, len(scores)))
    parts = np.array_split(rows, min(1 + RESAMPLES * scores.size // _CELLS_AT_ONCE, RESAMPLES))
    return np.concatenate([middle_mean(scores[each]) for each in parts])


def profile_of(
    scores: Any, thresholds: Sequence[float], apart: float = 1, bootstrap: bool = False
) -> list[Mean]:
    """Return the share of scores above each threshold. Each task weighs the same.

    `apart` is the number of sets of tasks that were trained for apart. The interval is Wilson's,
    as if each training were above a threshold on all its tasks or on none.
    """
    counts = runs_in(scores)

    def shares(own: Any) -> Any:
        weights = 1 / counts / len(counts)
        return np.stack([(own > each).sum(axis=-2) @ weights for each in thresholds], axis=-1)

    if bootstrap:
        return resampled(shares, scores)
    size = apart / float(np.mean(1 / counts))
    return [
        Mean(mean=share, ci95=wilson_interval(share * size, size) if counts.min() > 1 else None)
        for share in np.minimum(shares(scores), 1).tolist()
    ]


def improvement_of(a: Any, b: Any, apart: float = 1, bootstrap: bool = False) -> Mean:
    """Return the chance that a training of B beats one of A, on a task taken at random.

    The interval is Newcombe's for Mann and Whitney's statistic: the chances from which the one
    found lies within 1.96 standard errors. `apart` is as for `profile_of`.
    """
    of_a, of_b = runs_in(a), runs_in(b)
    if bootstrap:

        def chances(own_b: Any, own_a: Any) -> Any:
            leads = (np.sign(own_b - own_a[..., [n], :]) for n in range(own_a.shape[-2]))
            net = sum(np.nansum(each, axis=-2) for each in leads)
            return (0.5 + net / (2 * of_a * of_b)).mean(axis=-1)

        return resampled(chances, b, a)[0]
    columns = ([own[~np.isnan(own)] for own in each.T] for each in (a, b))
    found = float(np.mean(list(map(probability_of_improvement, *columns))))
    if min(of_a.min(), of_b.min()) < 2:
        return Mean(mean=found, ci95=None)
    chance = np.linspace(0, 1, 10_001)
    shape = (1 - chance) / (2 - chance) + chance / (1 + chance)
    of_pairs, of_runs = np.mean(1 / (of_a * of_b)), np.mean(((of_a + of_b) / 2 - 1) / (of_a * of_b))
    variance = chance * (1 - chance) * (of_pairs + of_runs * shape) / apart
    held = [found, *chance[np.square(found - chance) <= Z**2 * variance].tolist()]
    return Mean(mean=found, ci95=[min(held), max(held)])


def resampled(figures: Callable[..., Any], *scores: Any) -> list[Mean]:
    """Return some figures with the percentile intervals of a bootstrap within each task.

    `figures` takes each method's scores, or stacks of them. The draws are those of rliable after
    `numpy.random.seed(0)`, so the intervals are the very same.
    """
    packed = [np.take_along_axis(s, np.argsort(np.isnan(s), 0, kind="stable"), 0) for s in scores]
    counts = np.concatenate([np.broadcast_to(runs_in(own), own.shape) for own in packed], axis=None)
    draws = np.random.RandomState(0).randint(counts, size=(RESAMPLES, len(counts)))
    parts = np.split(draws, np.cumsum([own.size for own in packed])[:-1], axis=1)
    stacks = [
        np.where(np.isnan(own), own, np.take_along_axis(own[None], rows.reshape(-1, *own.shape), 1))
        for own, rows in zip(packed, parts, strict=True)
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.atleast_1d(figures(*packed)).tolist()
        ends = np.percentile(figures(*stacks).reshape(RESAMPLES, -1), [2.5, 97.5], axis=0).T
    found = []
    for value, (low, high) in zip(values, ends.tolist(), strict=True):
        is_sound = bool(counts.min() > 1) and math.isfinite(high - low)
        all_equal = is_sound and high - low <= _ROUNDING * abs(high)
        interval = [low, high] if is_sound and not all_equal else None
        found.append(Mean(mean=json_safe(value), ci95=interval, all_equal=all_equal))
    return found
