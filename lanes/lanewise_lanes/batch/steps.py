"""What one call of a slice gave, as columns."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.system.faults import BadValue, KnownFault, known, without_addresses
from lanewise_lanes.wire.tree import map_leaves
from lanewise_lanes.wire.values import plain

Info = dict[str, Any]

# In `info`: the legal actions; and in a game the seat to act, each seat's reward, and the winner.
MASK_KEY, SEAT_KEY, REWARDS_KEY, WINNER_KEY = "action_mask", "seat", "rewards", "winner"
SUCCESS_KEYS = ("is_success", "success")

ABSENT: Any = object()  # in a column of `info`, where a row lacks the key
NO_FLAG = -1  # in a column of flags, beside 0 and 1


class Steps:
    """The results of a reset or a step, with a row for each of `slots`, in any order.

    A slot that failed has no row, and is in `faults`. The columns may be the slice's own, so they
    hold only until its next call. `take` makes copies.
    """

    __slots__ = (
        "faults",
        "infos",
        "keys",
        "observations",
        "rewards",
        "slots",
        "success",
        "terminated",
        "truncated",
    )

    def __init__(
        self,
        slots: Any,
        observations: Any,
        infos: dict[str, Any] | list[Info],
        rewards: Any = None,
        terminated: Any = None,
        truncated: Any = None,
    ) -> None:
        """`infos` is a dict of columns, or each row's dict. A reset leaves the last three out."""
        self.slots = slots
        self.observations = observations
        self.infos = infos
        self.rewards = np.zeros(len(slots)) if rewards is None else rewards  # float64
        self.terminated = _all_false(len(slots)) if terminated is None else terminated
        self.truncated = _all_false(len(slots)) if truncated is None else truncated
        self.success: Any = None  # flags, if a rule has replaced what `info` says
        self.faults: dict[int, KnownFault] = {}
        self.keys: Any = infos if type(infos) is dict else None  # see `info_keys`

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, indices: Any) -> Steps:
        """Return the rows at these indices, without the faults."""
        taken = Steps(
            self.slots[indices],
            columns.take(self.observations, indices),
            columns.take(self.infos, indices),
            self.rewards[indices],
            self.terminated[indices],
            self.truncated[indices],
        )
        taken.success = None if self.success is None else self.success[indices]
        return taken

    def failing(self, errors: Mapping[int, BaseException], code: str) -> Steps:
        """Return the steps with these errors, given by index, as faults in place of their rows."""
        if not errors:
            return self
        rest = self.take(np.delete(np.arange(len(self)), list(errors)))
        rest.faults = {int(self.slots[i]): known(error, code) for i, error in errors.items()}
        rest.faults.update(self.faults)
        return rest

    def observation(self, index: int) -> Any:
        return columns.row_of(self.observations, index)

    def info_keys(self) -> Any:
        """Return the keys that any row's `info` has."""
        if self.keys is None:
            self.keys = set().union(*self.infos)
        return self.keys

    def column(self, key: str) -> Any:
        """Return a key of `info` as a column, or None if no row has it."""
        if self.success is not None and key in SUCCESS_KEYS:
            return [ABSENT if flag == NO_FLAG else bool(flag) for flag in self.success.tolist()]
        if key not in self.info_keys():
            return None
        if isinstance(self.infos, dict):
            return self.infos[key]
        return [info.get(key, ABSENT) for info in self.infos]

    def flags(self, keys: Sequence[str] = SUCCESS_KEYS) -> Any:
        """Return whether any of these keys is true in each row, or None if no row has one."""
        if self.success is not None:
            return self.success
        flags, present = None, self.info_keys()
        for key in keys:
            if key in present and (column := self.column(key)) is not None:
                own = _as_flags(column, len(self))
                flags = own if flags is None else np.maximum(flags, own)
        return flags

    @property
    def seats(self) -> Any:
        """The seat that acts next in each game. It means nothing in a game that has ended."""
        if isinstance(self.infos, dict):
            return self.infos[SEAT_KEY]
        return np.array([info.get(SEAT_KEY) or 0 for info in self.infos], np.int64)

    @property
    def seat_rewards(self) -> Any:
        """The rewards of a game's step, with a column for each seat."""
        if isinstance(self.infos, dict):
            return self.infos[REWARDS_KEY]
        return np.array([info[REWARDS_KEY] for info in self.infos], np.float64)

    def dealt_rewards(self, seats: int) -> Any:
        """Return what a game's reset pays each seat, as when it is over at the deal."""
        if isinstance(self.infos, dict):
            return np.zeros((len(self), seats))
        rows = [info.get(REWARDS_KEY) or [0.0] * seats for info in self.infos]
        return np.array(rows, np.float64).reshape(len(self), seats)

    def info(self, index: int) -> Info:
        """Return one row's `info`, as an environment of its own would have given it."""
        if isinstance(self.infos, list):
            info = self.infos[index]
        else:
            info = map_leaves(self.infos, lambda column: copy.copy(column[index]))
            if SEAT_KEY in info:
                self._with_plain_game(info, index)
        if self.success is not None:
            info = {key: value for key, value in info.items() if key not in SUCCESS_KEYS}
            if (flag := self.success[index]) != NO_FLAG:
                info.update(dict.fromkeys(SUCCESS_KEYS, bool(flag)))
        return info

    def _with_plain_game(self, info: Info, index: int) -> None:
        for key in info.keys() & {SEAT_KEY, REWARDS_KEY, WINNER_KEY}:
            info[key] = np.asarray(info[key]).tolist()
        if not (self.terminated[index] or self.truncated[index]):
            info.pop(WINNER_KEY, None)
        elif (info.get(WINNER_KEY) or 0) < 0:
            info[WINNER_KEY] = None


