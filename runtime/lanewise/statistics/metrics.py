"""Name the measures of an episode, and hold their values over a task's episodes."""

from __future__ import annotations

import math
from array import array
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.settings.gates import COUNTS, METRIC, is_measure
from lanewise.store.record import Record
from lanewise.text import printable
from lanewise_lanes.errors import InputError
from lanewise_lanes.value_classes import value_class

SUCCESS, REWARD = "success", "total_reward"


def check_measure(name: Any, lower_is_better: bool = False) -> None:
    """Raise `InputError` unless `name` is None, `success`, `total_reward` or `metrics.KEY`."""
    if not (name is None or is_measure(name)):
        is_key = isinstance(name, str) and name not in ("", METRIC)
        example = f", as in {METRIC}{name:.60}" if is_key else ""
        raise InputError(
            f"--metric is {name!r:.60}; give {SUCCESS}, {REWARD} or {METRIC}KEY{example}"
        )
    if lower_is_better and name is None:
        raise InputError("--lower-is-better needs --metric, to say what should be low")


def label_of(measure: str) -> str:
    """Return what people call `success`, `total_reward` or `metrics.KEY`."""
    return "reward" if measure == "total_reward" else printable(measure.removeprefix(METRIC))


def direction_of(measure: str, lower_is_better: bool, after: str) -> str:
    """Name what a verdict rests on, after those words, unless it is a score that should be high."""
    if measure in (SUCCESS, REWARD) and not lower_is_better:
        return ""
    return f"{after}{label_of(measure)} ({'lower' if lower_is_better else 'higher'} is better)"


def normalised(score: Any, reference: Any) -> Any:
    """Return the score on a scale from 0 at the low `reference` to 1 at the high one, if any."""
    return score if reference is None else (score - reference[0]) / (reference[1] - reference[0])


@value_class
class Sample:
    """Arrays with an entry for each episode that has a value, in plan order."""

    episodes: Any
    seeds: Any
    values: Any
    seats: int = 1
    is_rate: bool = False  # whether the values stand for true and false

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Any) -> Sample:
        return replace(
            self, episodes=self.episodes[rows], seeds=self.seeds[rows], values=self.values[rows]
        )

    def by_seed(self) -> Any:
        """Return a value for each seed, which in a game is the mean over its seats."""
        if self.seats == 1:
            return self.values
        places = np.unique(self.seeds, return_inverse=True)[1]
        return np.bincount(places, self.values) / np.bincount(places)


class MetricColumn:
    """One metric's value in each of a task's records, in 8 bytes. NaN stands for no value."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.values = array("d")
        self.measured = 0  # episodes in which it is a number
        self.no_number = 0  # episodes in which it is something else
        self.first_no_number = 0  # the first of those in plan order
        self._flags = 0

    @property
    def is_rate(self) -> bool:
        """Whether it is always true or false, so that its mean is a rate."""
        return 0 < self._flags == self.measured

    def add(self, record: Record) -> None:
        number = metric_in(record, self.key)
        if record.fault is None and self.key in record.metrics:
            self._flags += type(record.metrics[self.key]) is bool
            if math.isnan(number):
                if not self.no_number or record.episode < self.first_no_number:
                    self.first_no_number = record.episode
                self.no_number += 1
        self.measured += not math.isnan(number)
        self.values.append(number)

    def doubt(self, task: str, done: int) -> str | None:
        """Say so if the metric is not a number in each of the task's `done` episodes."""
        if self.no_number:
            return (
                f"the metric {self.key} is not a finite number in {self.no_number:,} of the "
                f"{done:,} done episodes of {task}, first in episode {self.first_no_number}, so it "
                "is recorded but passes no gate"
            )
        if self.measured == done:
            return None
        if self.key in COUNTS:  # only a success has steps_to_success
            return (
                None if self.measured else f"no episode of {task} succeeded, so none has {self.key}"
            )
        if self.measured:
            return (
                f"only {self.measured:,} of the {done:,} done episodes of {task} reported the "
                f"metric {self.key}, and its mean leaves out the rest"
            )
        hint = ", and give --metrics once for each key" if "," in self.key else ""
        return (
            f"no episode of {task} reported the metric {self.key}; check that it is a key of the "
            f"environment's info, alone or with :sum, :mean, :max or :min{hint}"
        )


def metric_in(record: Record, key: str) -> float:
    """Return the metric's value in a record, or NaN if it is no number there."""
    if record.fault is not None:
        return math.nan
    return _as_number(record.metrics.get(key, getattr(record, key) if key in COUNTS else None))


def _as_number(value: Any) -> float:
    """Return a finite number, alone or in an array of one, as a float, and NaN for all else."""
    while type(value) is list and len(value) == 1:
        (value,) = value
    return float(value) if isinstance(value, (int, float)) and abs(value) < 2**1023 else math.nan
