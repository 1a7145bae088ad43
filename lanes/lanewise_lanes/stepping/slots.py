"""Which of a lane's slots are free, and when their environments are built, kept and closed."""

from __future__ import annotations

import time
from typing import Callable

from lanewise_lanes.errors import InputError
from lanewise_lanes.stepping.sizing import BuildCosts
from lanewise_lanes.system import garbage, memory
from lanewise_lanes.system.faults import USER_ERRORS, cause_of
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wrappers.assembly import Assembly


class Slots:
    """A lane's slots. A `spent` one needs its environment closed before it is free again."""

    def __init__(self, assembly: Assembly, warn: Callable[[str], None]) -> None:
        self.count = 0  # how many of the slice's slots may be used
        self.free: dict[int, None] = {}  # taken from the end, where the built ones are
        self.spent: list[int] = []
        self.used: set[int] = set()
        self.built: set[int] = set()
        self.building_seconds = 0.0  # since the last report
        self.on_build: Callable[[int], None] = lambda slot: None
        self._slice, self._simulator = assembly.outermost, assembly.simulator
        self._progress = assembly.simulator.progress
        self._warn = warn

    def resize(self, count: int) -> None:
        """Use this many slots. The number may fall only while all are free."""
        kept = [slot for slot in self.free if slot < count]
        self._set_free([*reversed(range(self.count, count)), *kept])
        self.count = count

    def take_over(self, earlier: Slots) -> None:
        """Start with the environments that an earlier task has built."""
        self.built, self.used = earlier.built, earlier.used

    def take(self, preferred: int) -> int | None:
        """Return a free slot with its environment built, or None if none is free.

        A slot that cannot be built is dropped, so that it fails no episode. If no other slot is
        built, the error is raised.
        """
        if self._simulator.traits.is_batched and preferred in self.free:
            self.free[preferred] = self.free.pop(preferred)
        while self.free:
            slot = self.free.popitem()[0]
            if slot in self.built or self._try_to_build(slot):
                return slot
        return None

    def claim(self, slot: int) -> None:
        """Take this free slot. If it cannot be built the error is raised, and it stays free."""
        self.build(slot)
        del self.free[slot]

    def build(self, slot: int) -> None:
        if slot not in self.built:
            self._progress.note(Phase.BUILDING, slot)
            started = time.perf_counter()
            self._slice.build(slot)
            self.building_seconds += time.perf_counter() - started
            self.built.add(slot)
            try:
                self.on_build(slot)
            except USER_ERRORS:
                self._close(slot)
                raise

    def release(self, slot: int, spoiled: bool) -> None:
        self.used.add(slot)
        if spoiled or self._simulator.fresh:
            self.spent.append(slot)
        else:
            self.free[slot] = None

    def close_spent(self) -> None:
        while self.spent:
            slot = self.spent.pop()
            if slot in self.built:
                self._close(slot)
            self._set_free([slot, *self.free])
            if not self.spent:
                garbage.after_closing()

    def close_used(self) -> None:
        """Close the environments of free slots, so that their next episodes get new ones."""
        for slot in self.built.intersection(self.free):
            self._close(slot)

    def close_all(self) -> None:
        for slot in sorted(self.built):
            self._close(slot)

    def _set_free(self, slots: list[int]) -> None:
        self.free.clear()
        self.free.update(dict.fromkeys(slots))

    def _try_to_build(self, slot: int) -> bool:
        try:
            self.build(slot)
        except USER_ERRORS as error:
            if not self.built and isinstance(error, MemoryError):
                raise InputError(_too_large(error)) from None
            if not self.built:
                raise
            reason = cause_of(error, "build_error", "env")["message"]
            self._warn(f"a lane goes on with fewer slots, as building one failed: {reason}")
            return False
        return True

    def _close(self, slot: int) -> None:
        self._progress.note(Phase.CLOSING, slot)
        self.built.remove(slot)
        try:
            self._slice.close(slot)
        except USER_ERRORS as error:
            self._warn(f"closing an environment failed: {cause_of(error, '', 'env')['message']}")


def _too_large(error: MemoryError) -> str:
    spare = min(memory.available(), memory.address_space_left())
    return (
        f"one environment does not fit in memory{f' ({error})' * bool(str(error))}: the lane "
        f"holds {memory.shown(memory.in_use())}, and can have {memory.shown(spare)} more. Free "
        "some memory, or raise the limit on it."
    )


@value_class
class Kept:
    """A simulator with no task's wrappers around it, its slots, and what they cost to build."""

    key: object
    loaded: Assembly
    slots: Slots
    costs: BuildCosts


class Shelf:
    """Holds at most one task's environments, between the jobs of one lane."""

    def __init__(self) -> None:
        self.kept: Kept | None = None

    def take(self, key: object) -> Kept | None:
        """Return what is kept, if it has this key. If it has another, close it."""
        kept, self.kept = self.kept, None
        if kept is None or kept.key == key:
            return kept
        kept.slots.close_all()
        return None

    def close(self) -> None:
        self.take(None)
