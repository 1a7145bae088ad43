"""Where a lane's time goes. It is switched for each batch, never for each step."""

from __future__ import annotations

import time
from enum import IntEnum
from time import perf_counter

import numpy as np

from lanewise_lanes.wire.messages import Report

_MOST_SPANS = 10_000  # between two reports


class Activity(IntEnum):
    SIMULATOR = 0
    RESETS = 1
    AGENT = 2
    TRANSPORT = 3
    WAITING = 4


# Plain numbers, since looking up an enum's member costs as much as a switch.
SIMULATOR, RESETS, AGENT, TRANSPORT, WAITING = map(int, Activity)


class Stopwatch:
    is_full = False

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._seconds = [0.0] * len(Activity)
        self._doing, self._since = WAITING, perf_counter()

    def switch(self, activity: int) -> None:
        now = perf_counter()
        self._seconds[self._doing] += now - self._since
        self._doing = activity
        self._since = now

    def enter_in(self, report: Report) -> None:
        """The time since the last one."""
        self.switch(self._doing)
        report["time"], self._seconds = self._seconds, [0.0] * len(Activity)


class TracingStopwatch(Stopwatch):
    """It also keeps each span: its activity, and its start and end since the epoch."""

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
        self.is_full = len(self._spans) >= _MOST_SPANS

    def enter_in(self, report: Report) -> None:
        super().enter_in(report)
        report["spans"] = np.add(self._spans, (0, self._epoch, self._epoch))
        self._spans, self.is_full = [], False
