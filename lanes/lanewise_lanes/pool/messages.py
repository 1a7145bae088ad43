"""What crosses the channel between a pool and one of its lanes.

The caller is the lane's agent, but speaks first. Each command is `[verb, rows, value]`:

    OPEN      an `Opening`
    CONTROL   new `Controls`; this alone has no reply
    STEP      the actions, as in an answer; or nil, to report the rows of a lane that was lost
    CHOOSE    the parts of a `Choice`
    RESET     the seeds and the options, by row
    STEER     the number of an `EnvCall`, whose arguments and results are in files
    INSPECT

Each reply is `[ask, flags, news]`. The ask is an evaluation's frame of the table, with the
command's `rows`, which are nil for all. In it a seed is -1 if there is none, and a ticket is 0 once
the episode's end has been reported. Only the rows that have ended have flags, and `news` has only
what there is to say, so a plain step carries neither.
"""

from __future__ import annotations

from typing import Any, TypedDict

from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.wire.messages import Failure, Grant

OPEN, CONTROL, STEP, CHOOSE, RESET, STEER, INSPECT = range(7)

Flags = list[Any]  # terminated, truncated, and the fault's code or None
News = dict[str, Any]


class Controls(TypedDict):
    """What the caller may change between steps."""

    masks: str
    observations: str
    infos: bool
    debug: bool
    timing: bool
    replace: bool
    fault_reward: float | None


class PoolFailure(Failure):
    seed: int | None
    acting: int  # the seat that was acting, or -1


class Opening(TypedDict):
    """Which slots a lane takes over, and where they stand. A row is a slot's index in its lane."""

    slots: list[int]  # the first, and the one after the last
    numbers: Any  # as in `Table`
    stopped: dict[int, Flags]
    lost: dict[int, list[PoolFailure]]  # what it has to report for the lanes before it
    calls: str  # the folder of the `EnvCall`s


def pool_grant(rules: PoolRules, episode: int, seats: int, seed: Any = None) -> Grant:
    """Return the grant for a pool's episode. `seats` is 1 unless an opponent plays."""
    if seed is None and rules.seed is not None:
        seed = derived_seed(rules.seed, episode // seats)
    return {
        "ticket": episode + 1,
        "episode": episode,
        "seed": seed,
        "seat": episode % seats,
        "alone": False,
    }
