"""One sentence on a setting that would clearly make a task faster. Mostly there is none."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.results.timings import Timings

_LEAST_SECONDS = 2.0  # a shorter run says little, and has little to gain
_CALL_SECONDS = 0.001  # roughly what a call costs the lanes and the driver


@dataclass(frozen=True)
class Circumstances:
    seconds: float  # of stepping
    episodes: int
    lanes: int
    spare_cores: int
    slots: int  # in each lane
    any_row: bool
    could_run_in_lanes: bool


def advice(sheet: Timings, run: Circumstances) -> str | None:
    if run.seconds < _LEAST_SECONDS or not (sheet.calls and sheet.lane_seconds):
        return None
    share = {name: own / sheet.lane_seconds for name, own in sheet.in_lanes.items()}
    fill = sheet.live_rows / (sheet.calls * sheet.batch_size)
    is_small = max(sheet.agent_outside / 2, sheet.lane_seconds / 10) < sheet.calls * _CALL_SECONDS
    if run.could_run_in_lanes and is_small:
        return "The agent is small, so its messages are dear: try --placement lane."
    agent_is_the_limit = share["agent"] > 0.5 or (
        sheet.agent_outside > 0.7 * run.seconds and share["waiting"] > 0.3
    )
    batches_at_once = run.lanes if share["agent"] else 1
    if agent_is_the_limit and run.episodes > sheet.batch_size * batches_at_once:
        if run.slots * run.lanes < sheet.batch_size * batches_at_once:
            return (
                f"Too few episodes are under way to fill a batch: try --slots {sheet.batch_size}."
            )
        if fill < 0.7 and not run.any_row:
            return (
                "Rows stood empty: if the agent's output does not depend on the row, try --any-row."
            )
        if fill >= 0.7 and sheet.agent_outside:
            return "Lanes waited for the agent: try a larger --batch-size. It changes results."
    if share["waiting"] < 0.2 and run.spare_cores and run.episodes > run.lanes:
        return f"Cores stood idle: try --lanes {run.lanes + run.spare_cores}."
    return None
