"""Enter what a task's lanes and agent did in its timesheet, and in the trace if there is one."""

from __future__ import annotations

import time
from collections.abc import Iterable

from lanewise.results.timings import ACTIVITIES, Timesheet
from lanewise.results.trace import Trace
from lanewise_lanes.wire.messages import Report


class Timekeeper:
    def __init__(self, task: str, sheet: Timesheet) -> None:
        self._task = task
        self._sheet = sheet
        self._trace: Trace | None = None
        self._last_reports: dict[int, float] = {}

    @property
    def lanes(self) -> int:
        return len(self._last_reports)

    def begin(self, batch_size: int, trace: Trace | None) -> None:
        self._sheet.batch_size, self._trace = batch_size, trace

    def report(self, lane: int, report: Report) -> None:
        self._sheet.add_calls(report["calls"], report["live_rows"])
        self._sheet.add_lane_time(report.get("time", ()))
        self._last_reports[lane] = time.time()
        if self._trace and "spans" in report:
            rows = report["spans"].tolist()
            spans = [(ACTIVITIES[int(activity)], start, end) for activity, start, end in rows]
            self._trace.add(self._task, f"lane {lane}", spans)

    def call_left(self, live_rows: int) -> None:
        self._sheet.add_calls(1, live_rows)

    def agent_was_busy(self, replica: int, seconds: float, live_rows: int) -> None:
        """Until now."""
        self._sheet.agent_outside += seconds
        if self._trace:
            now = time.time()
            span = f"agent, {live_rows} rows", now - seconds, now
            self._trace.add(self._task, f"agent {replica}", [span])

    def finish(self, lanes: Iterable[int]) -> None:
        """These have had nothing to do since they last reported."""
        now = time.time()
        for lane in self._last_reports.keys() & lanes:
            since = min(self._last_reports[lane], now)
            self._sheet.in_lanes["waiting"] += now - since
            if self._trace:
                self._trace.add(self._task, f"lane {lane}", [("waiting", since, now)])
