"""Rules that the driver plans by and lanes play by."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SuccessRule:
    """How success is judged: by a key of `info`, or by a threshold on the total reward."""

    key: str | None = None
    reward: float | None = None
    at_last: bool = False
    stops: bool = False

    @property
    def needs_the_end(self) -> bool:
        """Whether only the last step can succeed: a total starts above a negative threshold."""
        return self.at_last and self.reward is not None and self.reward < 0


def groups_for(slots: int, batch_size: int) -> int:
    """Return how many episodes of one row a lane with `slots` can play at once."""
    return -(-slots // batch_size)
