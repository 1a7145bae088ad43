"""A simulator of the user's own that takes and gives whole arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from lanewise_lanes.batch.steps import REWARDS_KEY, SEAT_KEY, Steps, join, no_steps
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.custom import UsersSimulator
from lanewise_lanes.simulators.interface import seeds_of
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, known
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.tree import has_parts, map_leaves, parts_of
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
    steps_all: bool = False
    """Set this if `step` can only move all the slots at once. It is then always given them all, in
    order. A slot with no episode gets the action zero, and what it returns is dropped."""

    def reset(self, slots: Any, seeds: Any, options: Sequence[Any]) -> tuple[Any, Any]:
        """Start these slots' episodes, and return their observations and infos.

        `options` has each slot's reset options, or None. A fault may have left a slot in any state.
        """

    def step(self, slots: Any, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step these slots and no others. None of them has ended, unless `steps_all` is set.

        Return the observations, rewards, terminated, truncated and infos.
        """

    def close(self) -> None:
        """Release the simulator's resources. The lane calls this when it is done with it."""


class ArrayAdapter(UsersSimulator):
    """Adapts a user's `ArraySlice` to `BaseSlice`, and checks each of its columns."""

    def __init__(self, cls: Any, count: int, recipe: EnvRecipe) -> None:
        super().__init__(cls, count, recipe)
        limit, steps_all = self._own.max_episode_steps, self._own.steps_all
        self.traits = replace(
            self.traits, has_step_limit=limit is not None, own_limit=limit, steps_all=steps_all
        )

    def build(self, slot: int) -> None:
        is_new = not self._built
        super().build(slot)
        if is_new and self.traits.steps_all:  # so that the slots with no episode can be stepped too
            every_slot = np.arange(self.traits.capacity)
            self._own.reset(every_slot, np.zeros_like(every_slot), [None] * self.traits.capacity)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        try:
            result = self._reset_together(slots.copy(), np.array(seeds_of(grants)), options)
            observations, infos = _unpacked("reset", result, "observations", "infos")
            seen = _column("reset", len(slots), "observations", observations)
            return Steps(slots, seen, self._infos("reset", len(slots), infos))
        except USER_ERRORS as error:
            if len(slots) == 1:
                return join([no_steps()], {slots.item(0): known(error, "reset_error")})
        # One at a time, to find the episodes that are to blame.
        parts, faults = [], {}
        for index in range(len(slots)):
            one = self.reset(slots[index : index + 1], [grants[index]], [options[index]])
            parts.append(one.take(np.arange(len(one))))
            faults.update(one.faults)
        return join(parts, faults)

    def _reset_together(self, slots: Any, seeds: Any, options: Sequence[Any]) -> Any:
        if self.generators is None:
            return self._own.reset(slots, seeds, options)
        return self.generators.together(self._own.reset, slots, seeds, options)

    def step(self, slots: Any, actions: Any) -> Steps:
        if type(actions) is list:
            actions = map_leaves(actions[0], lambda *rows: np.array(rows), *actions[1:])
        if not self.traits.steps_all:
            return self._step(slots, actions)

        def among_zeros(column: Any) -> Any:
            whole = np.zeros((self.traits.capacity, *column.shape[1:]), column.dtype)
            whole[slots] = column
            return whole

        return self._step(np.arange(self.traits.capacity), map_leaves(actions, among_zeros)).take(
            slots
        )

    def _step(self, slots: Any, actions: Any) -> Steps:
        count, result = len(slots), self.step_together(slots.copy(), actions)
        names = "observations", "rewards", "terminated", "truncated", "infos"
        observations, rewards, terminated, truncated, infos = _unpacked("step", result, *names)
        return Steps(
            slots,
            _column("step", count, "observations", observations),
            self._infos("step", count, infos),
            _numbers(count, "rewards", rewards, "biuf").astype(np.float64),
            _numbers(count, "terminated", terminated, "biu").astype(bool),
            _numbers(count, "truncated", truncated, "biu").astype(bool),
        )

    def _infos(self, call: str, count: int, infos: Any) -> dict[str, Any]:
        if not (type(infos) is dict or isinstance(infos, Mapping)):
            raise _misfit(call, "infos", f"is a {type(infos).__name__}, and not a dict of arrays")
        own = {key: _column(call, count, f"infos[{key!r}]", each) for key, each in infos.items()}
        if (seats := self.traits.seats) == 1:
            return own
        shapes = {SEAT_KEY: (), REWARDS_KEY: (seats,)} if call == "step" else {SEAT_KEY: ()}
        for key, shape in shapes.items():
            if key not in own:
                raise _misfit(call, "infos", f"has no {key!r}, which a game needs")
            own[key] = np.asarray(own[key], np.float64 if shape else np.int64)
            if own[key].shape[1:] != shape:
                wanted = f"a column for each of {seats} seats" if shape else "one seat a slot"
                raise _misfit(call, f"infos[{key!r}]", f"does not have {wanted}")
        return own


def _unpacked(call: str, result: Any, *names: str) -> Sequence[Any]:
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        raise BadValue(f"{call}_error", f"{call} must return {', '.join(names)}")
    return result


def _column(call: str, count: int, name: str, column: Any) -> Any:
    """Return the column as NumPy arrays, or lists, with `count` rows."""
    if type(column) is not np.ndarray:
        if has_parts(column):
            parts = {
                key: _column(call, count, f"{name}[{key!r}]", each)
                for key, each in parts_of(column)
            }
            return parts if isinstance(column, dict) else tuple(parts.values())
        if type(column) is list and len(column) == count:
            return column
        column = to_numpy(column)
    if column.shape[:1] != (count,):
        # With no sizes, as the message of a record must not depend on the episode's neighbours.
        raise _misfit(call, name, "does not have one row for each of the slots that were given")
    return column


def _numbers(count: int, name: str, column: Any, kinds: str) -> Any:
    array = _column("step", count, name, column if type(column) is np.ndarray else to_numpy(column))
    if array.ndim != 1:
        raise _misfit("step", name, f"has shape {array.shape}, and not one value for each slot")
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "f" in kinds else "booleans"
        raise _misfit("step", name, f"holds {array.dtype}, and not {wanted}")
    return array


def _misfit(call: str, name: str, problem: str) -> BadValue:
    return BadValue(f"{call}_error", f"the column {name} that {call} returned {problem}")
