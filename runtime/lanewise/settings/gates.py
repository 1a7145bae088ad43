"""Parse the rules of `--require`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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


class Requirement(NamedTuple):
    """One rule. `measure` is `success`, `total_reward`, `errors` or `metrics.KEY`."""

    text: str
    measure: str
    compare: Callable[[float, float], bool]
    bound: float

    def holds(self, value: float) -> bool:
        return self.compare(value, self.bound)


def requirements(rules: Iterable[str]) -> list[Requirement]:
    matches = filter(None, map(_RULE.fullmatch, rules))
    return [Requirement(each[0], each[1], _COMPARISONS[each[2]], _bound(each)) for each in matches]


def is_rule(rule: Any) -> bool:
    found = _RULE.fullmatch(rule) if isinstance(rule, str) else None
    if found and found[1] == "success":
        return 0 <= _bound(found) <= 1
    return bool(found and (found[1].startswith(METRIC) or not found[4]))


def metrics_in(rules: Iterable[str]) -> list[str]:
    """Return the keys of the metrics that the rules test."""
    names = [rule.measure for rule in requirements(rules)]
    return [name.removeprefix(METRIC) for name in names if name.startswith(METRIC)]


def metrics_to_record(metrics: Iterable[str], rules: Iterable[str]) -> tuple[str, ...]:
    """Return `metrics`, followed by any others that a lane must record for the rules."""
    given = tuple(metrics)
    return (*given, *dict.fromkeys(k for k in metrics_in(rules) if k not in (*given, *COUNTS)))


def _bound(found: re.Match[str]) -> float:
    return float(found[3]) / (100 if found[4] else 1)
