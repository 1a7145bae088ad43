"""One try at an episode, as its lane sees it."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.adapters.chain import AdapterContext
from lanewise_lanes.digest import start_digest, value_bytes
from lanewise_lanes.faults import BadValue, without_addresses
from lanewise_lanes.wire.messages import Blame, Cause, Ending, Failure, Grant, Outcome, Score
from lanewise_lanes.wire.values import plain

SUCCESS_KEYS = ("is_success", "success")
GAME_KEY = "game"  # in the `info` of a game, its score so far


class Attempt:
    """The state of one try at an episode, from which its outcome or failure is made."""

    def __init__(self, grant: Grant, task: str, row: int, slot: int, slot_was_used: bool) -> None:
        self.grant = grant
        self.row = row
        self.slot = slot
        self.context = AdapterContext(task, grant["seed"])
        self.metrics: dict[str, Any] = {}
        self.score: Score | None = None
        self.last: Any = None  # the step that finished it, and how many it took
        self.steps = 0
        self._slot_was_used = slot_was_used
        self._success: bool | None = None
        self._steps_to_success: int | None = None
        self._started = time.perf_counter()

    def begin(self, first_observation: Any) -> None:
        self._digest = start_digest(first_observation)
        self.add_to_digest = self._digest.update

    def digest_so_far(self) -> bytes:
        return self._digest.digest() if hasattr(self, "_digest") else b""

    def note_success(self, info: Mapping[str, Any], steps: int, may_lapse: bool) -> None:
        """Read success from `info`. Once true it stays true, unless `may_lapse` is set."""
        for key in SUCCESS_KEYS:
            if key in info and (may_lapse or not self._success):
                flag = as_flag(info[key])
                if flag is not None and flag != self._success:
                    self._success, self._steps_to_success = flag, steps if flag else None

    def outcome(
        self, steps: int, total_reward: float, observation: Any, terminated: bool, truncated: bool
    ) -> Outcome:
        self._digest.update(value_bytes(observation))
        return {
            **self._ending(steps, total_reward),
            "terminated": terminated,
            "truncated": truncated,
            "success": self._success,
            "steps_to_success": self._steps_to_success,
            "metrics": self.metrics,
            "digest": self._digest.hexdigest(),
            "score": self.score,
        }

    def failure(self, steps: int, total_reward: float, cause: Cause, blame: Blame) -> Failure:
        ending = self._ending(steps, total_reward)
        return {**ending, "cause": cause, "blame": blame, "by_opponent": False}

    def _ending(self, steps: int, total_reward: float) -> Ending:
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


def pick(info: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: plain_info(info[key]) for key in keys if key in info}


def plain_info(value: Any) -> Any:
    """Return a copy of `value`. An object that is not plain data becomes its repr."""
    return plain(value, _stable_repr)


def as_reward(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        found = type(value).__name__
        raise BadValue("bad_reward", f"the reward must be one number, not this {found}") from None


def not_finite(reward: float) -> BadValue:
    what = "the total reward overflowed" if math.isfinite(reward) else f"the reward is {reward}"
    return BadValue("bad_reward", what)


def _stable_repr(value: Any) -> str:
    return without_addresses(repr(value))


def as_flag(value: Any) -> bool | None:
    """Return a single number as a bool, with NaN as False. Return None for anything else."""
    if hasattr(value, "item") and math.prod(np.shape(value)) == 1:
        value = value.item()
    return bool(value) and not math.isnan(value) if isinstance(value, (int, float)) else None
