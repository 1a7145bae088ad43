"""A simulator of the user's own that takes and gives whole arrays."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from lanewise_lanes.agents import columns
from lanewise_lanes.faults import BadValue
from lanewise_lanes.job import EnvRecipe
from lanewise_lanes.seeds import SEED_LIMIT
from lanewise_lanes.simulators.custom import CustomSlice
from lanewise_lanes.simulators.interface import (
    REWARDS_KEY,
    SEAT_KEY,
    WINNER_KEY,
    Info,
    StepResult,
)
from lanewise_lanes.tree import has_parts, map_leaves, parts_of
from lanewise_lanes.wire.values import to_numpy


class ArraySlice(Protocol):
    """Subclass this, and give the class as `env`. A lane builds one as `cls(slots, **env_arg)`.

    Every argument and result has one row for each of `slots`, in that order, and `infos` is a dict
    of such arrays. A slot's episode must depend on its seed and actions alone.

    `infos["action_mask"]` gives the legal actions. A game sets `seats`, and gives `infos["seat"]`,
    who acts next, and `infos["rewards"]`, which has a column for each seat.
    """

    observation_space: Any
    action_space: Any
    seats: int = 1
    max_episode_steps: int | None = None
    """The step at which the simulator itself truncates an episode, if there is one."""

    def reset(self, slots: Any, seeds: Any, options: Sequence[Any]) -> tuple[Any, Any]:
        """Start these slots' episodes, and return their observations and infos.

        `options` has each slot's reset options, or None. A fault may have left a slot in any state.
        """

    def step(self, slots: Any, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step these slots and no others. None of them has ended.

        Return the observations, rewards, terminated, truncated and infos.
        """

    def close(self) -> None:
        """Release the simulator's resources. The lane calls this when it is done with it."""


class ArrayAdapter(CustomSlice):
    """Adapts a user's `ArraySlice` to `BaseSlice`, and checks each of its columns."""

    def __init__(self, cls: Any, count: int, recipe: EnvRecipe) -> None:
        super().__init__(cls, count, recipe)
        self.own_limit = self._own.max_episode_steps
        self.has_step_limit = self.own_limit is not None

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        # One slot at a time, so that a crash is charged to the episode that caused it.
        seed = secrets.randbelow(SEED_LIMIT) if seed is None else seed
        result = self._own.reset(np.array([slot]), np.array([seed]), [options])
        observations, infos = _unpacked("reset", result, "observations", "infos")
        rows = partial(_rows, "reset", 1)
        return rows("observations", observations)[0], self._infos("reset", 1, infos)[0]

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        stacked = map_leaves(actions[0], lambda *rows: np.array(rows), *actions[1:])
        result = self._own.step(np.array(slots), stacked)
        names = "observations", "rewards", "terminated", "truncated", "infos"
        observations, rewards, terminated, truncated, infos = _unpacked("step", result, *names)
        return zip(
            _rows("step", len(slots), "observations", observations),
            _numbers(len(slots), "rewards", rewards, "biuf"),
            _numbers(len(slots), "terminated", terminated, "biu"),
            _numbers(len(slots), "truncated", truncated, "biu"),
            self._infos("step", len(slots), infos),
        )

    def _infos(self, call: str, count: int, infos: Any) -> list[Info]:
        if not isinstance(infos, Mapping):
            raise _misfit(call, "infos", f"is a {type(infos).__name__}, and not a dict of arrays")
        if self.seats > 1:
            for key in (SEAT_KEY, REWARDS_KEY) if call == "step" else (SEAT_KEY,):
                if key not in infos:
                    raise _misfit(call, "infos", f"has no {key!r}, which a game needs")
            if call == "step" and (shape := np.shape(infos[REWARDS_KEY]))[1:] != (self.seats,):
                problem = f"has shape {shape}, and not a column for each of {self.seats} seats"
                raise _misfit(call, f"infos[{REWARDS_KEY!r}]", problem)
        by_key = {key: _rows(call, count, f"infos[{key!r}]", each) for key, each in infos.items()}
        if self.seats > 1 and WINNER_KEY in by_key:
            by_key[WINNER_KEY] = [None if seat < 0 else seat for seat in by_key[WINNER_KEY]]
        if self.seats > 1 and call == "step":  # or sums over turns would have their dtype
            by_key[REWARDS_KEY] = to_numpy(infos[REWARDS_KEY]).tolist()
        if not by_key:
            return [{} for _ in range(count)]
        return [dict(zip(by_key, row)) for row in zip(*by_key.values())]


def _unpacked(call: str, result: Any, *names: str) -> Sequence[Any]:
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        raise BadValue(f"{call}_error", f"{call} must return {', '.join(names)}")
    return result


def _rows(call: str, count: int, name: str, column: Any) -> list[Any]:
    """Return each row of a column, from a copy, since the simulator may use its arrays again."""
    if has_parts(column):
        parts = {
            key: _rows(call, count, f"{name}[{key!r}]", each) for key, each in parts_of(column)
        }
        whole = parts if isinstance(column, dict) else tuple(parts.values())
        return [columns.row_of(whole, row) for row in range(count)]
    return list(
        column
        if type(column) is list and len(column) == count
        else _array(call, count, name, column)
    )


def _numbers(count: int, name: str, column: Any, kinds: str) -> list[Any]:
    array = _array("step", count, name, column)
    if array.ndim != 1:
        raise _misfit("step", name, f"has shape {array.shape}, and not one value for each slot")
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "f" in kinds else "booleans"
        raise _misfit("step", name, f"holds {array.dtype}, and not {wanted}")
    return array.tolist()  # type: ignore[no-any-return]


def _array(call: str, count: int, name: str, column: Any) -> Any:
    array = to_numpy(column)
    if array.shape[:1] != (count,):
        # With no sizes, as the message of a record must not depend on the episode's neighbours.
        raise _misfit(call, name, "does not have one row for each of the slots that were given")
    return array


def _misfit(call: str, name: str, problem: str) -> BadValue:
    return BadValue(f"{call}_error", f"the column {name} that {call} returned {problem}")
