"""Parse the rules of `--require`, and check a task's summary against them."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any

METRIC = "metrics."  # before a key, in a rule and in --metric
COUNTS = ("steps", "steps_to_success")  # metrics that every record holds

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(
    r"\s*(success|total_reward|errors|metrics\.[^<>=]*[^<>=\s])\s*(>=|<=|>|<)"
    r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(%?)\s*"
)
WANTED = (
    "rules such as 'success>=0.9', 'total_reward>=450', 'errors<=0' or 'metrics.cost:sum<=25'; "
    "success is from 0 to 1"
)


def is_rule(rule: Any) -> bool:
    found = _RULE.fullmatch(rule) if isinstance(rule, str) else None
    if found and found[1] == "success":
        return 0 <= _bound(found) <= 1
    return bool(found and (found[1].startswith(METRIC) or not found[4]))


def metrics_in(rules: Iterable[str]) -> list[str]:
    """Return the keys of the metrics that the rules test."""
    names = [found[1] for found in map(_RULE.fullmatch, rules) if found]
    return [name.removeprefix(METRIC) for name in names if name.startswith(METRIC)]


def metrics_to_record(metrics: Iterable[str], rules: Iterable[str]) -> tuple[str, ...]:
    """Return `metrics`, followed by any others that a lane must record for the rules."""
    given = tuple(metrics)
    return (*given, *dict.fromkeys(k for k in metrics_in(rules) if k not in (*given, *COUNTS)))


def check_gates(rules: Iterable[str], task: dict[str, Any]) -> list[dict[str, Any]]:
    """Check each rule against a task's summary. A value that was not measured fails.

    So does a metric that was no number in any episode, as that may hide an infinite cost.
    """
    values = {
        "success": task["success"] and task["success"]["rate"],
        "total_reward": task["total_reward"]["mean"],
        "errors": task["errors"],
    }
    for key, metric in task.get("metrics", {}).items():
        values[METRIC + key] = None if metric.get("no_number") else metric["mean"]
    gates = []
    for found in filter(None, map(_RULE.fullmatch, rules)):
        value = values.get(found[1])
        passed = value is not None and _COMPARISONS[found[2]](value, _bound(found))
        gates.append({"rule": found[0], "value": value, "passed": passed})
    return gates


def _bound(found: re.Match[str]) -> float:
    return float(found[3]) / (100 if found[4] else 1)
