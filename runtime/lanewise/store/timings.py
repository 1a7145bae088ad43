"""Where a task's time went, and how full its batches were, and the timeline of `--trace`.

That is in Chrome's trace event format, which Perfetto opens even if it is cut short.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lanewise.store.summary import BatchSummary, CallSeconds, TimeSpent
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.stopwatch import Activity, CallTimes
from lanewise_lanes.wire.messages import Report

ACTIVITIES = [activity.name.lower() for activity in Activity]
MOST_SPANS = 2_000_000  # about 170 MB

Span = tuple[str, float, float]  # what it was, and its start and end since the epoch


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


class Trace:
    """Writes the timeline, with each task as a process and each lane and agent as a thread.

    A run is worth more than its trace, so failing to write only ends the trace.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._is_new = not path.exists()
            self._file = path.open("a")  # it is emptied only once the run is sure to start
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}; give another --trace"
            ) from None
        self._path = path
        self._has_begun = False
        self._warn = warn
        self._origin = time.time()
        self._tasks: dict[str, int] = {}
        self._tracks: dict[tuple[str, str], str] = {}
        self._count = 0
        self._separator = "["

    def begin(self) -> None:
        self._has_begun = True
        with suppress(OSError):  # a pipe or a device has nothing to empty
            self._file.truncate(0)

    def add(self, task: str, track: str, spans: Iterable[Span]) -> None:
        if self._file.closed:
            return
        events: list[str] = []
        if (ids := self._tracks.get((task, track))) is None:
            process = self._tasks.setdefault(task, len(self._tasks) + 1)
            ids = self._tracks[task, track] = f'"pid":{process},"tid":{len(self._tracks) + 1000}'
            events += [_naming("process", ids, task), _naming("thread", ids, track)]
        for name, start, end in spans:
            # Whole microseconds, so that rounding makes no span overlap the next.
            began, ended = (int((moment - self._origin) * 1e6) for moment in (start, end))
            events.append(f'{{"ph":"X",{ids},"name":"{name}","ts":{began},"dur":{ended - began}}}')
        self._count += len(events)
        try:
            self._file.write(self._separator + ",\n".join(events))
            self._file.flush()  # or a short trace would fail only at the end, unseen
        except OSError as error:
            return self._end_early(f"it cannot be written: {error.strerror}")
        self._separator = ",\n"
        if self._count >= MOST_SPANS:
            self._end_early(f"it holds {MOST_SPANS:,} spans, which is the limit")

    def close(self) -> None:
        if not self._has_begun:
            self._file.close()
            if self._is_new:
                self._path.unlink(missing_ok=True)
        elif not self._file.closed:
            with suppress(OSError), self._file:
                self._file.write("]\n" if self._count else "[]\n")

    def _end_early(self, why: str) -> None:
        self.close()
        self._warn(f"the trace ends before the run does, as {why}")


def _naming(kind: str, ids: str, name: str) -> str:
    return f'{{"ph":"M",{ids},"name":"{kind}_name","args":{{"name":{json.dumps(name)}}}}}'
