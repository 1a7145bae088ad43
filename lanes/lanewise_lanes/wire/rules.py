"""Rules that the driver plans by and lanes play by."""

from __future__ import annotations

import math
from typing import Any

from lanewise_lanes.errors import InputError
from lanewise_lanes.value_classes import value_class

HEURISTIC, SELF = "heuristic", "self"

_MAX_SEATS = 1 << 16


@value_class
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


def worth_moving(work: float, other_work: float) -> int:
    """Return how many episodes a lane should give another, so that the two end together."""
    return max(math.ceil((work - other_work - 1) / 2), 0)


def groups_for(slots: int, batch_size: int) -> int:
    """Return how many episodes of one row a lane with `slots` can play at once."""
    return -(-slots // batch_size)


def seat_ticket(ticket: Any, seat: Any) -> Any:
    """Return a ticket for one seat of one attempt, so an opponent keeps each one's state apart."""
    return ticket * _MAX_SEATS + seat


def seat_tickets(tickets: list[int], seats: int) -> list[int]:
    """Return every seat's ticket of these attempts or, if `seats` is 0, their own."""
    return [seat_ticket(each, seat) for each in tickets for seat in range(seats)] or tickets


def check_opponent(horizon: int | None, row_state: bool) -> None:
    """Raise `InputError` if an agent with these traits cannot be an opponent."""
    if row_state:
        raise InputError(
            "an --opponent is called only in rows where it is to move, so it cannot have "
            "row_state, or read batch.first without batch.memory; keep its state in batch.memory"
        )
    if horizon is not None:
        raise InputError("an --opponent takes one turn at a time; give one with no horizon")


def refuse_moving_rows(row_state: bool, any_row: bool | None) -> None:
    if row_state and any_row:
        raise InputError(
            "an agent that has row_state, or reads batch.first and not batch.memory, needs fixed "
            "rows; leave any_row and --any-row out"
        )


def refuse_shared_rows(row_state: bool, wave: int | None, batch_size: int) -> None:
    if row_state and (wave or 0) > batch_size:
        raise InputError(
            f"the agent keeps its state by row, in batches of {batch_size}, so it cannot play a "
            f"wave of {wave}; give --wave {batch_size}"
        )


def is_per_observation(agent: Any) -> bool:
    return not callable(getattr(agent, "act", None))
