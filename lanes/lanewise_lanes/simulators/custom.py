"""A batched simulator of the user's own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import repeat
from typing import Any, Protocol

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import Info, Steps
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Simulator, Traits
from lanewise_lanes.simulators.one_by_one import Call, OneByOne, StepResult, unless_failed
from lanewise_lanes.system.faults import BadValue, as_input_error
from lanewise_lanes.system.generators import BUILD_SEED, Turn
from lanewise_lanes.wire.messages import Grant


class Slice(Protocol):
    """Subclass this, and give the class as `env`. A lane builds one as `cls(slots, **env_arg)`.

    A slot's episode must depend on its seed and actions alone, never on the slot or its neighbours.
    `info["action_mask"]` gives the legal actions. A game sets `seats`, and gives `info["seat"]`,
    who acts next, and `info["rewards"]`, a reward for each seat.
    """

    observation_space: Any
    action_space: Any
    seats: int = 1

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        """Start an episode, whatever state a fault has left the slot in."""

    def step(
        self, slots: Sequence[int], actions: Sequence[Any]
    ) -> Sequence[StepResult | Exception]:
        """Step these slots and no others. None of them has ended.

        Return for each its observation, reward, terminated, truncated and info, or an exception,
        which fails that slot alone. Raising fails them all.
        """

    def close(self) -> None:
        """Release the simulator's resources. The lane calls this when it is done with it."""


class UsersSimulator(Simulator):
    """Holds the one object that has all the slots. It is closed only when its last slot closes."""

    def __init__(self, cls: Any, count: int, recipe: EnvRecipe) -> None:
        self._make = partial(recipe.build, partial(cls, count))
        own_name = getattr(cls, "func", cls).__name__
        self._built: set[int] = set()
        self._closed: set[int] = set()  # while the simulator lived on for the others
        with as_input_error(f"building the slice {own_name}"):
            self._own: Any = self._make()
        for name in ("observation_space", "action_space", "seats"):
            if not hasattr(self._own, name):
                raise InputError(f"the slice {own_name} has no {name}; set it in __init__")
        own = self._own
        self.traits = Traits(count, own.observation_space, own.action_space, own.seats)

    def build(self, slot: int) -> None:
        if self._own is None:
            with Turn(BUILD_SEED) if self.generators else nullcontext():
                self._own = self._make()
        self._built.add(slot)

    def step_together(self, slots: Any, actions: Any) -> Any:
        if self.generators is None:
            return self._own.step(slots, actions)
        return self.generators.together(self._own.step, slots, actions)

    def remembers(self, slot: int) -> bool:
        """Return whether the slot just built still has what `call` and `set` did to it."""
        return slot in self._closed

    def close(self, slot: int) -> None:
        self._built.remove(slot)
        self._closed.add(slot)
        if not self._built:
            self.close_simulator()

    def close_simulator(self) -> None:
        self._closed.clear()
        own, self._own = self._own, None
        own.close()

    def attribute(self, slot: int, name: str) -> Any:
        return getattr(self._own, name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        setattr(self._own, name, value)


class SliceAdapter(UsersSimulator, OneByOne):
    """Adapts a user's `Slice`, which steps its slots together but gives a result for each."""

    def reset_one(self, slot: int, grant: Grant, options: Any) -> tuple[Any, Info]:
        return self._own.reset(slot, grant["seed"], options)  # type: ignore[no-any-return]

    def step(self, slots: Any, actions: Any) -> Steps:
        calls, results = self.step_calls(slots.tolist(), columns.as_list(actions))
        return self._collect(slots, calls, results)  # the steps are over, so none can draw

    def step_calls(self, slots: list[int], actions: list[Any]) -> tuple[Iterable[Call], list[Any]]:
        results = list(self.step_together(slots, actions))
        if len(results) != len(slots):
            raise BadValue("step_error", "the slice's step must give one result for each slot")
        return repeat(unless_failed), results
