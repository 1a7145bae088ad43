"""The messages between a pool and one of its lanes. Each command gets one reply.

    open    ->  opened or broken
    reset   ->  moved       seeds and options by row; the reply shows all of `rows`
    step    ->  moved       rows, with actions or a choice
    steer   ->  steered     the number of an `EnvCall`, whose arguments and results are in files
    inspect ->  inspected
    stop

A command may carry new `controls`. A row is a slot's index in its lane. A field that has nothing to
say is left out.
"""

from __future__ import annotations

from typing import Any, TypedDict

from lanewise_lanes.wire.messages import Failure, Grant, Outcome

Message = dict[str, Any]
Flags = tuple[bool, bool, Any]  # terminated, truncated, and the fault's code or None


class Controls(TypedDict):
    """What the caller may change between steps."""

    masks: str
    observations: str
    infos: bool
    debug: bool
    timing: bool
    replace: bool
    fault_reward: float | None


class Event(TypedDict, total=False):
    """An episode's start or, with an outcome or failure, its end."""

    row: int
    grant: Grant
    outcome: Outcome
    failure: Failure
    acting: bool  # a seat was acting when it failed
    observation: Any  # the final ones, if the slot has gone on to another episode
    info: Any


def pool_address(lane_address: str, job: int) -> str:
    """Return the address of the pool's own socket, which the caller uses with no event loop."""
    return f"{lane_address}-{job}"
