"""The one interface between the stepper and a simulator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

Info = dict[str, Any]
Step = tuple[Any, Any, Any, Any, Info]

MASK_KEY = "action_mask"


class Slice(Protocol):
    """A lane's environments, one in each slot. The attributes hold after the first `build`."""

    observation_space: Any
    action_space: Any
    has_step_limit: bool
    fresh: bool  # whether each episode needs a newly built environment

    def build(self, slot: int) -> None:
        """Make the slot's environment. The slot is new, or was closed."""

    def reset(self, slot: int, seed: int) -> tuple[Any, Info]:
        """Start an episode. Here and in `step`, a mask of legal actions is `info[MASK_KEY]`."""

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[Step]:
        """Each `next` gives one slot's observation, reward, terminated, truncated and info.

        If it raises, that slot alone has failed, and the next call gives the next slot's step.
        A slot is never reset by itself, and never stepped after its episode ended.
        """

    def remark(self, slot: int, total_reward: float, steps: int, last: Step) -> str | None:
        """A warning for the user about the episode that just ended, if there is one."""

    def close(self, slot: int) -> None:
        """Release the slot's environment."""
