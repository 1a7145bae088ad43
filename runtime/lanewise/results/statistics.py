"""Intervals at 95%."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.results.record import json_safe

_Z = NormalDist().inv_cdf(0.975)


def mean_with_interval(values: NDArray[np.float64]) -> dict[str, Any]:
    """The mean, the sample standard deviation and a t interval; null where too few to say."""
    count = len(values)
    if count < 2:
        return {"mean": float(values[0]) if count else None, "std": None, "ci95": None}
    from scipy.special import stdtrit  # slow to import, so not before it is needed

    with np.errstate(over="ignore", invalid="ignore"):
        mean, std = float(values.mean()), float(values.std(ddof=1))
    half = float(stdtrit(count - 1, 0.975)) * std / math.sqrt(count)
    interval = [mean - half, mean + half] if math.isfinite(half) else None
    return {"mean": json_safe(mean), "std": json_safe(std), "ci95": interval}


def wilson_interval(successes: int, count: int) -> list[float]:
    centre = successes + _Z**2 / 2
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4)
    low, high = (centre - half) / (count + _Z**2), (centre + half) / (count + _Z**2)
    return [low if successes else 0.0, high if successes < count else 1.0]
