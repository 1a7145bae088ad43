"""Add up a task's records and decide how each is scored, in 21 bytes a record.

A run imports this before its first step, so the intervals and tests are elsewhere.
"""

from __future__ import annotations

import hashlib
import math
from array import array
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from lanewise.settings.gates import COUNTS, METRIC, metrics_in
from lanewise.statistics.metrics import REWARD, SUCCESS, MetricColumn, Sample
from lanewise.store.record import Fault, Record
from lanewise.store.schema import Entry
from lanewise.store.summary import FaultGroup, GameCounts
from lanewise_lanes.batch.seeds import SEED_LIMIT

ABANDONED = "abandoned"
_EPISODES_NAMED = 10
_SUCCEEDED, _FAILED, _ERROR, _UNPLAYED = range(4)


class DrawnGames:
    """Tells, from a task's done episodes, whether it is a game that its seats play as a team."""

    def __init__(self) -> None:
        self._has_draws = self._has_others = self._has_shared_reward = False

    def add(self, record: Record) -> None:
        if record.game and record.game["result"] == "draw":
            self._has_draws = True
            self._has_shared_reward |= record.total_reward not in (0.0, 0.5)
        else:
            self._has_others = True

    @property
    def are_all(self) -> bool:
        return self._has_draws and not self._has_others

    @property
    def are_of_a_team(self) -> bool:
        """Whether every game was drawn, some with a reward that no contest gives for a draw."""
        return self.are_all and self._has_shared_reward


