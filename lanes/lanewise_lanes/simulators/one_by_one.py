"""Fill the columns from a simulator that gives one slot's result at a time."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import repeat
from types import MappingProxyType
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import REWARDS_KEY, SEAT_KEY, Info, Steps, all_failed
from lanewise_lanes.simulators.interface import Simulator
from lanewise_lanes.system import garbage
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, KnownFault, cause_of, known
from lanewise_lanes.system.generators import (
    BUILD_SEED,
    State,
    Turn,
    has_drawn_since,
    mark,
    start_again,
)
from lanewise_lanes.system.progress import INDEX, Phase
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.tree import map_leaves

StepResult = tuple[Any, Any, Any, Any, Info]
Call = Callable[[Any], StepResult]

_NO_INFO: Info = {}
_CHANGEABLE = frozenset({np.ndarray, list, dict})
_FLOATS = frozenset({float, np.float64})
_NOT_DIRECT = None, None, None
_FINAL_INFO, _FINAL_OBSERVATIONS = "final_info", ("final_obs", "final_observation")

_FIVE = "it must give five: observation, reward, terminated, truncated and info"
_WRONG_COUNTS = {
    r"\(expected 5, got 4\)$": f"step gave four values, as in the old gym; {_FIVE}",
    r"^too many values to unpack \(expected 5|number of elements returned: 6": (
        f"step gave more than five values, such as six with a cost; {_FIVE}. To record a cost, "
        'put it in info["cost"], in step or with a --wrapper, and give --metrics cost:sum'
    ),
}


class OneByOne(Simulator):
    """A slice that loops over its slots, so that a fault or a crash has only one suspect.

    Each result is copied before the next slot steps, since environments may share a buffer.
    """

    may_rebuild = False
    _is_trusted = False  # its results need no checks
    _action_form: Any = None
    _after_building: State = MappingProxyType({})  # from `BUILD_SEED`

    @cached_property
    def _stack(self) -> _Stack:
        return _Stack(self.traits.capacity)

    def build_one(self, slot: int) -> None:
        raise NotImplementedError

    def reset_one(self, slot: int, grant: Grant, options: Any) -> tuple[Any, Info] | StepResult:
        """Return the observation and info or, if a game may be over already, all five values."""
        raise NotImplementedError

    def step_calls(self, slots: list[int], actions: list[Any]) -> tuple[Iterable[Call], list[Any]]:
        """Return for each slot a function that gives its step, and the argument to call it with."""
        raise NotImplementedError

    def build(self, slot: int) -> None:
        if self.generators is None:
            return self.build_one(slot)
        with Turn(BUILD_SEED) as turn:
            self.build_one(slot)
        if turn.has_drawn and self.may_rebuild:
            self._after_building, self.rebuilds = turn.state, True

    def lend(self, slots: Any, column: Any, rows: Any) -> None:
        self._stack.borrow(slots, column, rows)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        arguments = zip(slots.tolist(), grants, options)
        steps = self._collect(slots, repeat(self._start), arguments, is_step=False)
        self._is_trusted = self.traits.is_known_sound and self._stack.holds_small_arrays
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        generators, own = self.generators, slots.tolist()
        if self._is_trusted:
            collect, rows = self._collect_unchecked, self._lend_actions(actions)
        else:
            collect, rows = self._collect, columns.as_list(actions)
        calls, arguments = self.step_calls(own, rows)
        if generators is None:
            return collect(slots, calls, arguments)
        if generators.splits_steps(len(own)):
            calls = [partial(generators.step, slot, call) for slot, call in zip(own, calls)]
            return collect(slots, calls, arguments)
        before = mark()
        steps = collect(slots, calls, arguments)
        if has_drawn_since(before):
            generators.steps_draw = True
            return all_failed(slots, start_again("env"))
        return steps

    def _start(self, arguments: tuple[int, Grant, Any]) -> StepResult:
        slot, seed = arguments[0], arguments[1]["seed"]
        if self.generators is None:
            result = self.reset_one(*arguments)
        else:
            self.generators.begin(slot, seed)
            if self.rebuilds:
                self._rebuild(slot, seed)
            call = self.generators.call_or_repeat if self._is_trusted else self.generators.call
            result = call(slot, self.reset_one, *arguments)
        return result if len(result) == 5 else (result[0], 0.0, False, False, result[1])

    def _rebuild(self, slot: int, seed: int) -> None:
        """Build the slot's environment again, from the generators of the episode with this seed."""
        assert self.generators is not None
        self.close(slot)
        garbage.after_closing()
        with self.progress.aside(Phase.BUILDING, slot), Turn(seed) as turn:
            self.build_one(slot)
        # Otherwise it was an import that drew, or the constructor seeds them itself.
        drawn = {
            name: own for name, own in turn.state.items() if own != self._after_building.get(name)
        }
        if drawn:
            self.generators.states[slot] = drawn
        else:
            self.rebuilds = self.may_rebuild = False

    def _lend_actions(self, actions: Any) -> list[Any]:
        """Return the rows, for environments that keep none. Making a view of each is slow."""
        if type(actions) is not np.ndarray or actions.ndim == 1:
            return columns.as_list(actions)
        if (form := (actions.shape, actions.dtype)) != self._action_form:
            self._action_form, self._lent_actions = form, np.empty(*form)
            self._action_rows = list(self._lent_actions)
        self._lent_actions[...] = actions
        return self._action_rows

    def _collect_unchecked(self, slots: Any, calls: Iterable[Call], arguments: Any) -> Steps:
        """Step environments that are known to give small arrays of one kind, and plain rewards."""
        own, header, stack = slots.tolist(), self.progress.header, self._stack
        infos: list[Info] = []
        rewards, ended, errors = [], [], {}
        was = self.progress.narrow(own[0])
        for header[INDEX], call, argument, row in zip(own, calls, arguments, stack.direct[0]):
            try:
                row[...], reward, terminated, truncated, info = call(argument)
                if terminated or truncated:
                    ended.append((len(infos), terminated, truncated))
            except USER_ERRORS as error:
                errors[len(infos)], reward, info = _explained(error, "step_error"), 0.0, _NO_INFO
            rewards.append(reward)
            infos.append(info)
        self.progress.note(*was)
        if (has_infos := any(infos)) and self.generators is None:  # as in `_collect`
            infos = [self._own_info(info, True, False) for info in infos]
        count = len(own)
        steps = Steps(slots, stack.own[:count], infos, np.fromiter(rewards, np.float64, count))
        if ended:
            steps.terminated, steps.truncated = np.zeros(count, bool), np.zeros(count, bool)
            for index, terminated, truncated in ended:
                steps.terminated[index], steps.truncated[index] = terminated, truncated
        if self.generators is not None or not has_infos:  # in a pool, a row may hold a reset
            steps.keys = infos[0]
        return steps.failing(errors, "") if errors else steps

    def _collect(
        self, slots: Any, calls: Iterable[Call], arguments: Any, is_step: bool = True
    ) -> Steps:
        rows, shape, dtype = (stack := self._stack).start(slots)
        header, is_game, ndarray = self.progress.header, self.traits.seats > 1, np.ndarray
        # A pool keeps an episode's last `info` across the reset, so it always needs a copy.
        is_sound = self.traits.is_known_sound and self.generators is not None
        rewards, infos = [0.0] * len(slots), [_NO_INFO] * len(slots)
        ends = np.zeros((2, len(slots)), bool)
        faults: dict[int, KnownFault] = {}
        index = 0
        was = self.progress.narrow(slots.item(0))
        for header[INDEX], call, argument in zip(slots.tolist(), calls, arguments):
            try:
                seen, reward, terminated, truncated, info = call(argument)
                rewards[index] = reward if type(reward) in _FLOATS else as_reward(reward)
                if is_sound:
                    infos[index] = info
                elif info or is_game:
                    if (terminated or truncated) and self.generators is not None:
                        seen, info = _before_own_reset(seen, info)
                    infos[index] = self._own_info(info, is_step, terminated or truncated)
                if type(seen) is ndarray and seen.dtype is dtype and seen.shape == shape:
                    rows[index][...] = seen
                else:
                    stack.keep(index, seen)
                if terminated or truncated:
                    ends[0, index], ends[1, index] = bool(terminated), bool(truncated)
                index += 1
            except USER_ERRORS as error:
                faults[header[INDEX]] = _explained(
                    error, "step_error" if is_step else "reset_error"
                )
                infos[index] = _NO_INFO
                stack.forget(index)
        self.progress.note(*was)
        if faults:
            slots = slots[~np.isin(slots, list(faults))]
            rewards, infos, ends = rewards[:index], infos[:index], ends[:, :index]
        steps = Steps(slots, stack.end(index), infos, np.array(rewards), ends[0], ends[1])
        steps.faults = faults
        return steps

    def _own_info(self, info: Any, is_step: bool, has_ended: Any) -> Info:
        """Return a copy of `info`. In a game, the seat and the seats' rewards are plain numbers."""
        if type(info) is dict and _CHANGEABLE.isdisjoint(map(type, info.values())):
            own = info.copy()
        else:
            items = info.items() if isinstance(info, Mapping) else ()
            own = {key: each.copy() if type(each) in _CHANGEABLE else each for key, each in items}
        if (seats := self.traits.seats) == 1:
            return own
        if not has_ended or own.get(SEAT_KEY) is not None:
            own[SEAT_KEY] = int(own[SEAT_KEY])
        if is_step or REWARDS_KEY in own:
            given, own[REWARDS_KEY] = own[REWARDS_KEY], [0.0] * seats
            for seat, reward in enumerate(given):
                own[REWARDS_KEY][seat] = float(reward)
        return own