@lru_cache(1024)
def _all_false(count: int) -> Any:
    return np.frombuffer(bytes(count), bool)  # which nothing can write to


def join(parts: Sequence[Steps], faults: Mapping[int, KnownFault]) -> Steps:
    """Return the rows of all the parts, of which there is at least one, with these faults."""
    joined, *others = [part for part in parts if len(part)] or parts[:1]
    if others:
        parts = [joined, *others]
        counts = [len(part) for part in parts]
        infos: Any = [part.infos for part in parts]
        if all(type(each) is dict and each.keys() == infos[0].keys() for each in infos):
            infos = columns.concatenate(infos, counts)
        else:
            infos = [part.info(index) for part in parts for index in range(len(part))]
        joined = Steps(
            np.concatenate([part.slots for part in parts]),
            columns.concatenate([part.observations for part in parts], counts),
            infos,
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.terminated for part in parts]),
            np.concatenate([part.truncated for part in parts]),
        )
    joined.faults = dict(faults)
    return joined


def no_steps() -> Steps:
    return Steps(np.zeros(0, np.int64), [], [])


def all_failed(slots: Any, fault: KnownFault) -> Steps:
    """Return the result of a call in which every one of these slots had this fault."""
    steps = no_steps()
    steps.faults = dict.fromkeys(slots.tolist(), fault)
    return steps


def _as_flags(column: Any, count: int) -> Any:
    if type(column) is np.ndarray and column.size == count and column.dtype.kind in "biuf":
        return ((column != 0) & (column == column)).reshape(count).view(np.int8)
    return np.array([_as_flag(each) for each in columns.rows_of(column, count)], np.int8)


def _as_flag(value: Any) -> int:
    """Return whether a single number is true, with NaN as false. Anything else is no flag."""
    if type(value) is bool:
        return value
    if hasattr(value, "item") and math.prod(np.shape(value)) == 1:
        value = value.item()
    return bool(value) and not math.isnan(value) if isinstance(value, (int, float)) else NO_FLAG


def pick(info: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: plain_info(info[key]) for key in keys if key in info}


def plain_info(value: Any) -> Any:
    """Return a copy of `value`. An object that is not plain data becomes its repr."""
    return plain(value, _stable_repr)


def not_finite(reward: float) -> BadValue:
    what = "the total reward overflowed" if math.isfinite(reward) else f"the reward is {reward}"
    return BadValue("bad_reward", what)


def _stable_repr(value: Any) -> str:
    return without_addresses(repr(value))
