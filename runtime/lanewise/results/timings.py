"""Where a task's time went, and how full its batches were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise_lanes.stopwatch import Activity

ACTIVITIES = [activity.name.lower() for activity in Activity]


@dataclass
class Timesheet:
    in_lanes: dict[str, float] = field(default_factory=lambda: dict.fromkeys(ACTIVITIES, 0.0))
    agent_outside: float = 0.0  # seconds of calls to an agent in the driver or a server
    calls: int = 0
    live_rows: int = 0
    batch_size: int = 0

    @property
    def lane_seconds(self) -> float:
        return sum(self.in_lanes.values())

    def add_lane_time(self, seconds: Sequence[float]) -> None:
        for activity, own in zip(ACTIVITIES, seconds, strict=False):
            self.in_lanes[activity] += own

    def add_calls(self, calls: int, live_rows: int) -> None:
        self.calls += calls
        self.live_rows += live_rows


def time_summary(sheets: Sequence[Timesheet]) -> dict[str, float] | None:
    seconds = {name: sum(sheet.in_lanes[name] for sheet in sheets) for name in ACTIVITIES}
    if not any(seconds.values()):
        return None
    outside = sum(sheet.agent_outside for sheet in sheets)
    return {**seconds, "agent": seconds["agent"] + outside, "agent_outside_lanes": outside}


def batch_summary(sheets: Sequence[Timesheet]) -> dict[str, Any] | None:
    if not (used := [sheet for sheet in sheets if sheet.calls]):
        return None
    return {
        "size": max(sheet.batch_size for sheet in used),
        "calls": sum(sheet.calls for sheet in used),
        "fill": sum(s.live_rows for s in used) / sum(s.calls * s.batch_size for s in used),
    }
