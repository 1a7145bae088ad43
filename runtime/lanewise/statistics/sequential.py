"""Stop a task once its answer is known. Confidence sequences stay valid at every look."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lanewise.experiment.identity import may_change_success
from lanewise.statistics.intervals import ALPHA as ALPHA
from lanewise.statistics.totals import ABANDONED, DrawnGames
from lanewise.store.record import Record
from lanewise.store.schema import Stop


def _evidence(rate: float, successes: float, count: int) -> float:
    """Return the log of the likelihood ratio against `rate`, mixed over a uniform prior.

    If `rate` is true, the ratio ever reaches 1 / alpha with a chance of alpha at most (Ville's
    inequality). That holds too for values anywhere from 0 to 1.
    """
    failures = count - successes
    mixture = math.lgamma(successes + 1) + math.lgamma(failures + 1) - math.lgamma(count + 2)
    return mixture - successes * math.log(rate) - failures * math.log1p(-rate)


def sequence_interval(successes: float, count: int) -> list[float]:
    """Return a 95% interval for the success rate that holds whenever the task is stopped."""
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


@dataclass(frozen=True)
class Baseline:
    """The run that `--against` names."""

    successes: Mapping[tuple[int, int | None], bool]  # by seed and seat
    differences: Sequence[str] = ()  # between its task and ours
    alpha: float = ALPHA


class StopRule:
    """Decides when a task may stop, from its records in plan order.

    The games of one seed are one sample. An episode that never reported success is a failure once
    the task is known to report it. A team's games have no success, so they decide nothing.
    """

    def __init__(
        self, seats: int, width: float | None, baseline: Baseline | None, score_errors: bool = False
    ) -> None:
        self._obstacle: str | None = None  # why it can no longer decide
        self._reports_success = baseline is not None and not any(
            map(may_change_success, baseline.differences)
        )
        self._seats = seats
        self._width = width
        self._baseline = baseline
        self._score_errors = score_errors
        self._own = self._other = self._count = self._better = self._worse = 0
        self._successes = 0.0
        self._draws = DrawnGames()

    @property
    def obstacle(self) -> str | None:
        """The reason why the rule cannot decide, or None if it only lacks episodes."""
        if self._draws.are_of_a_team:
            return "its seats share their reward, and so it has no win rate"
        is_silent = self._count and not self._reports_success
        return self._obstacle or ("it reported no success or failure" if is_silent else None)

    def add(self, record: Record) -> Stop | None:
        """Count a record. Return the entry's `stop` if the task may stop now, or else None."""
        self._obstacle = self._obstacle or self._obstacle_in(record)
        if self._obstacle:
            return None
        self._reports_success |= record.success is not None
        if not record.fault:
            self._draws.add(record)
        self._own += bool(record.success)
        if self._baseline is not None:
            self._other += self._baseline.successes[record.seed, record.seat]
        if (record.episode + 1) % self._seats:
            return None
        self._count += 1
        self._successes += self._own / self._seats
        self._better += self._own > self._other
        self._worse += self._own < self._other
        self._own = self._other = 0
        if self.obstacle or not (reason := self._reason()):
            return None
        interval = sequence_interval(self._successes, self._count)
        stop = Stop(record.episode + 1, reason, list(interval))
        if self._baseline is not None and self._baseline.differences and reason != "width":
            stop.differences = list(self._baseline.differences)
        return stop

    def _reason(self) -> str | None:
        evidence = _evidence(0.5, self._better, self._better + self._worse)
        if self._baseline is not None and evidence >= -math.log(self._baseline.alpha):
            return "better" if self._better > self._worse else "worse"
        if self._width is None:
            return None
        low, high = sequence_interval(self._successes, self._count)
        return "width" if high - low <= self._width else None

    def _obstacle_in(self, record: Record) -> str | None:
        if record.fault and not (self._score_errors and record.fault.code != ABANDONED):
            return f"episode {record.episode} is an error"
        if self._baseline and (record.seed, record.seat) not in self._baseline.successes:
            return f"the other run has no success or failure for seed {record.seed}"
        return None
