"""Say how long a call that is not full should wait for more rows. Times are given; no I/O."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

# These are shares of a call's duration. An idle agent may wait `_LINGER` for more rows. A busy one
# is sent its next call after `_HOLD`, so that the call arrives in time.
_LINGER, _HOLD = 0.25, 0.5
_LEAST_WAIT_SECONDS = 0.0005  # an event loop keeps no finer time


class Forecast:
    """Predicts when each group asks again: as long after its answer as it did the last time."""

    def __init__(self) -> None:
        self._answered: dict[Hashable, float] = {}
        self._turnarounds: dict[Hashable, float] = {}
        self._with_agent: list[Hashable] = []
        self.call_seconds = 0.0
        self._busy_since = 0.0

    def asked(self, group: Hashable, now: float) -> None:
        if group in self._answered:
            self._turnarounds[group] = now - self._answered.pop(group)

    def call_left(self, groups: Sequence[Hashable], now: float) -> None:
        if not self._with_agent:
            self._busy_since = now
        self._with_agent += groups

    def call_returned(self, groups: Sequence[Hashable], now: float) -> None:
        for group in groups:
            self._with_agent.remove(group)
        self.call_seconds, self._busy_since = now - self._busy_since, now
        self._answered.update(dict.fromkeys(groups, now))

    def leave_at(self, ready_since: float, now: float) -> float:
        """Return when to send rows ready since `ready_since`: `now` if no more can join them."""
        linger = self.call_seconds * _LINGER
        if linger < _LEAST_WAIT_SECONDS:
            return now
        if any(self._turnarounds.get(group, 0.0) < linger for group in self._with_agent):
            return math.inf  # they are back at once, and one call can then serve all
        if self._with_agent:
            latest = self._busy_since + self.call_seconds * _HOLD
        else:
            latest = max(ready_since, self._busy_since) + linger
        # A group that is long overdue has most likely run out of episodes.
        coming = any(
            now - linger < answered + self._turnarounds.get(group, 0.0) < latest
            for group, answered in self._answered.items()
        )
        return latest if coming else now
