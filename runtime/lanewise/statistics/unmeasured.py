"""Find where a comparison could not have shown that B is worse. A gate fails there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.reports.wording import label_of
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.methods import FEWEST_RUNS
from lanewise.store.reading import Side

ALL_TASKS = "all tasks"
_MOST_LACKING = 0.1  # of a run's episodes, where that is not B's own doing


def unmeasured(methods: Sequence[Sequence[Side]], found: dict[str, Any]) -> dict[str, str]:
    """Return a reason for each such task of A's. `found` is what the comparison gave."""
    tasks = dict.fromkeys(task for side in methods[0] for task in side.totals_by_task)
    reasons = {task: _reason(methods, task, found) for task in tasks}
    if own := found.get("methods"):
        if min(own["runs"]) < FEWEST_RUNS:
            reasons[ALL_TASKS] = f"each side needs runs of at least {FEWEST_RUNS} trainings"
        elif own["errors_could_explain"] and found["verdict"] != "better":
            reasons[ALL_TASKS] = "errors could account for the gap"
    return {task: reason for task, reason in reasons.items() if reason}


def _reason(methods: Sequence[Sequence[Side]], task: str, found: dict[str, Any]) -> str | None:
    everyone = [*methods[0], *methods[1]]
    for side in everyone:
        if task not in side.totals_by_task:
            return f"{side.name} has not played it"
        if not side.totals_by_task[task].done:
            return f"no episode of {side.name} is done"
    tests = found.get("methods") or found["tasks"].get(task)
    if not tests or task not in tests.get("tasks", [task]):
        return None  # no run of it has the metric
    measure = tests["metric"]
    gaps = [side.totals_by_task[task].seeds_without(measure) for side in everyone]
    of_a = np.concatenate(gaps[: len(methods[0])])
    for place, (side, seeds) in enumerate(zip(everyone, gaps, strict=True)):
        totals, is_of_a = side.totals_by_task[task], place < len(methods[0])
        unplayed = totals.wanted - totals.done - totals.errors
        lacking = len(seeds) + unplayed
        if is_of_a and tests.get("verdict", found["verdict"]) == "better":
            continue
        is_own_doing = not is_of_a and (unplayed or not np.isin(seeds, of_a).all())
        if is_own_doing or lacking > _MOST_LACKING * totals.wanted:
            return (
                f"{label_of(measure)} was not measured in {lacking:,} of the {totals.wanted:,} "
                f"episodes of {side.name}"
            )
    return None if "methods" in found else _why_untold(tests, len(found["tasks"]))


def _why_untold(tests: dict[str, Any], tasks: int) -> str | None:
    """Say so if B is behind, and no gap of any size could have been shown."""
    test = tests[tests["metric"]]
    gap = -test["difference"] if tests["lower_is_better"] else test["difference"]
    if tests["verdict"] != "not shown" or gap >= 0:
        return None
    if tests["errors_could_explain"]:
        return "B is behind, but errors could account for the gap"
    # These are tested by counting, which needs some pairs even if all of them agree.
    is_counted = tests["metric"] == "success" or not test["ci95"]
    if is_counted and test["samples"] < math.log2(2 * tasks / ALPHA):
        return f"B is behind, and {test['samples']:,} seeds are too few to show any gap"
    return None
