"""Where a task's time went, and how full its batches were."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from lanewise.store.summary import BatchSummary, CallSeconds, TimeSpent
from lanewise.store.trace import Trace
from lanewise_lanes.system.stopwatch import Activity, CallTimes
from lanewise_lanes.wire.messages import Report

ACTIVITIES = [activity.name.lower() for activity in Activity]


class Timings:
    """Adds up what a task's lanes and agent did, and enters it in the trace if there is one."""

    def __init__(self, task: str) -> None:
        self.in_lanes = dict.fromkeys(ACTIVITIES, 0.0)
        self.first_builds = 0.0  # before the lanes' clocks started
        self.building = 0.0  # the part of the lanes' resets that built environments
        self.call_times = CallTimes()
        self.agent_outside = 0.0  # seconds of calls to an agent in the driver or a server
        self.calls = self.live_rows = self.batch_size = 0
        self.placement: str | None = None  # of the agent; a server counts as `driver`
        self.trace: Trace | None = None
        self._task = task
        self._last_reports: dict[int, float] = {}  # by lane

    @property
    def lane_seconds(self) -> float:
        return sum(self.in_lanes.values())

    @property
    def seconds(self) -> float:
        return self.lane_seconds / max(self.lanes, 1)

    @property
    def lanes(self) -> int:
        return len(self._last_reports)

    def has_heard(self, lane: int) -> bool:
        return lane in self._last_reports

    def add_report(self, lane: int, report: Report) -> None:
        self.calls += report["calls"]
        self.call_times.update(dict(report.get("call_times", ())))  # type: ignore[arg-type]
        self.building += report.get("building", 0.0)
        self.live_rows += report["live_rows"]
        for activity, seconds in zip(ACTIVITIES, report.get("time", ()), strict=False):
            self.in_lanes[activity] += seconds
        self._last_reports[lane] = time.time()
        if self.trace and "spans" in report:
            rows = report["spans"].tolist()
            spans = [(ACTIVITIES[int(activity)], start, end) for activity, start, end in rows]
            self.trace.add(self._task, f"lane {lane}", spans)

    def add_calls(self, replica: int, calls: int, seconds: float, rows: int, end: float) -> None:
        """Count calls to an agent outside the lanes, which followed one another until `end`."""
        self.call_times.add(calls, seconds)
        self.calls += calls
        self.live_rows += rows
        self.agent_outside += seconds
        if self.trace:
            span = f"agent, {rows} rows", end - seconds, end
            self.trace.add(self._task, f"agent {replica}", [span])

    def add_last_waits(self, lanes: Iterable[int]) -> None:
        """Count these lanes as waiting from their last reports until now."""
        now = time.time()
        for lane in self._last_reports.keys() & lanes:
            since = min(self._last_reports[lane], now)
            self.in_lanes["waiting"] += now - since
            if self.trace:
                self.trace.add(self._task, f"lane {lane}", [("waiting", since, now)])


def time_summary(timings: Sequence[Timings]) -> TimeSpent | None:
    seconds = {name: sum(each.in_lanes[name] for each in timings) for name in ACTIVITIES}
    if not any(seconds.values()):
        return None
    outside = sum(each.agent_outside for each in timings)
    seconds["agent"] += outside
    return TimeSpent(
        **seconds,
        agent_outside_lanes=outside,
        building=sum(each.first_builds + each.building for each in timings),
        building_in_resets=sum(each.building for each in timings),
    )


def batch_summary(timings: Sequence[Timings]) -> BatchSummary | None:
    if not (used := [each for each in timings if each.calls]):
        return None
    times = CallTimes(sum((each.call_times for each in used), CallTimes()))
    quantiles = CallSeconds(median=times.quantile(0.5), p99=times.quantile(0.99)) if times else None
    return BatchSummary(
        call_seconds=quantiles,
        size=max(each.batch_size for each in used),
        calls=sum(each.calls for each in used),
        fill=sum(t.live_rows for t in used) / sum(t.calls * t.batch_size for t in used),
    )