class _Stack:
    """Copies observations into a column, in their own dtype. Unlike ones make it a list."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.own: Any = None
        self._column: Any = None  # that this call fills
        self.direct: tuple[Any, Any, Any] = _NOT_DIRECT
        self._is_laid_out = self.holds_small_arrays = False
        self._unlike: dict[int, Any] = {}
        self._lent: tuple[Any, Any, Any] = None, None, None
        self._rows: list[int] | None = None  # of a column that is borrowed

    def borrow(self, slots: Any, column: Any, rows: Any) -> None:
        if self.own is not None and columns.is_like(column, self.own, self._size):
            self._lent = slots, map_leaves(self.own, lambda _, lent: lent, column), rows.tolist()

    def start(self, slots: Any) -> tuple[Any, Any, Any]:
        """Return the rows that observations of this shape and dtype can go straight into."""
        self._unlike.clear()
        (lent_for, column, rows), self._lent = self._lent, (None, None, None)
        self._column, self._rows = (column, rows) if slots is lent_for else (self.own, None)
        return self.direct if self._rows is None else _NOT_DIRECT

    def keep(self, index: int, value: Any) -> None:
        if not self._is_laid_out:
            self._lay_out(value)
        column, row = self._column, index if self._rows is None else self._rows[index]
        if type(value) is dict is type(column) and list(value) == list(column):
            pairs = list(zip(column.values(), value.values()))
        else:
            pairs = [(column, value)]
        for own, part in pairs:
            is_like = type(part) is np.ndarray is type(own) and part.dtype is own.dtype
            if not (is_like and part.shape == own.shape[1:]):
                self._unlike[index] = value if type(value) is int else _own(value)
                return
            own[row] = part

    def forget(self, index: int) -> None:
        self._unlike.pop(index, None)
        if self._rows is not None:
            del self._rows[index]

    def end(self, count: int) -> Any:
        column, unlike, rows = self._column, self._unlike, self._rows
        if rows is not None:
            column = map_leaves(column, lambda leaf: columns.Picked(leaf, rows))
        if unlike or column is None:
            return [
                unlike[i] if i in unlike else _own(columns.row_of(column, i)) for i in range(count)
            ]
        return columns.take(column, slice(count)) if rows is None else column

    def _lay_out(self, first: Any) -> None:
        """Lay the column out like the first observation, if that is an array or a dict of them."""
        self._is_laid_out = True
        parts = list(first.values()) if type(first) is dict else [first]
        if parts and all(map(_is_stackable, parts)):
            self.own = map_leaves(first, lambda p: np.empty((self._size, *p.shape), p.dtype))
        self._column = own = self.own
        if type(own) is np.ndarray:  # a view of each row is quicker to write than `own[i]`
            self.direct = list(own), first.shape, own.dtype
            self.holds_small_arrays = first.nbytes < columns.LARGE_ROW_BYTES


def unless_failed(result: StepResult | BaseException) -> StepResult:
    if isinstance(result, BaseException):
        raise result
    return result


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


def _before_own_reset(observation: Any, info: Any) -> tuple[Any, Any]:
    """Return a last step's own observation and info, if the environment has reset itself."""
    if not (isinstance(info, Mapping) and isinstance(info.get(_FINAL_INFO), Mapping)):
        return observation, info
    last = next((info[key] for key in _FINAL_OBSERVATIONS if key in info), observation)
    return last, {**info, **info[_FINAL_INFO]}


def _explained(error: BaseException, code: str) -> KnownFault:
    """Return the fault, with a clearer message if a step did not give five values."""
    for pattern, message in _WRONG_COUNTS.items():
        if code == "step_error" and re.search(pattern, str(error)):
            return KnownFault({**cause_of(error, code, "env"), "message": message})
    return known(error, code)
