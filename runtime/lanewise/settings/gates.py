"""Parse the rules of `--require`, and check a task's summary against them."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(
    r"\s*(success|total_reward|errors)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(%?)\s*"
)
WANTED = "rules such as 'success>=0.9', 'total_reward>=450' or 'errors<=0'; success is from 0 to 1"


def is_rule(rule: Any) -> bool:
    found = _RULE.fullmatch(rule) if isinstance(rule, str) else None
    return bool(found and (0 <= _bound(found) <= 1 if found[1] == "success" else not found[4]))


def check_gates(rules: Iterable[str], task: dict[str, Any]) -> list[dict[str, Any]]:
    """Check each rule against a task's summary. A value that was not measured fails."""
    values = {
        "success": task["success"] and task["success"]["rate"],
        "total_reward": task["total_reward"]["mean"],
        "errors": task["errors"],
    }
    gates = []
    for found in filter(None, map(_RULE.fullmatch, rules)):
        value = values[found[1]]
        passed = value is not None and _COMPARISONS[found[2]](value, _bound(found))
        gates.append({"rule": found[0], "value": value, "passed": passed})
    return gates


def _bound(found: re.Match[str]) -> float:
    return float(found[3]) / (100 if found[4] else 1)
