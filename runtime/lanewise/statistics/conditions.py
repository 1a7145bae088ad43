"""Measure how each condition of a task differs from its first, on the same seeds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.settings.gates import METRIC
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.samples import difference
from lanewise.statistics.totals import TaskTotals
from lanewise.store.record import json_safe


def base_of(name: str, totals: TaskTotals) -> str:
    """Return the name of the task that this is a condition of, or else its own."""
    return str(totals.entry.get("base_task") or name)


def from_first(totals_by_task: Mapping[str, TaskTotals]) -> dict[str, dict[str, Any]]:
    """Return the paired differences of each condition, other than the first of its task."""
    firsts: dict[str, str] = {}
    found = {}
    for name, own in totals_by_task.items():
        if "condition" in own.entry and firsts.setdefault(base_of(name, own), name) != name:
            first = totals_by_task[first_name := firsts[base_of(name, own)]]
            has_success = first.has_success and own.has_success
            found[name] = {
                "task": first_name,
                REWARD: _paired(first, own, REWARD),
                SUCCESS: _paired(first, own, SUCCESS) if has_success else None,
                "metrics": {key: _paired(first, own, METRIC + key) for key in own.metric_keys},
            }
    return found


def _paired(first: TaskTotals, own: TaskTotals, measure: str) -> Any:
    test = difference(first.sample(measure), own.sample(measure), is_paired=True)
    kept = ("difference", "ci95", "all_equal", "p", "samples")
    return test and json_safe({key: test[key] for key in kept if key in test})
