"""Stop a task once its answer is known. Confidence sequences stay valid at every look."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.experiment.identity import may_change_success
from lanewise.settings.gates import METRIC, NO_BOUNDS
from lanewise.statistics.betting import FEWEST_UNBOUNDED, MeanSequence
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.metrics import REWARD, SUCCESS, label_of, metric_in
from lanewise.statistics.totals import ABANDONED, DrawnGames
from lanewise.store.record import Record
from lanewise.store.schema import Entry, Stop
from lanewise.text import span
from lanewise_lanes.errors import InputError

_TRUE_AND_FALSE = "the range of true and false"
_WIDE = 15  # standard deviations of an episode, from one bound to the other


def next_look(count: int) -> int:
    """Return after how many seeds a mean is looked at again. A look costs half a millisecond."""
    return count + 1 + count // 50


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

    values: Mapping[tuple[int, int | None], float]  # by seed and seat
    differences: Sequence[str] = ()  # between its task and ours
    alpha: float = ALPHA


class StopRule:
    """Decides when a task may stop, from its records in plan order.

    The games of one seed are one sample. An episode that never reported success is a failure once
    the task is known to report it. A team's games have no success, so they decide nothing by it.
    """

    def __init__(self, entry: Entry, baseline: Baseline | None, score_errors: bool = False) -> None:
        self._entry = entry
        self._measure = entry.decide_on or SUCCESS
        self._baseline = baseline
        self._score_errors = score_errors and self._measure == SUCCESS
        self._obstacle: str | None = None  # why it can no longer decide
        self._reports_success = baseline is not None and not any(
            map(may_change_success, baseline.differences)
        )
        self._draws = DrawnGames()
        self._own = self._other = 0.0  # of the seed that is under way
        self._count = self._better = self._worse = self._next_look = 0
        self._total = 0.0
        self._values, self._gaps = MeanSequence(), MeanSequence()
        self._bounds, self._bounds_name = _bounds_of(entry)
        self._other_deviation = 0.0
        if baseline is not None:
            self._other_deviation = float(np.std(list(baseline.values.values())))
            for (seed, _), value in baseline.values.items():
                self._check_bounds(value, f"seed {seed} in {entry.against}")

    def add(self, record: Record) -> Stop | None:
        """Count a record. Return the entry's `stop` if the task may stop now, or else None.

        Raise `InputError` for a value outside the bounds, and decide nothing from then on.
        """
        value = self._value_of(record)
        self._obstacle = self._obstacle or self._obstacle_in(record, value)
        if self._obstacle:
            return None
        self._check_bounds(value, f"episode {record.episode} of {self._entry.name}")
        self._reports_success |= record.success is not None
        if not record.fault:
            self._draws.add(record)
        self._own += value
        if self._baseline is not None:
            self._other += self._baseline.values[record.seed, record.seat]
        if (record.episode + 1) % self._entry.seats:
            return None
        self._end_seed()
        if self._lacks_success():
            return None
        is_look = self._count >= self._next_look
        if is_look:
            self._next_look = next_look(self._count)
        is_look |= record.episode + 1 == self._entry.episodes
        if not (reason := self._verdict(is_look) or self._by_width(is_look)):
            return None
        stop = Stop(record.episode + 1, reason, self._interval() or [])
        if self._baseline is not None and reason != "width":
            stop.differences = list(self._baseline.differences)
            stop.gap = [] if self._counts_wins else self._gap() or []
        return stop

    def why_undecided(self) -> str | None:
        """Say why the task has not stopped. For success, a mere lack of episodes needs no word."""
        if why := self._obstacle or self._lacks_success():
            return why
        if self._counts_wins or not self._count:
            return None
        label = label_of(self._measure)
        if not (self._bounds or self._deviation):
            return (
                f"every episode had the same {label}, so nothing shows how far one can "
                "stray; give --bounds LOW,HIGH"
            )
        if interval := self._gap() if self._baseline else self._interval():
            what = f"the difference in its {label}" if self._baseline else f"its {label}"
            return f"{what} could still lie anywhere from {span(interval)}; play more episodes"
        return f"it needs {FEWEST_UNBOUNDED} seeds or more without --bounds; play more episodes"

    def why_slow(self) -> str | None:
        """Say so, if the user's bounds are so wide that they will set the count of episodes."""
        is_stated = self._bounds_name not in ("", _TRUE_AND_FALSE)
        if not (is_stated and self._bounds and self._deviation) or self._count < FEWEST_UNBOUNDED:
            return None
        if (width := self._bounds[1] - self._bounds[0]) < _WIDE * self._deviation:
            return None
        return (
            f"{self._bounds_name} span {width / self._deviation:,.0f} standard deviations of its "
            f"{label_of(self._measure)}, and it takes many episodes to rule out a rare one that "
            "far off. If none is to be feared, --bounds none stops far sooner"
        )

    @property
    def _counts_wins(self) -> bool:
        """Whether it is enough to count the seeds on which each run did better."""
        return self._measure == SUCCESS and self._entry.no_worse_by is None

    @property
    def _deviation(self) -> float:
        return max(self._values.deviation, self._other_deviation)

    def _value_of(self, record: Record) -> float:
        if self._measure == SUCCESS:
            return float(bool(record.success))
        if self._measure == REWARD:
            return record.total_reward or 0.0
        key = self._measure.removeprefix(METRIC)
        if not (record.episode or self._bounds) and type(record.metrics.get(key)) is bool:
            self._bounds, self._bounds_name = (0.0, 1.0), _TRUE_AND_FALSE
        return metric_in(record, key)

    def _obstacle_in(self, record: Record, value: float) -> str | None:
        if record.fault and not (self._score_errors and record.fault.code != ABANDONED):
            return f"episode {record.episode} is an error"
        if not math.isfinite(value):
            return f"episode {record.episode} has no number for {label_of(self._measure)}"
        if self._baseline and (record.seed, record.seat) not in self._baseline.values:
            return f"the other run has no {label_of(self._measure)} for seed {record.seed}"
        return None

    def _lacks_success(self) -> str | None:
        if self._measure != SUCCESS:
            return None
        fix = "; --decide-on total_reward stops by the reward"
        if self._draws.are_of_a_team:
            return f"its seats share their reward, and so it has no win rate{fix}"
        is_silent = self._count and not self._reports_success
        return f"it reported no success or failure{fix}" if is_silent else None

    def _check_bounds(self, value: float, where: str) -> None:
        if self._bounds and not self._bounds[0] <= value <= self._bounds[1]:
            self._obstacle = "a value was outside its bounds"
            raise InputError(
                f"the {label_of(self._measure)} of {where} is {value:.12g}, which is outside "
                "{}, {:.12g} to {:.12g}. ".format(self._bounds_name, *self._bounds)
                + "Give --bounds LOW,HIGH that hold for every episode, or --bounds none"
            )

    def _end_seed(self) -> None:
        own, other = self._own / self._entry.seats, self._other / self._entry.seats
        self._own = self._other = 0.0
        self._count += 1
        self._total += own
        self._better += own > other
        self._worse += own < other
        if not self._counts_wins:
            self._values.add(own)
            self._gaps.add(own - other)

    def _verdict(self, is_look: bool) -> str | None:
        """Return `better`, `worse` or `no_worse`, once that is shown."""
        if self._baseline is None:
            return None
        if self._counts_wins:
            evidence = _evidence(0.5, self._better, self._better + self._worse)
            if evidence < -math.log(self._baseline.alpha):
                return None
            return "better" if self._better > self._worse else "worse"
        if not (is_look and (gap := self._gap())):
            return None
        least, most = (-gap[1], -gap[0]) if self._entry.lower_is_better else gap
        allowed = -(self._entry.no_worse_by or 0.0)
        if least > allowed:
            return "better" if least > 0 else "no_worse"
        return "worse" if most < allowed else None

    def _by_width(self, is_look: bool) -> str | None:
        width = self._entry.until_width
        if width is None or not (is_look or self._measure == SUCCESS):
            return None
        interval = self._interval()
        return "width" if interval and interval[1] - interval[0] <= width else None

    def _interval(self) -> list[float] | None:
        """Return the interval of this run's own mean."""
        if self._measure == SUCCESS:
            return sequence_interval(self._total, self._count)
        if self._bounds:
            return self._values.within(self._bounds, ALPHA)
        return self._values.unbounded(self._deviation, ALPHA)

    def _gap(self) -> list[float] | None:
        """Return the interval of this run's mean less the other's."""
        assert self._baseline is not None
        if self._bounds:
            widest = self._bounds[1] - self._bounds[0]
            return self._gaps.within((-widest, widest), self._baseline.alpha)
        return self._gaps.unbounded(self._deviation, self._baseline.alpha)


def _bounds_of(entry: Entry) -> tuple[tuple[float, float] | None, str]:
    """Return the bounds of what the task decides on, if it has any, and where they are from."""
    if entry.decide_on in (None, SUCCESS):
        return (0.0, 1.0), ""
    if isinstance(entry.bounds, list):
        return (entry.bounds[0], entry.bounds[1]), "--bounds"
    if entry.reference and entry.decide_on == REWARD and entry.bounds != NO_BOUNDS:
        return (min(entry.reference), max(entry.reference)), "the bounds that --reference gives"
    return None, ""
