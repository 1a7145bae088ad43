"""One try at an episode, as its lane sees it. What changes at every step is in the stepper."""

from __future__ import annotations

import time
from functools import cached_property

from lanewise_lanes.adapters.chain import AdapterContext
from lanewise_lanes.batch.steps import not_finite as not_finite  # for the stepper
from lanewise_lanes.batch.steps import pick as pick
from lanewise_lanes.wire.messages import Blame, Cause, Ending, Failure, Grant

GAME_KEY = "game"  # in the `info` of a game, its score so far


class Attempt:
    """An episode that has a slot, and a row in one of the groups."""

    def __init__(self, grant: Grant, task: str, row: int, slot: int, slot_was_used: bool) -> None:
        self.grant = grant
        self.row = row
        self.slot = slot
        self.group = 0
        self._task = task
        self._contexts: dict[int, AdapterContext] = {}  # by seat, if the agent plays them all
        self._slot_was_used = slot_was_used
        self._started = time.perf_counter()

    @cached_property
    def context(self) -> AdapterContext:
        return AdapterContext(self._task, self.grant["seed"])

    def turn_to(self, seat: int) -> None:
        """Give the adapter this seat's own memory."""
        new = AdapterContext(self.context.task, self.context.seed)
        self.context = self._contexts.setdefault(seat, new)

    def failure(self, steps: int, total_reward: float, cause: Cause, blame: Blame) -> Failure:
        ending = self.ending(steps, total_reward)
        return {**ending, "cause": cause, "blame": blame, "by_opponent": False}

    def ending(self, steps: int, total_reward: float) -> Ending:
        return {
            "ticket": self.grant["ticket"],
            "steps": steps,
            "total_reward": total_reward,
            "env_index": self.slot,
            "started_from_auto_reset": self._slot_was_used,
            "seconds": time.perf_counter() - self._started,
        }


def unplayed(grant: Grant, slot: int, cause: Cause) -> Failure:
    """Return the failure of an attempt that took no step."""
    return Attempt(grant, "", slot, slot, False).failure(0, 0.0, cause, "episode")
