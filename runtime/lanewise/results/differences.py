"""Test one measure of one task, B against A. Values are by seed: a game's seats are averaged."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from lanewise.results.sequential import ALPHA
from lanewise.results.statistics import wilson_interval

POWER = 0.8


def paired(a: Any, b: Any, is_success: bool) -> dict[str, Any]:
    """A t test, or for success an exact McNemar test."""
    from scipy import stats

    changes, count = b - a, len(a)
    better, worse = int((changes > 0).sum()), int((changes < 0).sum())
    spread = float(changes.std(ddof=1)) if count > 1 else 0.0
    p = stats.binomtest(better, better + worse).pvalue if better + worse else 1.0
    interval = None
    if is_success:
        # Agresti and Min's: half a pair more in each cell gives it width when none differ.
        padded = np.concatenate([changes, [-1, 0, 0, 1]])
        weights = np.concatenate([np.ones(count), np.full(4, 0.5)])
        centre = np.average(padded, weights=weights)
        error = math.sqrt(np.average((padded - centre) ** 2, weights=weights) / (count + 2))
        interval = np.clip(stats.norm.interval(1 - ALPHA, centre, error), -1, 1).tolist()
    elif spread > 1e-12 * abs(changes.mean()):  # else the sign test above is all that can be said
        test = stats.ttest_1samp(changes, 0)
        p, interval = test.pvalue, list(map(float, test.confidence_interval(1 - ALPHA)))
    return {
        **_means(a, b),
        "ci95": interval,
        "p": float(p),
        "spread": spread,
        "better": better,
        "worse": worse,
    }


def unpaired(a: Any, b: Any, is_success: bool) -> dict[str, Any]:
    """Welch's t test, or for success Fisher's exact test and Newcombe's interval."""
    from scipy import stats

    means, enough = _means(a, b), min(len(a), len(b)) > 1
    spread = math.sqrt(a.var(ddof=1) + b.var(ddof=1)) if enough else 0.0
    if is_success:
        table = [[round(each.sum()), len(each) - round(each.sum())] for each in (a, b)]
        p = stats.fisher_exact(table).pvalue
        (low_a, high_a), (low_b, high_b) = (
            wilson_interval(each.sum(), len(each)) for each in (a, b)
        )
        below = math.hypot(means["b"] - low_b, high_a - means["a"])
        above = math.hypot(high_b - means["b"], means["a"] - low_a)
        interval = [means["difference"] - below, means["difference"] + above]
    elif spread:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a side whose scores are all equal
            test = stats.ttest_ind(b, a, equal_var=False)
        p, interval = test.pvalue, list(map(float, test.confidence_interval(1 - ALPHA)))
    else:
        p, interval = 2 / math.comb(len(a) + len(b), len(a)) if means["difference"] else 1.0, None
    return {**means, "ci95": interval, "p": float(min(p, 1)), "spread": spread}


def _means(a: Any, b: Any) -> dict[str, Any]:
    return {
        "a": float(a.mean()),
        "b": float(b.mean()),
        "difference": float(b.mean() - a.mean()),
        "samples": min(len(a), len(b)),
        "probability_of_improvement": probability_of_improvement(a, b),
    }


def probability_of_improvement(a: Any, b: Any) -> float:
    """That one of B's, drawn at random, beats one of A's. A tie counts half."""
    ordered = np.sort(a)
    beaten = np.searchsorted(ordered, b, "left") + np.searchsorted(ordered, b, "right")
    return float(beaten.mean() / 2 / len(a))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(np.argsort(p_values)):
        floor = adjusted[place] = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def samples_to_tell(test: dict[str, Any], tests: int) -> int | None:
    """How many more would most likely show a difference of the size that was seen."""
    if not test["difference"]:
        return None
    quantile = NormalDist().inv_cdf
    z = quantile(1 - ALPHA / tests / 2) + quantile(POWER)
    least = math.log2(2 * tests / ALPHA)  # for a sign test, even if every pair agrees
    needed = max(min(z * test["spread"] / abs(test["difference"]), 1e6) ** 2, least)
    return max(math.ceil(needed) - int(test["samples"]), 1)
