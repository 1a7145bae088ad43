"""Keep this machine's lanes, and their slots, within its memory. There is no I/O here.

Where memory is short, one lane builds an environment first, and only as many follow as will fit.
A lane that is killed comes back with half its slots, since the kernel kills for lack of memory.
"""

from __future__ import annotations

_AMPLE_BYTES = 4 << 30  # for each lane; with this much, none waits for the first
_MARGIN = 1.25
_KILLS_WITH_ONE_SLOT = 2


class MemoryGate:
    """Says which of a task's own lanes may play, and with how many slots."""

    def __init__(self, lanes: int, spare_bytes: float, chooses_lanes: bool, slots: int) -> None:
        """`slots` is how many a lane starts with."""
        self.first_slot_bytes: int | None = None  # once a lane has reset an environment
        self.most_slots: dict[int, int] = {}  # of the lanes that were killed
        self.room = 1 if chooses_lanes and spare_bytes < lanes * _AMPLE_BYTES else lanes
        self.waiting: list[int] = []  # lanes that have joined, but are not yet admitted
        self._lanes = lanes
        self._admitted: set[int] = set()
        self._slots = dict.fromkeys(range(lanes), slots)
        self._kills = dict.fromkeys(range(lanes), 0)  # in a row, with one slot

    def admits(self, lane: int) -> bool:
        """Return whether the lane may play. It then holds its place until `release`."""
        if lane < self._lanes and len(self._admitted) < self.room:
            self._admitted.add(lane)
        return lane >= self._lanes or lane in self._admitted

    def release(self, lane: int) -> None:
        self._admitted.discard(lane)

    def note_slots(self, lane: int, slots: int) -> None:
        self._slots[lane], self._kills[lane] = slots, 0

    def note_first_slot(self, size: int, spare_bytes: float) -> None:
        """Take the size of the first environment, and the memory that is free beside it."""
        self.first_slot_bytes = size
        more = min(spare_bytes / (_MARGIN * size + 1), self._lanes)
        self.room = min(self._lanes, max(self.room, 1 + int(more)))

    def note_kill(self, lane: int) -> bool:
        """Halve the lane's slots. Return whether it keeps being killed with only one."""
        self._kills[lane] += self._slots[lane] == 1
        self._slots[lane] = self.most_slots[lane] = max(1, self._slots[lane] // 2)
        return self._kills[lane] >= _KILLS_WITH_ONE_SLOT
