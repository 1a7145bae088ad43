"""Put granted episodes, as attempts, in groups: the slots that are asked and stepped together."""

from __future__ import annotations

import time
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np

from lanewise_lanes.adapters.chain import AdapterContext
from lanewise_lanes.batch.columns import UNSTACKED, as_span
from lanewise_lanes.batch.digest import Digests
from lanewise_lanes.batch.table import Table
from lanewise_lanes.loading.job import Job
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.wire.messages import Blame, Cause, Ending, Failure, Grant
from lanewise_lanes.wire.rules import groups_for

GAME_KEY = "game"  # in the `info` of a game, its score so far
_is_alone = itemgetter("alone")
_ACTING = Phase.ACTING  # looking it up would cost as much as noting it


def places_for(slots: int, batch_size: int) -> int:
    """Return how many rows a lane's tables can have in all: two groups, and one batch alone."""
    return (2 * groups_for(slots, batch_size) + 1) * batch_size


class Group:
    """The attempts that share one table, of one or more batches, and so one message."""

    def __init__(
        self, number: int, batch_size: int, halves: int, progress: Progress, alone: bool = False
    ) -> None:
        self.number = number
        self.alone = alone
        self.table = Table(batch_size, UNSTACKED)
        self.laid_out = False
        self.capacity = int(alone)  # in attempts
        self.asked = False  # its rows are with the agent, and must not change
        self.first_place = number * ((len(progress.steps) - batch_size) // 2)
        # These five are by row.
        self.attempts: dict[int, Attempt] = {}
        self.slots = np.zeros(batch_size, np.int64)
        self.steps = progress.steps[self.first_place :]
        self.totals = progress.totals[self.first_place :]
        self.digests = Digests(batch_size)
        self.live: Any = None  # all its attempts' slots, until one starts or ends
        self.live_rows: Any = None  # and their rows, as an index
        self._progress = progress
        self._halves = halves

    def slots_in(self, rows: list[int]) -> Any:
        if rows is not self.table.rows:
            return self.slots.take(rows)
        if self.live is None:
            self.live_rows = self.table.index_of_rows()
            self.live = self.slots[self.live_rows].copy()
        return self.live

    def call_number(self, batch: int) -> int:
        """Return a number for one of its batches, which no other in the lane has."""
        return -1 if self.alone else batch * self._halves + self.number

    def note_call(self, batch: int) -> None:
        self._progress.note(_ACTING, self.call_number(batch))

    def free_rows(self) -> dict[int, list[int]]:
        """Return the table's empty rows by their row in a batch, with the first batch's last."""
        if (batches := groups_for(self.capacity, self.table.size)) > self.table.batches:
            self.table.grow(batches)
            self.slots = np.resize(self.slots, len(self.table))
            self.digests.grow(len(self.table))
        free: dict[int, list[int]] = {}
        for row in reversed((self.table.tickets == 0).nonzero()[0].tolist()):
            free.setdefault(row % self.table.size, []).append(row)
        return free


class Groups:
    """A lane's groups: one, or two that take turns with an agent outside the lane.

    One more is added for episodes that have to be alone in their calls.
    """

    def __init__(
        self, slots: int, batch_size: int, job: Job, in_lockstep: bool, progress: Progress
    ) -> None:
        """With `in_lockstep`, every episode that is being played must be in every step."""
        self._halves = 2 if job.agent is None and not (job.pool or in_lockstep) else 1
        self._new_group = partial(
            Group, batch_size=batch_size, halves=self._halves, progress=progress
        )
        self.all = list(map(self._new_group, range(self._halves)))
        self.rows = np.zeros(slots, np.int64)  # by slot
        self._batch_size = batch_size
        self._any_row = bool(job.any_row)
        self._in_lockstep = in_lockstep

    def rows_of(self, group: Group, slots: Any) -> Any:
        """Return the rows of these slots of the group, as an array or a slice."""
        return group.live_rows if slots is group.live else as_span(self.rows[slots])

    def share_out(self, slots: int, takes_turns: bool = True) -> None:
        """Give the groups room for this many slots, in whole batches where there are enough.

        Without `takes_turns`, the first has them all.
        """
        used = self._halves if takes_turns else 1
        unit = self._batch_size if slots > used * self._batch_size else 1
        for group in self.all[: self._halves]:
            units = -(-slots // unit) - group.number
            group.capacity = unit * -(-units // used) if group.number < used else 0

    def place(self, queue: list[Grant], most: int) -> list[tuple[Group, int, Grant]]:
        """Return a group and a row for the first `most` grants that can have one now."""
        if len(self.all) == self._halves and any(map(_is_alone, queue)):
            self.all.append(self._new_group(self._halves, alone=True))
        placed: list[tuple[Group, int, Grant]] = []
        taken: set[int] = set()
        for group in reversed(self.all) if queue and queue[0]["alone"] else self.all:
            room = min(group.capacity - len(group.attempts), most - len(placed))
            if group.asked or room <= 0:
                continue
            if self._in_lockstep and (placed or any(g.attempts for g in self.all if g != group)):
                continue
            free, size = group.free_rows(), self._batch_size
            in_order = (
                sorted(row for rows in free.values() for row in rows) if self._any_row else []
            )
            for grant in queue:
                rows = in_order if self._any_row else free.get(grant["episode"] % size)
                if rows and grant["alone"] == group.alone and grant["ticket"] not in taken:
                    placed.append((group, rows.pop(0 if self._any_row else -1), grant))
                    taken.add(grant["ticket"])
                    if not (room := room - 1):
                        break
        return placed

    def add(self, group: Group, attempt: Attempt) -> None:
        group.attempts[attempt.row], group.slots[attempt.row] = attempt, attempt.slot
        attempt.group, self.rows[attempt.slot] = group.number, attempt.row
        group.table.occupy(attempt.row, attempt.grant)
        group.live = None

    def remove(self, attempt: Attempt) -> None:
        group = self.all[attempt.group]
        del group.attempts[attempt.row]
        group.table.vacate(attempt.row)
        group.digests.drop(attempt.row)
        group.live = None


class Attempt:
    """An episode that has a slot, and a row in one of the groups."""

    def __init__(self, grant: Grant, task: str, row: int, slot: int, slot_was_used: bool) -> None:
        self.grant = grant
        self.row = row
        self.slot = slot
        self.group = 0
        self._task = task
        self._contexts: dict[int, AdapterContext] = {}  # by seat, if the agent plays them all
        self._slot_was_used = slot_was_used
        self._started = time.perf_counter()

    @cached_property
    def context(self) -> AdapterContext:
        return AdapterContext(self._task, self.grant["seed"])

    def turn_to(self, seat: int) -> None:
        """Give the adapter this seat's own memory."""
        new = AdapterContext(self.context.task, self.context.seed)
        self.context = self._contexts.setdefault(seat, new)

    def failure(self, steps: int, total_reward: float, cause: Cause, blame: Blame) -> Failure:
        return {**self.ending(steps, total_reward), "cause": cause, "blame": blame}

    def ending(self, steps: int, total_reward: float) -> Ending:
        return {
            "ticket": self.grant["ticket"],
            "steps": steps,
            "total_reward": total_reward,
            "env_index": self.slot,
            "started_from_auto_reset": self._slot_was_used,
            "seconds": time.perf_counter() - self._started,
        }


def unplayed(grant: Grant, slot: int, cause: Cause) -> Failure:
    """Return the failure of an attempt that took no step."""
    return Attempt(grant, "", slot, slot, False).failure(0, 0.0, cause, "episode")
