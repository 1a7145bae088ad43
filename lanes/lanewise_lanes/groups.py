"""Assign granted episodes to groups. A group is the slots whose rows go to the agent together."""

from __future__ import annotations

from lanewise_lanes.agents.columns import UNSTACKED
from lanewise_lanes.agents.table import Table
from lanewise_lanes.attempt import Attempt
from lanewise_lanes.job import Job
from lanewise_lanes.rules import groups_for
from lanewise_lanes.wire.messages import Grant


class Group:
    """The attempts that share one call to the agent, and the table that holds their rows."""

    def __init__(self, number: int, batch_size: int, capacity: int, alone: bool) -> None:
        self.number = number
        self.capacity = capacity
        self.alone = alone
        self.table = Table(batch_size, UNSTACKED)
        self.laid_out = False
        self.attempts: dict[int, Attempt] = {}  # by row
        self.asked = False  # while true, the agent is reading the table


class Groups:
    """A lane's groups. One is added at the end when an episode has to be alone in its calls."""

    def __init__(self, slots: int, batch_size: int, job: Job) -> None:
        # An agent outside the lane gets at least two groups, so one steps while another waits.
        overlap = job.agent is None and not job.pool
        count = max(groups_for(slots, batch_size), 2 if overlap and slots > 1 else 1)
        capacity = -(-slots // count) if overlap else batch_size
        self.all = [Group(number, batch_size, capacity, False) for number in range(count)]
        self._batch_size = batch_size
        self._any_row = bool(job.any_row)
        self._row_state = job.row_state

    def assign(self, grant: Grant) -> tuple[Group, int] | None:
        """Return a group that can take the episode now and its row there, or None."""
        row = 0 if self._any_row else grant["episode"] % self._batch_size
        if grant["alone"] and not self.all[-1].alone:
            self.all.append(Group(len(self.all), self._batch_size, 1, True))
        if self._row_state and any(g.attempts for g in self.all if g.alone != grant["alone"]):
            return None  # every live row has to step in every call
        for group in self.all:
            if (
                not group.asked
                and group.alone == grant["alone"]
                and (self._any_row or row not in group.attempts)
                and len(group.attempts) < group.capacity
            ):
                return group, group.table.tickets.index(0) if self._any_row else row
        return None
