"""The one interface between the stepper and a simulator.

The stepper drives a `BaseSlice`: a `Simulator`, perhaps inside some `SliceWrapper`s. A feature that
needs more goes to the one that has it, and never through the wrappers around that.
"""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from lanewise_lanes.batch.seeds import SEED_LIMIT
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.system.generators import SlotGenerators
from lanewise_lanes.system.progress import Progress
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Grant


@value_class
class Traits:
    """What a slice is, and what it can do."""

    capacity: int  # the number of slots
    observation_space: Any = None
    action_space: Any = None
    seats: int = 1
    loss_reward: float = -1.0
    has_step_limit: bool = False
    own_limit: int | None = None  # in steps, if it is known
    is_batched: bool = True  # one simulator holds all the slots, so one more costs nothing to build
    can_rebuild: bool = False  # one slot can be given a new environment
    alters_builds: bool = False  # it builds each episode's environment as its `condition` says
    is_known_sound: bool = False  # environments share nothing, and used ones play as new ones do
    steps_all: bool = False  # each step must be given every slot that has an episode
    resets_in_waves: bool = False  # episodes that start together step faster
    wave: int = 0  # this many can only start together, from one seed
    metrics: tuple[str, ...] = ()  # keys of `info` that are recorded unasked
    masks_are_rules: bool = True  # False if they are only hints, as in Gymnasium
    facts: Mapping[str, Any] = field(default_factory=dict)  # what else a result depends on


class BaseSlice(ABC):
    """A lane's environments, one in each slot.

    In a game, an observation is for the seat that acts next, and a reward for the one that acted.
    """

    traits: Traits
    """The first `build` may replace them, as only an environment can tell its spaces and limits."""

    @abstractmethod
    def build(self, slot: int) -> None:
        """Make the slot's environment. The slot is new, or was closed.

        It is no part of `reset`, since it has a deadline of its own, and fails no episode.
        """

    @abstractmethod
    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        """Start an episode in each slot. A game may have ended before the agent's first turn."""

    @abstractmethod
    def step(self, slots: Any, actions: Any) -> Steps:
        """Step the slots, none of which has ended. If the call raises, all of them have failed.

        `actions` have been checked. They are an array with a row axis, or else a list.
        """

    @abstractmethod
    def close(self, slot: int) -> None:
        """Release the slot's environment."""


class SliceWrapper(BaseSlice):
    """Stands in for a slice, and changes its resets and steps."""

    reads_by_row = False  # it leaves observations alone, but for `Steps.observation`

    def __init__(self, inner: BaseSlice) -> None:
        self.inner = inner

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.inner.traits

    def build(self, slot: int) -> None:
        self.inner.build(slot)

    def close(self, slot: int) -> None:
        self.inner.close(slot)


class Simulator(BaseSlice):
    """The innermost slice, which holds the environments. It may outlive a task's wrappers."""

    progress: Progress
    generators: SlotGenerators | None = None  # None in a pool
    fresh = False  # each episode needs a newly built environment
    rebuilds = False  # `reset` itself builds one, since building draws random numbers

    def watch(self, progress: Progress) -> None:
        """Take the file in which to note what the simulator is doing."""
        self.progress = progress

    def lend(self, slots: Any, column: Any, rows: Any) -> None:
        """Take a column into whose rows the step of these slots may write its observations."""

    def build(self, slot: int) -> None:
        pass

    def close(self, slot: int) -> None:
        pass

    def attribute(self, slot: int, name: str) -> Any:
        if name not in vars(self.traits):
            raise AttributeError(f"this simulator has nothing called {name!r}")
        return getattr(self.traits, name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        raise AttributeError(f"this simulator has nothing called {name!r} that can be set")


class Renders(ABC):
    """A simulator that can be filmed."""

    @abstractmethod
    def frame(self, slot: int) -> Any:
        """Return an RGB image of the slot."""


class HasHeuristic(ABC):
    """A game that has a player of its own."""

    @abstractmethod
    def heuristic(self, slots: Any) -> Any:
        """Return that player's action in each of these games."""


class Inspectable(ABC):
    """A simulator that tells a pool more than its steps do."""

    @abstractmethod
    def inspect(self, slot: int) -> dict[str, Any]:
        """Return any of `fingerprints` (state, events), `ticks` and `steps_without_progress`."""

    @abstractmethod
    def action_data(self, slot: int) -> Any:
        """Return an array with a row that describes each legal action."""

    @abstractmethod
    def want_reward_parts(self, wanted: bool) -> None:
        """Switch on or off the reward's parts: the keys of `info` that start with `reward_`."""


def seeds_of(grants: Sequence[Grant]) -> list[int]:
    """Return the episodes' seeds, and a random one for each episode of a pool that has none."""
    seeds: list[int | None] = [grant["seed"] for grant in grants]
    return [secrets.randbelow(SEED_LIMIT) if seed is None else seed for seed in seeds]
