"""Choose the conditions of `--search`, to find the mildest that fail. There is no I/O here.

It opens with each setting alone at the ends of its range, and with all at their harshest. Then
Optuna's TPE proposes conditions in rounds. Until something fails, it heads for low scores, and
after that for mild failures.

One failure may be luck, so a condition is taken only once it has failed on several seeds in a row.
It is then eased, one setting at a time, for as long as it still does.

A round depends only on the plan's seed and on the episodes before it, taken in plan order. So
lanes and timing change nothing, and a resumed search finds its way by the records.
"""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.settings.ranges import Choices, Condition, Range, Ranges
from lanewise_lanes.wire.conditions import NEUTRAL

Point = Any  # an array with a number from 0 to 1 for each setting

_ROUND, _RANDOM_ROUNDS, _ROUNDS_BEFORE_EASING = 8, 2, 4
_TRIES = (2, 4)  # a condition has to fail in all of these; most are dropped after the first two
_HALVINGS = 4
_NEIGHBOURS = 4
_MOST_TOLD = 400  # of the trials, since the optimiser's time grows with them


@dataclass(frozen=True)
class Trial:
    """What one episode of a search showed."""

    point: Point
    has_failed: bool
    score: tuple[float, ...]  # the lower, the nearer it came to failing


def mildest_of(ranges: Ranges) -> Condition:
    """Return the condition from which harshness is measured."""

    def mildest(name: str, axis: Range | Choices) -> Any:
        if isinstance(axis, Choices):
            return axis.values[0]
        wanted = NEUTRAL.get(name, 0) if axis.mildest is None else axis.mildest
        return axis.value(axis.point(min(max(wanted, axis.low), axis.high)))

    return {name: mildest(name, axis) for name, axis in ranges.axes.items()}


class Search:
    """One task's search. Play each of `rounds`, and `add` its episodes before taking the next."""

    def __init__(self, ranges: Ranges, seed: int) -> None:
        self._ranges, self._seed = ranges, seed
        self._mildest = self._point_of(mildest_of(ranges))
        self._trials: list[Trial] = []
        self._proposed: list[Trial] = []  # the optimiser's own, with no repeats of a point
        self._tested: set[bytes] = set()
        self._best: Point | None = None

    def add(self, condition: Mapping[str, Any], has_failed: bool, score: tuple[float, ...]) -> None:
        self._trials.append(Trial(self._point_of(condition), has_failed, score))

    @property
    def found(self) -> Point:
        """The mildest point that kept failing or, if there is none, the likeliest to fail."""
        if self._best is not None:
            return self._best
        ranked = self._ranked(self._trials)
        return next((t for t in ranked if t.point.tobytes() not in self._tested), ranked[0]).point

    def rounds(self) -> Iterator[list[Point]]:
        """Yield the points to play, without end. How many episodes are left changes none."""
        yield (opening := self._opening())
        for trial in self._trials[: len(opening)]:
            is_alone = np.count_nonzero(trial.point - self._mildest) <= 1
            if trial.has_failed and (is_alone or self._best is None):
                yield from self._follow(trial.point)
        while True:
            yield self._ask()
            self._proposed += self._trials[-_ROUND:]
            if len(self._proposed) < _ROUNDS_BEFORE_EASING * _ROUND:
                continue
            for trial in self._ranked(self._proposed):
                is_new = trial.point.tobytes() not in self._tested
                if trial.has_failed and is_new and self._is_milder(trial.point):
                    yield from self._follow(trial.point)
                    break

    def _opening(self) -> list[Point]:
        low, high = (self._snapped(np.full(len(self._mildest), end)) for end in (0.0, 1.0))
        alone = np.eye(len(low), dtype=bool)
        points = [np.where(own, end, self._mildest) for own in alone for end in (high, low)]
        harshest = np.where(high - self._mildest >= self._mildest - low, high, low)
        return list(
            {point.tobytes(): point for point in [self._mildest, *points, harshest]}.values()
        )

    def _follow(self, point: Point) -> Iterator[list[Point]]:
        if (yield from self._keeps_failing(point)):
            yield from self._ease(point)

    def _keeps_failing(self, point: Point) -> Generator[list[Point], None, bool]:
        self._tested.add(point.tobytes())
        for count in _TRIES:
            yield [point] * count
            trials = self._trials[-count:]
            # A resumed folder may hold other conditions, if an error has since been played again.
            if not all(each.has_failed and (each.point == point).all() for each in trials):
                return False
        if self._is_milder(point):
            self._best = point
        return True

    def _ease(self, point: Point) -> Iterator[list[Point]]:
        """Try each setting at its mildest, and then halve the gaps to what is too mild to fail."""
        too_mild = self._mildest.copy()
        for halving in range(1 + _HALVINGS):
            for index in np.argsort(-np.abs(point - too_mild), kind="stable"):
                if not self._is_milder(too_mild):
                    return
                eased = point.copy()
                eased[index] = (point[index] + too_mild[index]) / 2 if halving else too_mild[index]
                eased = self._snapped(eased)
                if eased[index] == point[index] or (halving and eased[index] == too_mild[index]):
                    continue
                if (yield from self._keeps_failing(eased)):
                    point = eased
                else:
                    too_mild[index] = eased[index]

    def _ask(self) -> list[Point]:
        import optuna

        scales: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.FloatDistribution(0, 1) for name in sorted(self._ranges.axes)
        }
        seed = int(np.random.SeedSequence([self._seed, len(self._trials)]).generate_state(1)[0])
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_ROUNDS * _ROUND, multivariate=True
                )
            # A new study each time, since every trial may change the ranks of the others.
            study = optuna.create_study(sampler=sampler)
            for rank, trial in enumerate(self._ranked(self._proposed)):
                values = dict(zip(self._ranges.axes, trial.point.tolist(), strict=True))
                told = optuna.trial.create_trial(params=values, distributions=scales, value=rank)
                study.add_trial(told)
            asked = [study.ask(scales).params for _ in range(_ROUND)]
        finally:
            optuna.logging.set_verbosity(verbosity)
        return [np.array([each[name] for name in self._ranges.axes]) for each in asked]

    def _ranked(self, trials: list[Trial]) -> list[Trial]:
        """Return the latest trials, the most wanted first.

        First come failures among other failures, the mildest first. Then come the lone failures,
        which may be luck, and then the successes, each by their scores. Harshness breaks a tie.
        """
        trials = trials[-_MOST_TOLD:]
        points = np.array([trial.point for trial in trials])
        failures = np.array([trial.has_failed for trial in trials])

        def rank(trial: Trial) -> tuple[float, ...]:
            harshness = self._harshness(trial.point)
            if not trial.has_failed:
                return 2, *trial.score, -harshness
            nearest = np.argsort(np.abs(points - trial.point).sum(1), kind="stable")
            is_lone = failures[nearest[1 : 1 + _NEIGHBOURS]].sum() * 2 < _NEIGHBOURS
            return (1, *trial.score, -harshness) if is_lone else (0, harshness)

        return sorted(trials, key=rank)

    def _is_milder(self, point: Point) -> bool:
        return self._best is None or self._harshness(point) < self._harshness(self._best)

    def _snapped(self, point: Point) -> Point:
        """Return the point of the values that are played for this one, which are rounded."""
        return self._point_of(self._ranges.at(point))

    def _harshness(self, point: Point) -> float:
        return float(np.abs(point - self._mildest).sum())

    def _point_of(self, condition: Mapping[str, Any]) -> Point:
        point = [axis.point(condition[name]) for name, axis in self._ranges.axes.items()]
        return np.clip(point, 0, 1)
