"""Fill the columns from a simulator that gives one slot's result at a time."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise_lanes.agents import columns
from lanewise_lanes.faults import USER_ERRORS, BadValue, KnownFault, cause_of, known
from lanewise_lanes.progress import INDEX
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.simulators.steps import REWARDS_KEY, SEAT_KEY, Info, Steps
from lanewise_lanes.tree import map_leaves

StepResult = tuple[Any, Any, Any, Any, Info]

_NO_INFO: Info = {}


class OneByOne(BaseSlice):
    """A slice that loops over its slots, so that a fault or a crash has only one suspect.

    Each result is copied before the next slot steps, since environments may share a buffer.
    """

    is_batched = False
    _stack: _Stack | None = None

    def reset_one(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        raise NotImplementedError

    def step_each(self, slots: list[int], actions: list[Any]) -> Iterator[StepResult]:
        """Return an iterator of the slots' results, in order.

        If a `next` raises, that slot alone has failed, and the one after gives the next slot's
        step. A `map` does that, and a generator does not.
        """
        raise NotImplementedError

    def reset(self, slots: Any, seeds: Sequence[int | None], options: Sequence[Any]) -> Steps:
        def start(slot: int, seed: int | None, own_options: Any) -> StepResult:
            observation, info = self.reset_one(slot, seed, own_options)
            return observation, 0.0, False, False, info

        return self._collect(slots, map(start, slots.tolist(), seeds, options), "reset_error")

    def step(self, slots: Any, actions: Any) -> Steps:
        results = self.step_each(slots.tolist(), columns.as_list(actions))
        return self._collect(slots, results, "step_error")

    def _collect(self, slots: Any, results: Iterator[StepResult], code: str) -> Steps:
        stack = self._stack = self._stack or _Stack(self.capacity)
        header, keep, is_game = self.progress.header, stack.start(), self.seats > 1
        rewards: list[float] = []
        infos: list[Info] = []
        terminations, truncations = np.zeros(len(slots), bool), np.zeros(len(slots), bool)
        faults: dict[int, KnownFault] = {}
        index = 0
        was = self.progress.narrow(slots.item(0))
        for slot in slots.tolist():
            header[INDEX] = slot
            try:
                observation, reward, terminated, truncated, info = next(results)
                if type(reward) is not float:
                    reward = as_reward(reward)
                info = _own_info(info) if info else _NO_INFO
                has_ended = bool(terminated or truncated)
                if is_game:
                    info = _with_game(info, self.seats, code == "step_error", has_ended)
                keep(index, observation)
                if has_ended:
                    terminations[index], truncations[index] = bool(terminated), bool(truncated)
            except USER_ERRORS as error:
                faults[slot] = _explained(error, code)
                continue
            rewards.append(reward)
            infos.append(info)
            index += 1
        self.progress.note(*was)
        if faults:
            slots = slots[~np.isin(slots, list(faults))]
            terminations, truncations = terminations[:index], truncations[:index]
        steps = Steps(slots, stack.end(index), infos, np.array(rewards), terminations, truncations)
        steps.faults = faults
        return steps


class _Stack:
    """Copies observations into a column, in their own dtype. Unlike ones make it a list."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._column: Any = None
        self._keep: Any = self._keep_first
        self._unlike: dict[int, Any] = {}

    def start(self) -> Any:
        """Return the function that copies an observation to an index."""
        self._unlike.clear()
        return self._keep

    def end(self, count: int) -> Any:
        column, unlike = self._column, self._unlike
        if unlike or column is None:
            return [
                unlike[i] if i in unlike else _own(columns.row_of(column, i)) for i in range(count)
            ]
        return columns.take(column, slice(count))

    def _keep_first(self, index: int, value: Any) -> None:
        """Lay the column out like the first observation, if that is an array or a dict of them."""
        if self._keep == self._keep_first:
            self._keep = self._keep_unlike
            parts = list(value.values()) if type(value) is dict else [value]
            if parts and all(map(_is_stackable, parts)):
                self._column = map_leaves(
                    value, lambda part: np.empty((self._size, *part.shape), part.dtype)
                )
                self._keep = self._keep_parts if type(value) is dict else self._array_keeper()
        self._keep(index, value)

    def _array_keeper(self) -> Any:
        column, ndarray = self._column, np.ndarray
        shape, dtype = column.shape[1:], column.dtype

        def keep(index: int, value: Any) -> None:
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                column[index] = value
            else:
                self._keep_unlike(index, value)

        return keep

    def _keep_parts(self, index: int, value: Any) -> None:
        if type(value) is not dict or list(value) != list(self._column):
            return self._keep_unlike(index, value)
        for column, part in zip(self._column.values(), value.values()):
            is_like = type(part) is np.ndarray and part.dtype is column.dtype
            if not (is_like and part.shape == column.shape[1:]):
                return self._keep_unlike(index, value)
            column[index] = part

    def _keep_unlike(self, index: int, value: Any) -> None:
        self._unlike[index] = value if type(value) is int else _own(value)


def as_reward(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        found = type(value).__name__
        raise BadValue("bad_reward", f"the reward must be one number, not this {found}") from None


def _is_stackable(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim > 0 and value.dtype.kind in "biuf"


def _own(value: Any) -> Any:
    """Return the observation with copies of its arrays and lists, and other parts as they are."""
    return map_leaves(
        value,
        lambda part: copy.copy(part) if isinstance(part, (np.ndarray, list)) else part,
        branches=lambda part: isinstance(part, dict) or type(part) is tuple,
    )


def _own_info(info: Any) -> Info:
    if not (type(info) is dict or isinstance(info, Mapping)):
        return _NO_INFO
    return {k: v.copy() if type(v) in (np.ndarray, list, dict) else v for k, v in info.items()}


def _with_game(info: Info, seats: int, is_step: bool, has_ended: bool) -> Info:
    """Return `info` with the seat and the seats' rewards as plain numbers."""
    game: Info = {}
    if not has_ended or info.get(SEAT_KEY) is not None:
        game[SEAT_KEY] = int(info[SEAT_KEY])
    if is_step:
        game[REWARDS_KEY] = [0.0] * seats
        for seat, reward in enumerate(info[REWARDS_KEY]):
            game[REWARDS_KEY][seat] = float(reward)
    return {**info, **game}


def _explained(error: BaseException, code: str) -> KnownFault:
    """Return the fault, with a clearer message if a step gave four values instead of five."""
    if not (type(error) is ValueError and str(error).endswith("(expected 5, got 4)")):
        return known(error, code)
    why = cause_of(error, code, "env")
    why["message"] = (
        "step gave four values, as in the old gym; it must give five: observation, reward, "
        "terminated, truncated and info"
    )
    return KnownFault(why)
