"""Test one measure of one task, B against A. Values are by seed: a game's seats are averaged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from lanewise.statistics.distributions import fisher_p, sign_test_p, t_quantile, t_test_p
from lanewise.statistics.intervals import ALPHA, wilson_interval

POWER = 0.8


def paired(a: Any, b: Any, is_success: bool) -> dict[str, Any]:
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
        half = NormalDist().inv_cdf(1 - ALPHA / 2) * error
        interval = np.clip([centre - half, centre + half], -1, 1).tolist()
    elif spread > 1e-12 * abs(changes.mean()):  # else the sign test above is all that can be said
        p, interval = t_test(float(changes.mean()), spread / math.sqrt(count), count - 1)
    return {
        **_means(a, b),
        **_with_reason(interval, count > 1 and math.isfinite(spread)),
        "p": float(p),
        "spread": spread,
        "better": better,
        "worse": worse,
    }


def unpaired(a: Any, b: Any, is_success: bool) -> dict[str, Any]:
    """Compare values by Welch's t test, or successes by Fisher's test and Newcombe's interval."""
    means, enough = _means(a, b), min(len(a), len(b)) > 1
    interval: list[float] | None
    spread = math.sqrt(a.var(ddof=1) + b.var(ddof=1)) if enough else 0.0
    if is_success:
        p = fisher_p(round(a.sum()), len(a), round(b.sum()), len(b))
        (low_a, high_a), (low_b, high_b) = (
            wilson_interval(each.sum(), len(each)) for each in (a, b)
        )
        below = math.hypot(means["b"] - low_b, high_a - means["a"])
        above = math.hypot(high_b - means["b"], means["a"] - low_a)
        interval = [means["difference"] - below, means["difference"] + above]
    elif spread:
        of_a, of_b = (float(each.var(ddof=1)) / len(each) for each in (a, b))
        share = of_a / (of_a + of_b)
        freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
        p, interval = t_test(means["difference"], math.sqrt(of_a + of_b), freedom)
    else:
        p, interval = 2 / math.comb(len(a) + len(b), len(a)) if means["difference"] else 1.0, None
    found = _with_reason(interval, enough and not spread)
    return {**means, **found, "p": float(min(p, 1)), "spread": spread}


def _with_reason(interval: list[float] | None, all_equal: bool) -> dict[str, Any]:
    """Return `ci95` and, if there is none because nothing varies, `all_equal`."""
    return {"ci95": interval, **({"all_equal": True} if all_equal and not interval else {})}


def t_test(difference: float, error: float, freedom: float) -> tuple[float, list[float] | None]:
    """Return the p-value and the interval of a difference with this standard error."""
    if not (0 < error < math.inf and math.isfinite(freedom)):  # rewards whose squares overflow
        return 1.0, None
    half = t_quantile(freedom) * error
    return t_test_p(difference / error, freedom), [difference - half, difference + half]


def _means(a: Any, b: Any) -> dict[str, Any]:
    return {
        "a": float(a.mean()),
        "b": float(b.mean()),
        "difference": float(b.mean() - a.mean()),
        "samples": min(len(a), len(b)),
        "probability_of_improvement": probability_of_improvement(a, b),
    }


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


def samples_to_tell(test: dict[str, Any], tests: int) -> int | None:
    """Return how many more samples would likely show the difference seen, or None if it is 0."""
    if not test["difference"]:
        return None
    quantile = NormalDist().inv_cdf
    z = quantile(1 - ALPHA / tests / 2) + quantile(POWER)
    least = math.log2(2 * tests / ALPHA)  # for a sign test, even if every pair agrees
    needed = max(min(z * test["spread"] / abs(test["difference"]), 1e6) ** 2, least)
    return max(math.ceil(needed) - int(test["samples"]), 1)
