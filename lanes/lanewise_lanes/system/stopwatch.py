"""Measure where a lane's time goes. The stopwatch switches for each batch, never for each step."""

from __future__ import annotations

import math
import time
from collections import Counter
from enum import IntEnum
from time import perf_counter

import numpy as np

from lanewise_lanes.wire.messages import Report

_MAX_SPANS = 10_000  # between two reports
_MOST_UNCOUNTED = 256
_BINS = 50  # for each factor of e


class Activity(IntEnum):
    SIMULATOR = 0
    RESETS = 1
    AGENT = 2
    TRANSPORT = 3
    WAITING = 4


# Plain numbers, since looking up an enum's member costs as much as a switch.
SIMULATOR, RESETS, AGENT, TRANSPORT, WAITING = map(int, Activity)


class CallTimes(Counter[int]):
    """How many calls to an agent took each length of time, in bins that are 2% wide."""

    def add(self, calls: int, seconds: float) -> None:
        """Count calls that followed one another, and took `seconds` together."""
        self[round(_BINS * math.log(seconds / calls + 1e-9))] += calls

    def quantile(self, share: float) -> float:
        """Return the least time within which this share of the calls returned."""
        bins = sorted(self)
        counts = np.cumsum([self[each] for each in bins])
        return math.exp(bins[counts.searchsorted(share * counts[-1])] / _BINS)


class Stopwatch:
    """Adds up the seconds spent on each `Activity`."""

    is_full = False

    def __init__(self) -> None:
        self._calls, self._live_rows = CallTimes(), 0  # of the lane's own agent, not yet reported
        self._uncounted: list[tuple[int, float]] = []  # counting many at once is quicker
        self.restart()

    def restart(self) -> None:
        self._seconds = [0.0] * len(Activity)
        self._reported = self._seconds.copy()
        self._doing, self._since = WAITING, perf_counter()

    def switch(self, activity: int) -> None:
        now = perf_counter()
        self._seconds[self._doing] += now - self._since
        self._doing = activity
        self._since = now

    def end_calls(self, calls: int, live_rows: int) -> None:
        """Count the agent's calls since the last switch, and go on to the simulator."""
        started = self._since
        self.switch(SIMULATOR)
        self._uncounted.append((calls, self._since - started))
        self._live_rows += live_rows
        if len(self._uncounted) == _MOST_UNCOUNTED:
            self._count_calls()

    def _count_calls(self) -> None:
        while self._uncounted:
            self._calls.add(*self._uncounted.pop())

    def totals(self) -> list[float]:
        self.switch(self._doing)
        return self._seconds.copy()

    def add_to(self, report: Report) -> None:
        """Put the times since the last report into `report`."""
        self._count_calls()
        before, self._reported = self._reported, self.totals()
        report["time"] = [now - then for now, then in zip(self._reported, before)]
        report["calls"], report["live_rows"] = sum(self._calls.values()), self._live_rows
        report["call_times"] = [[*each] for each in self._calls.items()]
        self._calls, self._live_rows = CallTimes(), 0


class TracingStopwatch(Stopwatch):
    """A stopwatch that also keeps each span's activity, start and end, in Unix time."""

    def restart(self) -> None:
        super().restart()
        self._spans: list[tuple[int, float, float]] = []
        self._epoch = time.time() - perf_counter()

    def switch(self, activity: int) -> None:
        doing, since = self._doing, self._since
        super().switch(activity)
        if self._spans and self._spans[-1][0] == doing:
            since = self._spans.pop()[1]
        self._spans.append((doing, since, self._since))
        self.is_full = len(self._spans) >= _MAX_SPANS

    def add_to(self, report: Report) -> None:
        super().add_to(report)
        report["spans"] = np.add(self._spans, (0, self._epoch, self._epoch))
        self._spans, self.is_full = [], False
