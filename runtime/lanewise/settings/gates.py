"""Parse the rules of `--require`, and check a task's summary against them."""

from __future__ import annotations

import math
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
    """Check each rule against a task's summary. A gate fails on what it could not measure.

    If episodes lack a value, the rule must hold whatever they would have scored. One that fails
    only for that reason gives their count as `unmeasured`.
    """
    gates = []
    for found in filter(None, map(_RULE.fullmatch, rules)):
        holds, bound = _COMPARISONS[found[2]], _bound(found)
        value, lacking, extremes = _measured(found[1], task)
        gate = {
            "rule": found[0],
            "value": value,
            "passed": value is not None and holds(value, bound),
        }
        if gate["passed"] and lacking and not all(holds(each, bound) for each in extremes):
            gate.update(passed=False, unmeasured=lacking)
        gates.append(gate)
    return gates


def _measured(name: str, task: dict[str, Any]) -> tuple[float | None, int, tuple[float, float]]:
    """Return a value, how many episodes it leaves out, and its extremes if they were counted."""
    wanted, unbounded = task.get("stopped_at", task["planned"]), (-math.inf, math.inf)
    if name == "errors":
        return (
            task["errors"],
            wanted - task["done"] - task["errors"],
            (task["errors"], wanted - task["done"]),
        )
    if name == "total_reward":
        return task[name]["mean"], wanted - (task["scored"] if task["done"] else 0), unbounded
    if name == "success" and (success := task["success"]):
        wins, lacking = round(success["rate"] * success["measured"]), wanted - success["measured"]
        return success["rate"], lacking, (wins / wanted, (wins + lacking) / wanted)
    metric = (
        task.get("metrics", {}).get(key := name.removeprefix(METRIC)) if METRIC in name else None
    )
    if not metric or metric.get("no_number"):  # which may hide an infinite cost
        return None, wanted, unbounded
    # Only a success has `steps_to_success`, so a failure does not lack it.
    return (
        metric["mean"],
        wanted - (task["done"] if key in COUNTS else metric["measured"]),
        unbounded,
    )


def _bound(found: re.Match[str]) -> float:
    return float(found[3]) / (100 if found[4] else 1)
