"""The one interface between the stepper and a simulator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from lanewise_lanes.wire.messages import Grant

Info = dict[str, Any]
StepResult = tuple[Any, Any, Any, Any, Info]

# In `info`: the legal actions; and in a game the seat to act, each seat's reward, and the winner.
MASK_KEY, SEAT_KEY, REWARDS_KEY, WINNER_KEY = "action_mask", "seat", "rewards", "winner"

OVER_KEY = "over"  # in the `info` of a game's reset: its last step, if the agent never got a turn


class BaseSlice:
    """A lane's environments, one in each slot. The spaces are set after the first `build`.

    In a game, an observation is for the seat that acts next, and a reward for the one that acted.
    """

    observation_space: Any = None
    action_space: Any = None
    seats = 1
    loss_reward = -1.0
    has_step_limit = False
    own_limit: int | None = None  # in steps, if it is known
    fresh = False  # each episode needs a newly built environment
    steps_together = True  # True if the call to `step` does the work, False if each `next` does
    resets_in_waves = False  # episodes that start together step faster
    masks_are_rules = True  # False if they are only hints, as in Gymnasium
    renders = False
    takes_wrappers = False
    facts: Mapping[str, Any] = MappingProxyType({})  # what else a result depends on

    def build(self, slot: int) -> None:
        """Make the slot's environment. The slot is new, or was closed."""

    def remembers(self, slot: int) -> bool:
        """Return whether the slot just built still has what `call` and `set` did to it."""
        return False

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        """Take note of the episodes, by slot, that are about to be reset."""

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        raise NotImplementedError

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        """Step the slots, and return an iterator of their results, in order.

        If a `next` raises, that slot alone has failed, and the one after gives the next slot's
        step. If the call raises, all have. A slot is never stepped after its episode ended.
        """
        raise NotImplementedError

    def remark(self, slot: int, total_reward: float, steps: int, last: StepResult) -> str | None:
        """Return a warning for the user about the episode that just ended, or None."""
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

    def heuristic(self, slots: Sequence[int]) -> list[Any] | None:
        """Return the actions of the simulator's own player, or None if it has none."""
        return None


class SliceWrapper:
    """Stands in for a slice, and changes some of what it does."""

    def __init__(self, inner: BaseSlice) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def each_or_raise(results: Sequence[StepResult | BaseException]) -> Iterator[StepResult]:
    """Return an iterator that gives each result, or raises it if it is an exception."""
    # Unlike a generator, `map` goes on after an exception.
    return map(_unless_failed, results)


def _unless_failed(result: StepResult | BaseException) -> StepResult:
    if isinstance(result, BaseException):
        raise result
    return result
