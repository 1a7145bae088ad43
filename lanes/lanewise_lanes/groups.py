"""Assign granted episodes to groups. A group is the slots whose rows go to the agent together."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from lanewise_lanes.agents.columns import UNSTACKED
from lanewise_lanes.agents.table import Table
from lanewise_lanes.attempt import Attempt
from lanewise_lanes.job import Job
from lanewise_lanes.rules import groups_for
from lanewise_lanes.wire.messages import Grant

_ALL = slice(None)


class Group:
    """The attempts that share one call to the agent, and the table that holds their rows."""

    def __init__(self, number: int, batch_size: int, alone: bool) -> None:
        self.number = number
        self.alone = alone
        self.table = Table(batch_size, UNSTACKED)
        self.laid_out = False
        self.attempts: dict[int, Attempt] = {}  # by row
        self.slots = np.zeros(batch_size, np.int64)  # by row
        self.asked = False  # its rows are with the agent, and must not change


class Groups:
    """A lane's groups. One of them is for episodes that have to be alone in their calls."""

    def __init__(self, slots: int, batch_size: int, job: Job, in_lockstep: bool) -> None:
        """With `in_lockstep`, every episode that is being played must be in every step."""
        self.all: list[Group] = []
        self.rows = np.zeros(slots, np.int64)  # by slot
        self._numbers = np.zeros(slots, np.int64)
        self._batch_size = batch_size
        self._any_row = bool(job.any_row)
        self._in_lockstep = in_lockstep
        self._overlaps = job.agent is None and not job.pool
        self._capacity = 0  # of each group

    def share_out(self, slots: int) -> None:
        """Make enough groups for this many slots."""
        count = groups_for(slots, self._batch_size)
        self._capacity = self._batch_size
        if self._overlaps:  # at least two, so that one steps while another waits for the agent
            count = max(count, min(slots, 2))
            self._capacity = -(-slots // count)
        for _ in range(count - sum(not group.alone for group in self.all)):
            self.all.append(Group(len(self.all), self._batch_size, False))

    def with_room(self) -> list[Group]:
        """Return the groups that may take an episode now."""
        return [
            group
            for group in self.all
            if not group.asked and len(group.attempts) < (1 if group.alone else self._capacity)
        ]

    def place(self, grant: Grant, with_room: list[Group]) -> tuple[Group, int] | None:
        """Return a group that can take the episode now and its row there, or None."""
        row, alone = 0 if self._any_row else grant["episode"] % self._batch_size, grant["alone"]
        if alone and not any(group.alone for group in self.all):
            self.all.append(Group(len(self.all), self._batch_size, True))
            with_room.append(self.all[-1])
        if self._in_lockstep and any(g.attempts for g in self.all if g.alone != alone):
            return None
        for group in with_room:
            if (
                (self._any_row or row not in group.attempts)
                and group.alone == alone
                and len(group.attempts) < (1 if alone else self._capacity)
            ):
                return group, group.table.tickets.index(0) if self._any_row else row
        return None

    def add(self, group: Group, attempt: Attempt) -> None:
        group.attempts[attempt.row], group.slots[attempt.row] = attempt, attempt.slot
        self._numbers[attempt.slot], self.rows[attempt.slot] = group.number, attempt.row
        group.table.occupy(attempt.row, attempt.grant)

    def remove(self, attempt: Attempt) -> None:
        group = self.all[self._numbers.item(attempt.slot)]
        del group.attempts[attempt.row]
        group.table.vacate(attempt.row)

    def split(self, slots: Any) -> Iterator[tuple[Group, Any]]:
        """Yield each group that has some of these slots, and where they are: a slice or indices."""
        if len(self.all) == 1:
            yield self.all[0], _ALL
            return
        numbers = self._numbers[slots]
        is_sorted = not np.count_nonzero(numbers[1:] < numbers[:-1])
        order = None if is_sorted else numbers.argsort(kind="stable")
        counts = np.bincount(numbers).tolist()
        for group, count, end in zip(self.all, counts, accumulate(counts)):
            if count:
                yield group, slice(end - count, end) if order is None else order[end - count : end]
