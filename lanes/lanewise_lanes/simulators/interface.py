"""The one interface between the stepper and a simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType, MethodType
from typing import Any

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.system.generators import SlotGenerators
from lanewise_lanes.system.progress import Progress
from lanewise_lanes.wire.messages import Grant, Score

_UNCHANGING = frozenset({"generators", "is_batched", "resets_in_waves", "seats", "steps_all"})


class BaseSlice:
    """A lane's environments, one in each slot. The spaces are set after the first `build`.

    In a game, an observation is for the seat that acts next, and a reward for the one that acted.
    """

    capacity: int  # the number of slots
    progress: Progress
    generators: SlotGenerators | None = None  # None in a pool
    observation_space: Any = None
    action_space: Any = None
    seats = 1
    team = 0  # the number of seats, if the agent plays them all
    loss_reward = -1.0
    has_step_limit = False
    own_limit: int | None = None  # in steps, if it is known
    fresh = False  # each episode needs a newly built environment
    rebuilds = False  # `reset` itself builds one, since building draws random numbers
    can_rebuild = True  # False if the user gave an environment that is already built
    is_batched = True  # one simulator holds all the slots, so one more slot costs nothing to build
    steps_all = False  # each step must be given every slot that has an episode
    resets_in_waves = False  # episodes that start together step faster
    masks_are_rules = True  # False if they are only hints, as in Gymnasium
    renders = False
    takes_wrappers = False
    facts: Mapping[str, Any] = MappingProxyType({})  # what else a result depends on

    def watch(self, progress: Progress) -> None:
        """Take the file in which to note what the slice is doing."""
        self.progress = progress

    def build(self, slot: int) -> None:
        """Make the slot's environment. The slot is new, or was closed."""

    def remembers(self, slot: int) -> bool:
        """Return whether the slot just built still has what `call` and `set` did to it."""
        return False

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        """Take note of the episodes, by slot, that are about to be reset."""

    def reset(self, slots: Any, seeds: Sequence[int | None], options: Sequence[Any]) -> Steps:
        """Start an episode in each slot. A game may have ended before the agent's first turn."""
        raise NotImplementedError

    def step(self, slots: Any, actions: Any) -> Steps:
        """Step the slots, none of which has ended. If the call raises, all of them have failed.

        `actions` have been checked. They are an array with a row axis, or else a list.
        """
        raise NotImplementedError

    def remark(self, last: Steps, index: int, total_reward: float, steps: int) -> str | None:
        """Return a warning for the user about the episode that ended in this row, or None."""
        return None

    def score(self, slot: int) -> Score | None:
        """Return the score of the slot's game so far, or None if it is no game."""
        return None

    def close(self, slot: int) -> None:
        """Release the slot's environment."""

    def frame(self, slot: int) -> Any:
        """Return an RGB image of the slot. It is called only if `renders` is true."""
        raise NotImplementedError

    def fps(self, slot: int) -> float:
        return float((self.attribute(slot, "metadata") or {}).get("render_fps") or 30)

    def attribute(self, slot: int, name: str) -> Any:
        return getattr(self, name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        raise AttributeError(f"this simulator has nothing called {name!r} that can be set")

    def inspect(self, slot: int) -> dict[str, Any]:
        """Return any of `fingerprints` (state, events), `ticks` and `steps_without_progress`."""
        return {}

    def action_data(self, slot: int) -> Any:
        """Return an array with a row that describes each legal action, or None."""
        return None

    def want_reward_parts(self, wanted: bool) -> None:
        """Switch on or off the reward's parts: the keys of `info` that start with `reward_`."""

    def heuristic(self, slots: Any) -> Any:
        """Return the actions of the simulator's own player, or None if it has none."""
        return None


class SliceWrapper:
    """Stands in for a slice, and changes some of what it does."""

    def __init__(self, inner: BaseSlice) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        # A failed look-up is slow, and each episode makes several through every wrapper.
        found = getattr(self.inner, name)
        if name in _UNCHANGING or type(found) is MethodType:
            setattr(self, name, found)
        return found

    @property
    def fresh(self) -> bool:
        return self.inner.fresh
