"""The base of simulators whose slots cannot be seeded apart, and so play whole waves.

All the slots start together from one seed, and all are stepped until the last episode has ended.
Only each slot's first episode is shown. After it, the slot gets an idle action.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise_lanes.batch.steps import Steps, all_failed
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Simulator, Traits
from lanewise_lanes.system import memory
from lanewise_lanes.system.faults import BadValue, as_input_error
from lanewise_lanes.system.generators import (
    BUILD_SEED,
    State,
    Turn,
    has_drawn_since,
    mark,
    start_again,
)
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.tree import leaves, map_leaves


class WaveSimulator(Simulator):
    """Subclass this, and write the four methods that deal with all the slots at once.

    Unless the user says otherwise, each wave gets a new simulator, built from the wave's seed.
    """

    def __init__(self, recipe: EnvRecipe) -> None:
        if not recipe.is_seeded:
            raise InputError(
                "this simulator starts all its slots together, so it cannot be in a pool, which "
                "resets them apart; train on the simulator itself"
            )
        if len(recipe.options) > 1:
            raise InputError("a wave's episodes share one reset, so give --options only once")
        size = recipe.wave or recipe.batch_size
        assert size
        self.traits = Traits(size, steps_all=True, wave=size, masks_are_rules=False)
        self.is_reused = recipe.fresh is False
        self.every_slot = np.arange(size)
        self.tensors: Any = None  # the latest observations, if the simulator gave them in torch
        self._shown: Any = None  # their copy on the host, as it was last returned
        self._whole: Any = None  # the stepper's own array of every slot, which it gives each time
        self._is_open = self._has_fitted = False
        self._seed = BUILD_SEED
        self._state: State = {}  # of the global generators, which belong to the wave
        self._draws = False

    @abstractmethod
    def open(self, seed: int) -> None:
        """Build the simulator, and put its spaces and limits into `traits`."""

    @abstractmethod
    def reset_all(self, seeds: list[int], options: Any) -> Steps:
        """Start every slot. The first of the episodes' seeds is the wave's."""

    @abstractmethod
    def step_all(self, actions: Any) -> Steps:
        """Step every slot. A slot that ends must show its episode's last observation."""

    @abstractmethod
    def shut(self) -> None:
        """Release what `open` has built."""

    def bytes_per_slot(self) -> float:
        """Return the least memory that a slot needs, or 0 if there is no telling."""
        return 0

    def prepare(self, seed: int) -> None:
        """Have a simulator ready for the wave with this seed."""
        if self._is_open and self.is_reused:
            return
        self.close(0)
        seed = BUILD_SEED if self.is_reused else seed
        if not self._has_fitted:
            with as_input_error("building the simulator"), Turn(BUILD_SEED):
                self._refuse_if_too_large()
        with as_input_error("building the simulator"), Turn(seed):
            self.open(seed)
        self._is_open = self._has_fitted = True
        self._idle = _idle_action(self.traits.action_space)

    def has_shown(self, steps: Steps) -> bool:
        """Return whether these are its latest observations, which no wrapper has replaced."""
        return steps.observations is self._shown

    def close(self, slot: int) -> None:
        if self._is_open:
            self._is_open, self.tensors = False, None
            self.shut()

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        seeds = [grant["seed"] for grant in grants]
        self._seed = seeds[0]
        with Turn(self._seed) as turn:
            steps = self.reset_all(seeds, options[0])
        self._state, self._draws = turn.state, self._draws or turn.has_drawn
        return self._show(steps)

    def step(self, slots: Any, actions: Any) -> Steps:
        is_whole = slots is self._whole
        if not is_whole and np.array_equal(slots, self.every_slot):
            is_whole, self._whole = True, slots
        if type(actions) is np.ndarray:
            actions = actions if is_whole else self._among_idle(slots, actions, self._idle)
        else:
            actions = map_leaves(actions[0], lambda *rows: np.array(rows), *actions[1:])
            actions = map_leaves(actions, partial(self._among_idle, slots), self._idle)
        if self._draws:
            with Turn(self._seed, self._state) as turn:
                steps = self.step_all(actions)
            self._state = turn.state
        else:  # a turn costs as much as a cheap step, so steps are only watched until one draws
            before, steps = mark(), self.step_all(actions)
            if has_drawn_since(before):
                self._draws = True
                return all_failed(slots, start_again("env"))
        steps = steps if is_whole else steps.take(slots)
        steps.slots = slots  # the very array, which spares the stepper a look at it
        return self._show(steps)

    def _show(self, steps: Steps) -> Steps:
        """Fail each slot that observes a NaN, before the agent trips over it with a whole batch."""
        errors, seen = {}, steps.observations
        for column in (seen,) if type(seen) is np.ndarray else leaves(seen):
            is_float = type(column) is np.ndarray and column.dtype.kind == "f"
            if is_float and 1 in (is_nan := np.isnan(column)).tobytes("A"):
                for index in np.flatnonzero(is_nan.reshape(len(column), -1).any(1)).tolist():
                    errors[index] = BadValue("bad_observation", "the observation holds a NaN")
        steps = steps.failing(errors, "") if errors else steps
        self._shown = steps.observations
        return steps

    def _among_idle(self, slots: Any, column: Any, idle: Any) -> Any:
        whole = np.empty((len(self.every_slot), *column.shape[1:]), column.dtype)
        whole[:] = idle
        whole[slots] = column
        return whole

    def _refuse_if_too_large(self) -> None:
        size, each = len(self.every_slot), self.bytes_per_slot()
        if size * each > (spare := min(memory.available(), memory.address_space_left())):
            raise InputError(
                f"a wave of {size:,} needs at least {memory.shown(size * each)}, and "
                f"{memory.shown(spare)} is free; give a --wave well below {int(spare / each):,}"
            )


def _idle_action(space: Any) -> Any:
    """Return zero if the space has it, and else always the same one of its actions."""
    space = copy.deepcopy(space)
    space.seed(0)
    zero = map_leaves(sample := space.sample(), np.zeros_like)
    return zero if space.contains(zero) else sample
