"""Stop a task when its answer is known, by confidence sequences, which may be looked at always."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lanewise.results.record import Record

ALPHA = 0.05


def _evidence(rate: float, successes: float, count: int) -> float:
    """The log of the likelihood ratio against `rate`, mixed over a uniform prior.

    If `rate` is true, the ratio ever reaches 1 / alpha with a chance of alpha at most (Ville's
    inequality). That holds too for values anywhere from 0 to 1.
    """
    failures = count - successes
    mixture = math.lgamma(successes + 1) + math.lgamma(failures + 1) - math.lgamma(count + 2)
    return mixture - successes * math.log(rate) - failures * math.log1p(-rate)


def sequence_interval(successes: float, count: int) -> list[float]:
    ends = []
    for end in (0.0, 1.0):
        inside, outside = successes / count, end
        while abs(inside - outside) > 1e-10:
            middle = (inside + outside) / 2
            if _evidence(middle, successes, count) < -math.log(ALPHA):
                inside = middle
            else:
                outside = middle
        ends.append(outside)
    return ends


class StopRule:
    """Give it a task's records in plan order. One seed's games are one sample."""

    def __init__(
        self,
        seats: int,
        width: float | None,
        baseline: Mapping[tuple[int, int | None], bool | None] | None,
        alpha: float = ALPHA,
    ) -> None:
        """`baseline` is another run's success, by seed and seat."""
        self.obstacle: str | None = None  # why it can no longer decide
        self._seats = seats
        self._width = width
        self._baseline = baseline
        self._alpha = alpha
        self._own = self._other = self._count = self._better = self._worse = 0
        self._successes = 0.0

    def add(self, record: Record) -> dict[str, Any] | None:
        """The reason to stop after this record, if there is one."""
        self.obstacle = self.obstacle or self._obstacle(record)
        if self.obstacle:
            return None
        self._own += bool(record.success)
        if self._baseline is not None:
            self._other += bool(self._baseline[record.seed, record.seat])
        if (record.episode + 1) % self._seats:
            return None
        self._count += 1
        self._successes += self._own / self._seats
        self._better += self._own > self._other
        self._worse += self._own < self._other
        self._own = self._other = 0
        if not (reason := self._reason()):
            return None
        interval = sequence_interval(self._successes, self._count)
        return {"at": record.episode + 1, "reason": reason, "ci95": interval}

    def _reason(self) -> str | None:
        differing = self._better + self._worse
        if self._baseline is not None and _evidence(0.5, self._better, differing) >= -math.log(
            self._alpha
        ):
            return "better" if self._better > self._worse else "worse"
        if self._width is None:
            return None
        low, high = sequence_interval(self._successes, self._count)
        return "width" if high - low <= self._width else None

    def _obstacle(self, record: Record) -> str | None:
        if record.fault:
            return f"episode {record.episode} is an error"
        if record.success is None:
            return f"episode {record.episode} reported no success or failure"
        if self._baseline is not None and self._baseline.get((record.seed, record.seat)) is None:
            return f"the other run has no success or failure for seed {record.seed}"
        return None
