"""Describe what a mean hides: the middle and the low end of a task's rewards."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.statistics.samples import Sample
from lanewise.store.record import json_safe

_FAR = 3  # standard deviations from the mean
_MOST = 2 / 3  # of the variance
_SEEDS_NAMED = 3


def tails(values: Any) -> dict[str, Any]:
    """Return the median, the 5th percentile, and the mean of the lowest tenth, rounded up."""
    if not len(values):
        return dict.fromkeys(("median", "p5", "worst_tenth"))
    ordered = np.sort(values)
    with np.errstate(over="ignore", invalid="ignore"):
        worst = ordered[: -(-len(ordered) // 10)].mean()
        p5, median = np.percentile(ordered, [5, 50], overwrite_input=True)
    return dict(json_safe({"median": median, "p5": p5, "worst_tenth": worst}))


def few_dominate(task: str, rewards: Sample) -> str | None:
    """Say so if the episodes that lie far from the mean make up most of the variance."""
    if len(rewards) < 2:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        squares = rewards.values - rewards.values.mean()
        whole = float(np.square(squares, out=squares).sum())
    far = np.flatnonzero(squares > _FAR**2 * whole / (len(rewards) - 1))
    is_rounding = np.ptp(rewards.values) <= 1e-9 * abs(rewards.values[0])
    if is_rounding or not len(far) or (share := squares[far].sum() / whole) < _MOST:
        return None
    farthest = far[np.argsort(-squares[far], kind="stable")[:_SEEDS_NAMED]]
    named = ", ".join(
        f"episode {rewards.episodes[row]} scored {rewards.values[row]:,.6g}" for row in farthest
    )
    return (
        f"a few episodes dominate the spread of {task}: {share:.0%} of the reward's variance comes "
        f"from {len(far):,} of {len(rewards):,} ({named}), so the mean says little of a usual "
        "episode; see the median and the worst tenth"
    )
