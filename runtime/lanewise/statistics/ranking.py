"""Rank the agents of a sweep."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lanewise.statistics.differences import with_errors_counted
from lanewise.statistics.metrics import REWARD, SUCCESS, normalised
from lanewise.statistics.summary import has_references
from lanewise.statistics.totals import TaskTotals


def ranking(runs: Mapping[str, Mapping[str, TaskTotals]]) -> list[str]:
    """Return the runs' names, best first: by success if the tasks report it, then by reward.

    Errors count as failures here, so that no agent leads on the episodes that it survived.
    """
    tasks = list(next(iter(runs.values())))
    by_success = all(any(run[task].reported for run in runs.values()) for task in tasks)

    rows = {name: [run[task] for task in tasks] for name, run in runs.items()}

    def merit(name: str) -> tuple[bool, float, float]:
        own, rivals = rows[name], list(rows.values())
        if not all(totals.scored for totals in own):
            return False, 0.0, 0.0
        is_normalised = len(own) > 1 and has_references(own)
        (rewards,) = with_errors_counted([own], rivals, REWARD)
        scores = [
            normalised(sample.values.mean(), totals.entry.reference if is_normalised else None)
            for sample, totals in zip(rewards, own, strict=True)
        ]
        (successes,) = with_errors_counted([own], [], SUCCESS)
        success = np.mean([each.values.mean() for each in successes]) if by_success else 0.0
        return True, float(success), float(np.mean(scores))

    return sorted(runs, key=merit, reverse=True)
