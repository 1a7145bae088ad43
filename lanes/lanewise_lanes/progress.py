"""A small memory-mapped file in which a lane notes what it is about to do.

Its supervisor reads the file from outside, so deadlines and blame hold when the lane has crashed,
is stopped, or spins in native code.
"""

from __future__ import annotations

import mmap
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from lanewise_lanes.files import replacing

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


def _columns(memory: Any, slots: int) -> tuple[Any, Any, Any, Any]:
    body = memoryview(memory)[_HEADER_BYTES:]
    tickets, groups, steps, totals = (body[i * 8 * slots :][: 8 * slots] for i in range(4))
    return tickets.cast("q"), groups.cast("q"), steps.cast("q"), totals.cast("d")


class Progress:
    """Writes the file. `header[INDEX]` is a slot, or a group in a call for all its slots."""

    def __init__(self, path: str, slots: int = 0) -> None:
        # Written out in full, since a store to a sparse page of a full disk is a SIGBUS.
        with replacing(path, durable=False) as file:
            file.write(array("q", [0, 0, 0, slots]).tobytes() + bytes(4 * 8 * slots))
            file.flush()
            memory = mmap.mmap(file.fileno(), 0)
        self.header = memoryview(memory)[:_HEADER_BYTES].cast("q")
        self.tickets, self.groups, self.steps, self.totals = _columns(memory, slots)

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


@dataclass(frozen=True)
class Suspect:
    """An attempt that was in the call which the lane was making."""

    ticket: int
    slot: int
    steps: int
    total_reward: float


@dataclass(frozen=True)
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
        tickets, _, steps, totals = _columns(self.raw, memoryview(self.raw).cast("q")[_SLOTS])
        return [Suspect(t, slot, steps[slot], totals[slot]) for slot, t in enumerate(tickets) if t]

    def suspects(self) -> list[Suspect]:
        """Return the attempts that were in the call which the lane was making."""
        header = memoryview(self.raw).cast("q")
        groups = _columns(self.raw, header[_SLOTS])[1]
        slots = []
        if self.phase in (Phase.ACTING, Phase.STEPPING_TOGETHER):
            slots = [slot for slot, group in enumerate(groups) if group == header[INDEX]]
        elif self.phase in (Phase.RESETTING, Phase.STEPPING, Phase.FILMING):
            slots = [header[INDEX]]
        return [attempt for attempt in self.attempts() if attempt.slot in slots]
