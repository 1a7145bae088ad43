"""Follow what each attempt's `info` says: its success, and the metrics that the user asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import ABSENT, NO_FLAG, Steps, plain_info
from lanewise_lanes.simulators.one_by_one import as_reward
from lanewise_lanes.system.faults import BadValue

_REDUCTIONS = {
    "sum": (np.add, 0.0),
    "mean": (np.add, 0.0),
    "max": (np.maximum, -math.inf),
    "min": (np.minimum, math.inf),
}


class Measures:
    """Holds each slot's success and metrics."""

    def __init__(self, slots: int, metrics: tuple[str, ...], success_may_lapse: bool) -> None:
        self._success = np.full(slots, NO_FLAG, np.int8)
        self._steps_to_success = np.zeros(slots, np.int64)
        self._may_lapse = success_may_lapse
        self._metrics = {name: _Metric(name, slots) for name in metrics}

    def begin(self, slots: Any) -> None:
        self._success[slots] = NO_FLAG
        for metric in self._metrics.values():
            metric.begin(slots)

    def read(self, steps: Steps, counts: Any, is_step: bool) -> None:
        """Take in a reset or a step. `counts` has the number of steps that each row has taken."""
        if (flags := steps.flags()) is not None:
            before = self._success[steps.slots]
            is_news = (flags != before) & (flags != NO_FLAG) if self._may_lapse else flags > before
            if np.count_nonzero(is_news):
                slots = steps.slots[is_news]
                self._success[slots] = flags[is_news]
                self._steps_to_success[slots] = counts[is_news]
        for metric in self._metrics.values():
            metric.read(steps, is_step)

    def success(self, slot: int) -> tuple[bool | None, int | None]:
        """Return whether the attempt has succeeded, if it has said, and after how many steps."""
        if (flag := self._success.item(slot)) == NO_FLAG:
            return None, None
        return bool(flag), self._steps_to_success.item(slot) if flag else None

    def metrics(self, slot: int, steps: int, steps_to_success: int | None) -> dict[str, Any]:
        """Return the metrics that the attempt has reported, or that its own counts stand in for."""
        if not self._metrics:
            return {}
        found, counts = {}, {"steps": steps, "steps_to_success": steps_to_success}
        for name, metric in self._metrics.items():
            if (value := metric.value(slot)) is not ABSENT:
                found[name] = value
            elif counts.get(name) is not None:
                found[name] = counts[name]
        return found


class _Metric:
    """One metric, by slot. A key of `info` with exactly its name wins over any other reading."""

    def __init__(self, name: str, slots: int) -> None:
        self._name = name
        self._key, _, self._how = name.rpartition(":")
        if name == "max_reward":
            self._key, self._how = "", "max"
        elif not (self._key and self._how in _REDUCTIONS):
            self._how = ""
        self._latest = np.full(slots, ABSENT, object)
        self._reduced, self._counts = np.zeros(slots), np.zeros(slots, np.int64)

    def begin(self, slots: Any) -> None:
        self._latest[slots] = ABSENT
        if self._how:
            self._reduced[slots], self._counts[slots] = _REDUCTIONS[self._how][1], 0

    def read(self, steps: Steps, is_step: bool) -> None:
        if (column := _column(steps, self._name)) is not None:
            slots, values = _present(steps.slots, column)
            if type(values) is np.ndarray:
                self._latest[slots] = values
            else:
                for slot, value in zip(slots.tolist(), values):
                    self._latest[slot] = plain_info(value)
        if not (self._how and is_step):
            return
        if (column := _column(steps, self._key) if self._key else steps.rewards) is not None:
            slots, values = _present(steps.slots, column)
            numbers = values if type(values) is np.ndarray else list(map(_as_number, values))
            with np.errstate(all="ignore"):
                self._reduced[slots] = _REDUCTIONS[self._how][0](self._reduced[slots], numbers)
            self._counts[slots] += 1

    def value(self, slot: int) -> Any:
        if self._latest[slot] is not ABSENT or not (count := self._counts.item(slot)):
            return self._latest[slot]
        return self._reduced.item(slot) / (count if self._how == "mean" else 1)


def _column(steps: Steps, key: str) -> Any:
    """Return a key's column, or None if no row can have it."""
    if "." not in key:
        return steps.column(key)
    column = _nested(steps.infos, key)
    return None if column is ABSENT else column


def _nested(value: Any, key: str, is_row: bool = False) -> Any:
    """Look a key up in columns or in a row. Dots lead into nested dicts, unless a key has them."""
    if not isinstance(value, Mapping):
        has_rows = isinstance(value, list) or getattr(value, "dtype", None) == np.object_
        return [_nested(row, key, True) for row in value] if has_rows and not is_row else ABSENT
    if key in value:
        return value[key]
    dot = len(key)
    while (dot := key.rfind(".", 0, dot)) > 0:
        if (found := _nested(value.get(key[:dot]), key[dot + 1 :], is_row)) is not ABSENT:
            return found
    return ABSENT


def _present(slots: Any, column: Any) -> tuple[Any, Any]:
    """Return the slots that have a value, and those: an array of numbers, or else a list."""
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuf":
        return slots, column
    rows = columns.rows_of(column, len(slots))
    indices = [index for index, value in enumerate(rows) if value is not ABSENT]
    return slots[indices], [rows[index] for index in indices]


def _as_number(value: Any) -> float:
    """Return NaN for what is no number, so that the episode's metric is null."""
    try:
        return math.nan if isinstance(value, str) else as_reward(value)
    except BadValue:
        return math.nan
