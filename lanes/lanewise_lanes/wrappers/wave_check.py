"""Find out whether a wave repeats, by playing the start of a lane's first wave again."""

from __future__ import annotations

import copy
import math
import time
import zlib
from collections.abc import Sequence
from typing import Any

from lanewise_lanes.batch.digest import value_bytes
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.simulators.interface import SliceWrapper
from lanewise_lanes.simulators.waves import WaveSimulator
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.messages import Grant, cannot_repeat

_FEW_STEPS, _MOST_STEPS, _SECONDS = 8, 1000, 0.1


class WithWaveCheck(SliceWrapper):
    """Keeps the first wave's first actions, and checksums of what they led to."""

    inner: WaveSimulator

    def __init__(self, inner: WaveSimulator, is_asked: bool) -> None:
        """With `is_asked`, time is no object."""
        super().__init__(inner)
        self._seconds = math.inf if is_asked else _SECONDS
        self._start: tuple[Any, Sequence[Grant], Sequence[Any]] | None = None
        self._calls: list[tuple[Any, Any]] = []
        self._checksums: list[int] = []
        self._deadline = 0.0
        self._is_keeping = self._has_checked = False

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        if self._has_checked:
            return self.inner.reset(slots, grants, options)
        start = slots, grants, copy.deepcopy(options)
        steps = self.inner.reset(slots, grants, options)
        self._start, self._calls, self._checksums = start, [], [_checksum(steps)]
        self._is_keeping, self._deadline = True, time.monotonic() + self._seconds
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        if not self._is_keeping:
            return self.inner.step(slots, actions)
        call, self._is_keeping = copy.deepcopy((slots, actions)), False  # unless it goes well
        steps = self.inner.step(slots, actions)
        if not len(steps):  # the wave will be played again, and can be kept then
            self._start = None
            return steps
        self._calls.append(call)
        self._checksums.append(_checksum(steps))
        has_time = len(self._calls) < _FEW_STEPS or time.monotonic() < self._deadline
        self._is_keeping = has_time and len(self._calls) < _MOST_STEPS
        return steps

    def give_up(self) -> None:
        self._start, self._is_keeping, self._has_checked = None, False, True

    def after_wave(self) -> str | None:
        """Play what was kept, once, just as a further wave would be. Return what is wrong."""
        start, self._start, self._is_keeping = self._start, None, False
        if start is None:
            return None
        calls, self._calls, self._has_checked = self._calls, [], True
        if self._repeats(start, calls):
            return None
        if self.inner.is_reused:
            why = "a used simulator plays a wave differently. Leave --no-fresh-env out."
        else:
            why = (
                "two new simulators play a wave differently. Draw all randomness from the seed "
                "that reset is given; on a GPU, the physics itself may not be exact."
            )
        return cannot_repeat(f"given the same seed and actions, {why}")

    def _repeats(self, start: tuple[Any, Any, Any], calls: list[tuple[Any, Any]]) -> bool:
        progress = self.inner.progress
        progress.note(Phase.BUILDING)
        self.inner.prepare(start[1][0]["seed"])
        for step, expected in enumerate(self._checksums):
            progress.note_call(Phase.STEPPING_TOGETHER, start[0])
            try:
                steps = self.inner.step(*calls[step - 1]) if step else self.inner.reset(*start)
            except USER_ERRORS:
                return False
            if _checksum(steps) != expected:
                return False
        return True


def _checksum(steps: Steps) -> int:
    ends = steps.terminated, steps.truncated, steps.flags()
    parts = steps.slots, steps.observations, steps.rewards, ends
    return zlib.crc32(value_bytes(parts))
