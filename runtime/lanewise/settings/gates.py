"""Parse the rules of `--require`, and the names of what they and `--decide-on` measure."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

METRIC = "metrics."  # before a key, in a rule and in --metric
COUNTS = ("steps", "steps_to_success")  # metrics that every record holds
NO_BOUNDS = "none"  # as --bounds, so that --reference is not taken for them
ENDS = ("low", "high")  # of a mean's interval

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = (  # compiled on use, as most runs have no gate
    r"\s*(?:(?P<figure>low|high|median|p(?:100|\d\d?(?:\.\d+)?))\(\s*)?"
    r"(?P<measure>success|total_reward|errors|metrics\.[^<>=]*[^<>=\s])(?(figure)\s*\))"
    r"\s*(?P<sign>>=|<=|>|<)\s*(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?P<percent>%?)\s*"
)
WANTED = (
    "rules such as 'success>=0.9', 'total_reward>=450', 'errors<=0', 'metrics.cost:sum<=25', "
    "'p5(total_reward)>=100' or 'low(success)>=0.8'; success is from 0 to 1, and has no percentile"
)


class Requirement(NamedTuple):
    """One rule. `measure` is `success`, `total_reward`, `errors` or `metrics.KEY`."""

    text: str
    measure: str
    figure: str | None  # one of `ENDS`, `median` or a percentile such as `p5`; None is the mean
    compare: Callable[[float, float], bool]
    bound: float

    @property
    def percentile(self) -> float | None:
        if self.figure is None or self.figure in ENDS:
            return None
        return 50.0 if self.figure == "median" else float(self.figure[1:])

    def holds(self, value: float) -> bool:
        return self.compare(value, self.bound)


def requirements(rules: Iterable[str]) -> list[Requirement]:
    return [
        Requirement(own[0], own["measure"], own["figure"], _COMPARISONS[own["sign"]], _bound(own))
        for own in filter(None, (re.fullmatch(_RULE, rule) for rule in rules))
    ]


def is_rule(rule: Any) -> bool:
    if not (isinstance(rule, str) and (found := re.fullmatch(_RULE, rule))):
        return False
    if found["measure"] == "success":
        return 0 <= _bound(found) <= 1 and found["figure"] in (None, *ENDS)
    if found["measure"] == "errors" and found["figure"]:
        return False
    return found["measure"].startswith(METRIC) or not found["percent"]


def is_measure(name: Any) -> bool:
    """Return whether this is `success`, `total_reward` or `metrics.KEY`."""
    is_metric = isinstance(name, str) and name.startswith(METRIC) and name != METRIC
    return is_metric or name in ("success", "total_reward")


def metrics_in(rules: Iterable[str], decide_on: str | None) -> list[str]:
    """Return the keys of the metrics that the rules test, or that the task decides on."""
    names = [*(rule.measure for rule in requirements(rules)), decide_on or ""]
    return [name.removeprefix(METRIC) for name in names if name.startswith(METRIC)]


def metrics_to_record(metrics: Iterable[str], needed: Iterable[str]) -> tuple[str, ...]:
    """Return `metrics`, followed by any others that a lane must record, as they are `needed`."""
    given = tuple(metrics)
    return (*given, *dict.fromkeys(key for key in needed if key not in (*given, *COUNTS)))


def _bound(found: re.Match[str]) -> float:
    return float(found["bound"]) / (100 if found["percent"] else 1)
