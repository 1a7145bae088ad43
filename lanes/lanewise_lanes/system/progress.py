"""A small memory-mapped file in which a lane notes what it is about to do.

Its supervisor reads the file from outside, so deadlines and blame hold when the lane has crashed,
is stopped, or spins in native code.
"""

from __future__ import annotations

import mmap
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from lanewise_lanes.system.files import replacing
from lanewise_lanes.value_classes import value_class

PHASE, INDEX, TICK, _SLOTS = range(4)
_HEADER_BYTES = 4 * 8


class Phase(IntEnum):
    """What a lane is doing."""

    LOADING = 0
    WAITING = 1
    BUILDING = 2
    RESETTING = 3
    STEPPING = 4
    ACTING = 5
    CLOSING = 6
    STEPPING_TOGETHER = 7
    FILMING = 8
    RESETTING_TOGETHER = 9
    OPPONENT_ACTING = 10


_ALONE = {Phase.STEPPING_TOGETHER: Phase.STEPPING, Phase.RESETTING_TOGETHER: Phase.RESETTING}
_BY_SLOT, _BY_PLACE = 4, 2


def _columns(memory: Any, slots: int) -> tuple[Any, ...]:
    """Return each slot's ticket, group, latest call and place; and each place's steps and total."""
    numbers, end = np.frombuffer(memory, np.int64)[4:], _BY_SLOT * slots
    steps, totals = numbers[end:].reshape(_BY_PLACE, (len(numbers) - end) // _BY_PLACE)
    return *numbers[:end].reshape(_BY_SLOT, slots), steps, totals.view(np.float64)


class Progress:
    """Writes the file. `header[INDEX]` is a slot, the group that is acting, or a call's number.

    What changes at every step is kept by place, which is a row of one of the lane's tables.
    """

    def __init__(self, path: str, slots: int = 0, places: int = 0) -> None:
        # Written out in full, since a store to a sparse page of a full disk is a SIGBUS.
        with replacing(path, durable=False) as file:
            file.write(array("q", [0, 0, 0, slots]).tobytes())
            file.write(bytes(8 * (_BY_SLOT * slots + _BY_PLACE * places)))
            file.flush()
            memory = mmap.mmap(file.fileno(), 0)
        self.path = path  # in the lane's private folder
        self.header = memoryview(memory)[:_HEADER_BYTES].cast("q")
        own = _columns(memory, slots)
        self.tickets, self.groups, self._calls, self.places, self.steps, self.totals = own
        self._called, self._call = None, 0

    def note_call(self, phase: Phase, slots: Any) -> None:
        """Note a step, a reset or an opponent's move of these slots together."""
        if slots is not self._called:
            self._called = slots
            self._calls[slots] = self._call = self.header[TICK] + 1
        self.note(phase, self._call)

    def narrow(self, slot: int) -> tuple[Any, int]:
        """Note that the call is now at this slot. Return what to `note` to widen it again."""
        header = self.header
        was = phase, _ = header[PHASE], header[INDEX]
        header[INDEX], header[PHASE] = slot, _ALONE.get(phase, phase)  # type: ignore[call-overload]
        return was

    def note(self, phase: Phase, index: int = 0) -> None:
        header = self.header
        header[INDEX] = index
        header[PHASE] = phase
        header[TICK] += 1

    @contextmanager
    def aside(self, phase: Phase, index: int = 0) -> Iterator[None]:
        """Note `phase` for the length of the block, then go back to the phase before it."""
        was = Phase(self.header[PHASE]), self.header[INDEX]
        self.note(phase, index)
        try:
            yield
        finally:
            self.note(*was)


@value_class
class Suspect:
    """An attempt that was in the call which the lane was making."""

    ticket: int
    slot: int
    steps: int
    total_reward: float


@value_class
class ProgressReading:
    """A snapshot of the file. Two are equal if the lane made no progress between them."""

    raw: bytes

    @classmethod
    def take(cls, path: str) -> ProgressReading:
        try:
            with open(path, "rb", buffering=0) as file:
                return cls(file.read())
        except FileNotFoundError:
            return cls(bytes(_HEADER_BYTES))

    @property
    def phase(self) -> Phase:
        return Phase(memoryview(self.raw).cast("q")[PHASE])

    def attempts(self) -> list[Suspect]:
        """Return every attempt that was under way."""
        return self._attempts_where(self._columns[0] != 0)

    def suspects(self) -> list[Suspect]:
        """Return the attempts that were in the call which the lane was making."""
        tickets, groups, calls, *_ = self._columns
        index = memoryview(self.raw).cast("q")[INDEX]
        if self.phase == Phase.ACTING:
            is_in_call = groups == index
        elif self.phase in (*_ALONE, Phase.OPPONENT_ACTING):
            is_in_call = calls == index
        elif self.phase in (*_ALONE.values(), Phase.FILMING):
            is_in_call = np.arange(len(tickets)) == index
        else:
            return []
        return self._attempts_where(is_in_call & (tickets != 0))

    @property
    def _columns(self) -> tuple[Any, ...]:
        return _columns(self.raw, memoryview(self.raw).cast("q")[_SLOTS])

    def _attempts_where(self, is_chosen: Any) -> list[Suspect]:
        tickets, _, _, places, steps, totals = (column.tolist() for column in self._columns)
        slots = np.flatnonzero(is_chosen).tolist()
        return [Suspect(tickets[s], s, steps[places[s]], totals[places[s]]) for s in slots]
