"""Suggest one setting that would clearly make a task faster, if there is one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.settings import MOST_LANES, MOST_ROWS
from lanewise.store.timings import Timings

_LEAST_SECONDS = 2.0  # a shorter run says little, and has little to gain
_CALL_SECONDS = 0.001  # roughly what a call costs the lanes and the driver


@dataclass(frozen=True)
class Circumstances:
    """The facts about how a task ran that the advice depends on, besides its timings."""

    seconds: float  # of stepping
    episodes: int
    lanes: int
    spare_cores: int
    slots: int  # in each lane
    any_row: bool
    could_run_in_lanes: bool
    row_state: bool = False
    has_own_batch_size: bool = False  # an agent that states one may take no other
    can_be_copied: Callable[[], bool] = lambda: True  # asked last, since it copies the agent


def advice(timings: Timings, run: Circumstances) -> str | None:
    """Return one sentence of advice, or None if the run was short or nothing stands out."""
    if run.seconds < _LEAST_SECONDS or not (timings.calls and timings.lane_seconds):
        return None
    share = {name: own / timings.lane_seconds for name, own in timings.in_lanes.items()}
    fill = timings.live_rows / (timings.calls * timings.batch_size)
    is_small = (
        max(timings.agent_outside / 2, timings.lane_seconds / 10) < timings.calls * _CALL_SECONDS
    )
    if run.could_run_in_lanes and is_small and run.can_be_copied():
        return "The agent is fast, so messages to it slow the run: try --placement lane."
    agent_is_the_limit = share["agent"] > 0.5 or (
        timings.agent_outside > 0.7 * run.seconds and share["waiting"] > 0.3
    )
    batches_at_once = run.lanes if share["agent"] else 1
    if agent_is_the_limit and run.episodes > timings.batch_size * batches_at_once:
        if run.slots * run.lanes < timings.batch_size * batches_at_once:
            return (
                f"Too few episodes run at once to fill a batch: try --slots {timings.batch_size}."
            )
        if fill < 0.7 and not (run.any_row or run.row_state):
            return (
                "Batches had many empty rows: if the agent's output does not depend on the row, "
                "try --any-row, in a new run folder."
            )
        can_grow = not run.has_own_batch_size and timings.batch_size < MOST_ROWS
        if fill >= 0.7 and timings.agent_outside and can_grow:
            return (
                "Lanes waited for the agent: try a larger --batch-size. It changes results, so use "
                "a new run folder."
            )
    lanes = min(run.lanes + run.spare_cores, MOST_LANES)
    if share["waiting"] < 0.2 and min(lanes, run.episodes) > run.lanes:
        return f"Some cores were idle: try --lanes {lanes}."
    return None