class TaskTotals:
    """Adds up one task's records. All figures come from here, so they count the same episodes."""

    def __init__(self, entry: Entry, score_errors: bool, counts: bool = False) -> None:
        """With `counts`, `steps` and `steps_to_success` are kept though the task names neither."""
        self.entry = entry  # the task's, in run.json
        self.done = self.errors = self.steps = 0
        self.reported = 0  # done episodes that reported success or failure
        self.worst = math.inf  # the lowest reward of a done episode
        self._reward_sum, self.successes = 0.0, 0
        self._score_errors = score_errors
        self._episodes, self._rewards, self._endings = array("q"), array("d"), array("b")
        self._seeds = array("i")
        self._keeps_counts = counts
        self._digests: set[str | None] = set()
        self._results: Counter[tuple[bool, str]] = Counter()  # of games, by who moved first
        self._faults: dict[str, FaultGroup] = {}
        self._draws = DrawnGames()

    @property
    def seats(self) -> int:
        return self.entry.seats

    @property
    def wanted(self) -> int:
        """The planned episodes, or those before the early stop if there was one."""
        return self.entry.stop.at if self.entry.stop else self.entry.episodes

    @property
    def is_stopped(self) -> bool:
        """Whether a rule has stopped the task early."""
        return bool(self.entry.stop)

    @property
    def has_only_draws(self) -> bool:
        return self._draws.are_all

    @property
    def is_cooperative(self) -> bool:
        return self._draws.are_of_a_team

    @property
    def has_success(self) -> bool:
        """Whether it has a success rate. A game that its seats play as a team has none."""
        return bool(self.reported) and not self.is_cooperative

    @property
    def has_one_digest(self) -> bool:
        return self.done > 1 and len(self._digests) == 1

    @property
    def has_only_outcomes(self) -> bool:
        """Whether its rewards only repeat the success or failure that it reports."""
        return bool(self.reported) and {-1.0, 0.0, 0.5, 1.0}.issuperset(self._rewards)

    @property
    def scored(self) -> int:
        """The done episodes, and the errors that are scored."""
        return self.done + (self._endings.count(_ERROR) if self._score_errors else 0)

    @property
    def faults(self) -> list[FaultGroup]:
        return sorted(self._faults.values(), key=lambda group: group.episodes)

    @property
    def games(self) -> dict[str, GameCounts]:
        """The results when moving `first`, and `second`."""
        own = self._results
        return {
            order: GameCounts(
                wins=own[is_first, "win"], draws=own[is_first, "draw"], losses=own[is_first, "loss"]
            )
            for order, is_first in (("first", True), ("second", False))
        }

    @property
    def metric_keys(self) -> list[str]:
        """The metrics that the task records, that its rules test, or that it decides on."""
        entry = self.entry
        return list(dict.fromkeys([*entry.metrics, *metrics_in(entry.require, entry.decide_on)]))

    @cached_property
    def metrics(self) -> dict[str, MetricColumn]:
        """Each metric's column, by key. It must not be asked for before `entry` is final."""
        keys = [*self.metric_keys, *(COUNTS if self._keeps_counts else ())]
        return {key: MetricColumn(key) for key in keys}

    def add(self, record: Record) -> None:
        self.steps += record.steps
        if record.fault is None:
            reward, ending = record.total_reward or 0.0, _SUCCEEDED if record.success else _FAILED
            self.done += 1
            self.reported += record.success is not None
            self.worst = min(self.worst, reward)
            self._reward_sum += reward
            self.successes += bool(record.success)
            if len(self._digests) < 2:
                self._digests.add(record.digest)
            if game := record.game:
                self._results[game["moved_first"], game["result"]] += 1
            self._draws.add(record)
        else:
            reward = record.fault.reward_so_far
            ending = _UNPLAYED if record.fault.code == ABANDONED else _ERROR
            self.errors += 1
            self._group(record, record.fault)
        self._episodes.append(record.episode)
        self._rewards.append(reward)
        self._endings.append(ending)
        self._seeds.append((record.seed or 0) % SEED_LIMIT)
        for column in self.metrics.values():
            column.add(record)

    def running_means(self) -> tuple[float, float] | None:
        """Return the mean reward and success so far, or None. Any thread may call it."""
        return (self._reward_sum / self.done, self.successes / self.done) if self.done else None

    def sample(self, measure: str) -> Sample:
        """Return the values of `success`, `total_reward` or `metrics.KEY` that are scored.

        A done episode that reported no success has failed. An error that is scored has failed too,
        with the lower of its reward so far and the worst done episode's. Where each step costs, a
        crash would otherwise raise the mean. A metric has a value only in done episodes where it is
        a number.
        """
        if measure in (SUCCESS, REWARD):
            return self._sample(measure, _ERROR if self._score_errors else _FAILED, self.worst)
        return self._sample(measure, _FAILED, math.nan)

    def cautious_sample(
        self, measure: str, rivals: Iterable[TaskTotals], lower_is_better: bool = False
    ) -> Sample:
        """Return `sample` with every error given the worst value that any of `rivals` has."""
        if not self.errors:
            return self.sample(measure)
        if measure == REWARD and not lower_is_better:
            return self._sample(measure, _UNPLAYED, self._worst_among(rivals))
        seen = np.concatenate([each.sample(measure).values for each in (self, *rivals)])
        sample = self._sample(measure, _UNPLAYED, math.inf, errors=math.inf)
        ends = (0.0, 1.0) if sample.is_rate or not len(seen) else (seen.min(), seen.max())
        sample.values[np.isinf(sample.values)] = ends[lower_is_better]
        return sample

    def seeds_without(self, measure: str) -> Any:
        """Return the seed of each record in which this was not measured.

        An error that is scored counts for success, as nothing is worse than failing. The reward
        that it is given is no such bound.
        """
        rows = self._rows(_UNPLAYED)
        last_ending = _ERROR if measure == SUCCESS and self._score_errors else _FAILED
        lacks = _taken(self._endings, rows) > last_ending
        if measure.removeprefix(METRIC) not in COUNTS:  # only a success has steps_to_success
            lacks |= np.isnan(self._values(measure, rows, self.worst))
        return _taken(self._seeds, rows)[lacks]

    def outcomes(self, episodes: int) -> bytes:
        """Return a digest of the seeds, endings and rewards of the plan's first episodes."""
        rows = self._rows(_UNPLAYED)
        rows = rows[_taken(self._episodes, rows) < episodes]
        columns = (_taken(own, rows) for own in (self._seeds, self._endings, self._rewards))
        return hashlib.sha256(b"".join(own.astype("<f8").tobytes() for own in columns)).digest()

    def warnings(self, task: str) -> list[str]:
        """Say where the score rests on an assumption."""
        if self.is_cooperative:
            return [
                f"the seats of {task} shared their reward in every game, so there is no win rate; "
                "to have the agent play the whole team, give --opponent self"
            ]
        if 0 < self.reported < self.done:
            return [
                f"{self.done - self.reported:,} of the {self.done:,} done episodes of {task} never "
                "reported success or failure, and count as failures; if that is wrong, have the "
                "environment report it in every episode"
            ]
        if not self.done and self.scored:
            return [
                f"no episode of {task} is done, so its score is only what errors had earned "
                "before they failed, which may be more than a whole episode would"
            ]
        return []

    def _worst_among(self, rivals: Iterable[TaskTotals]) -> float:
        is_settled = self._score_errors and self.done
        return min([self.worst, *(rival.worst for rival in rivals if not is_settled)])

    def _sample(
        self, measure: str, last_ending: int, worst: float, errors: float | None = None
    ) -> Sample:
        """Return the records with a value. Errors have the value `errors`, if that is given."""
        rows = self._rows(last_ending)
        values = self._values(measure, rows, worst)
        if errors is not None:
            values[_taken(self._endings, rows) >= _ERROR] = errors
        if (is_missing := np.isnan(values)).any():
            rows, values = rows[~is_missing], values[~is_missing]
        column = self.metrics.get(measure.removeprefix(METRIC)) if METRIC in measure else None
        is_rate = column.is_rate if column else measure == SUCCESS
        episodes, seeds = _taken(self._episodes, rows), _taken(self._seeds, rows)
        return Sample(episodes, seeds, values, self.seats, is_rate)

    def _rows(self, last_ending: int) -> Any:
        """Return the places of the records that ended no worse than this, in plan order."""
        rows = np.argsort(self._episodes, kind="stable")
        return rows[_taken(self._endings, rows) <= last_ending] if self.errors else rows

    def _values(self, measure: str, rows: Any, worst: float) -> Any:
        if measure == SUCCESS:
            return (_taken(self._endings, rows) == _SUCCEEDED) * 1.0
        if measure == REWARD:
            rewards, is_error = _taken(self._rewards, rows), _taken(self._endings, rows) >= _ERROR
            return np.minimum(rewards, worst, out=rewards, where=is_error)
        column = self.metrics.get(measure.removeprefix(METRIC))
        return _taken(column.values, rows) if column else np.full(len(rows), math.nan)

    def _group(self, record: Record, fault: Fault) -> None:
        group = self._faults.get(fault.fingerprint)
        count, episodes = (group.count, group.episodes) if group else (0, [])
        if group is None or record.episode < episodes[0]:
            group = FaultGroup(
                fingerprint=fault.fingerprint,
                count=count,
                episodes=episodes,
                code=fault.code,
                source=fault.source,
                message=fault.message,
                seed=record.seed,
                step=fault.step,
            )
        named = sorted([*episodes, record.episode])[:_EPISODES_NAMED]
        self._faults[fault.fingerprint] = structs.replace(group, count=count + 1, episodes=named)


def _taken(column: array[Any], rows: Any) -> Any:
    """Return a copy of these rows. No view is kept, as that would stop the column from growing."""
    return np.asarray(column)[rows]
