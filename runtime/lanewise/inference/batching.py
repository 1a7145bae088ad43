"""Merge what lanes ask into calls, one episode to a row, and share out the replies. No I/O."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from lanewise_lanes.batch.columns import take
from lanewise_lanes.batch.table import TICKET, Part
from lanewise_lanes.wire.messages import Reply

# These are shares of a call's duration. An idle agent may wait `_LINGER` for more rows. A busy one
# is sent its next call after `_HOLD`, so that the call arrives in time.
_LINGER, _HOLD = 0.25, 0.5
_LEAST_WAIT_SECONDS = 0.0005  # an event loop keeps no finer time


class ActionRequest:
    """One message of a lane: the live rows of a group's batches, which `send` answers."""

    def __init__(
        self,
        lane: int,
        group: int,
        batches: int,
        batch_size: int,
        alone: bool,
        part: Part,
        send: Callable[[Reply], None],
    ) -> None:
        self.lane = lane
        self.group = group
        self.batches = batches
        self.alone = alone
        self.part = part
        self.send = send
        self._batch_size = batch_size
        self._reply: Reply = []
        self._unanswered = len(part.rows)

    def parts(self) -> list[RequestPart]:
        """Return a part for each batch that has a live row."""
        size, rows, parts = self._batch_size, self.part.rows, []
        if self.batches == 1:
            return [RequestPart(self, 0, self.part, rows)]
        for batch in range(self.batches):
            span = range(bisect_left(rows, batch * size), bisect_left(rows, (batch + 1) * size))
            if span:
                part = self.part.select(list(span))
                own = replace(part, rows=[row % size for row in part.rows])
                parts.append(RequestPart(self, batch, own, part.rows))
        return parts

    def answer(self, reply: Reply) -> None:
        """Add a reply for some rows, and answer the lane once every row has one."""
        self._reply += reply
        for each in reply:
            self._unanswered -= len(each["rows"])
        if not self._unanswered:
            self.send(self._reply)


@dataclass
class RequestPart:
    """Some rows of one of a request's batches, numbered as they will be in a call."""

    request: ActionRequest
    batch: int
    part: Part
    asked: list[int]  # their numbers in the request

    @property
    def source(self) -> tuple[int, int, int]:
        """The lane's batch, which has at most one request under way."""
        return self.request.lane, self.request.group, self.batch

    def subset(self, indices: list[int]) -> RequestPart:
        part = self.part.select(indices)
        return RequestPart(self.request, self.batch, part, take(self.asked, indices))

    def moved_to(self, start: int) -> RequestPart:
        """Return this part with its rows renumbered from `start`."""
        part = replace(self.part, rows=list(range(start, start + len(self.asked))))
        return RequestPart(self.request, self.batch, part, self.asked)

    def answer(self, reply: Reply) -> None:
        """Give the request this part's rows of the reply to a call."""
        asked = dict(zip(self.part.rows, self.asked, strict=True))
        own: Reply = []
        for each in reply:
            indices = [index for index, row in enumerate(each["rows"]) if row in asked]
            if not (rows := [asked[each["rows"][index]] for index in indices]):
                continue
            if "cause" in each:
                own.append({"rows": rows, "cause": each["cause"], "blame": each["blame"]})
            else:
                own.append({"rows": rows, "actions": take(each["actions"], indices)})
        self.request.answer(own)


class CallQueue:
    """Holds the parts that wait for one copy of the agent, and says when a call should leave."""

    may_leave_early = True

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self.parts: list[RequestPart] = []
        self.tickets: dict[int, int | None] = {}  # each attempt's row, or None if it plays alone
        self.forecast = Forecast()
        self._rows: Counter[int] = Counter()  # attempts in each row, except lone ones
        self._ready_since: float | None = None

    def add(self, part: RequestPart, now: float) -> None:
        self.forecast.asked(part.source, now)
        self.parts.append(part)
        for ticket, row in zip(part.part.numbers[TICKET].tolist(), part.part.rows, strict=True):
            if ticket not in self.tickets:
                self.tickets[ticket] = None if part.request.alone else row
                if not part.request.alone:
                    self._rows[row] += 1

    def end(self, tickets: list[int]) -> list[int]:
        """Forget these attempts, and return the tickets of those that this queue held."""
        known = [ticket for ticket in tickets if ticket in self.tickets]
        for row in map(self.tickets.pop, known):
            if row is not None:
                self._rows[row] -= 1
                if not self._rows[row]:
                    del self._rows[row]
        return known

    def drop_lane(self, lane: int) -> None:
        self.parts = [part for part in self.parts if part.request.lane != lane]

    def due(self, now: float) -> float:
        """Return when the next call should leave: once it is full, or no more rows come soon."""
        if self.is_complete():
            return now
        if not (self.parts and self.may_leave_early):
            self._ready_since = None
            return math.inf
        self._ready_since = self._ready_since or now
        return self.forecast.leave_at(self._ready_since, now)

    def is_complete(self) -> bool:
        """Return whether the next call has every row that an attempt here could fill."""
        if not self.parts or self._goes_by_itself(self.parts[0]):
            return bool(self.parts)
        return self._fills([each.part.rows for each in self.parts if not each.request.alone])

    def take_call(self, now: float) -> list[RequestPart]:
        """Remove and return the oldest part, with whatever of the others fits beside it."""
        call, self._ready_since = [self.parts.pop(0)], None
        if self.parts and not self._goes_by_itself(call[0]):
            others, self.parts = self.parts, []
            call = self._merge(call[0], others)
        self.forecast.call_left([part.source for part in call], now)
        return call

    def share_out(self, call: list[RequestPart], reply: Reply, now: float) -> None:
        """Give each request in the call its own rows of the reply."""
        self.forecast.call_returned([part.source for part in call], now)
        for part in call:
            part.answer(reply)

    def _goes_by_itself(self, part: RequestPart) -> bool:
        return len(part.asked) == self._batch_size or part.request.alone

    def _fills(self, rows: list[list[int]]) -> bool:
        return len(set().union(*rows)) >= len(self._rows)

    def _merge(self, first: RequestPart, others: list[RequestPart]) -> list[RequestPart]:
        call, taken = [first], set(first.part.rows)
        for part in others:
            rows = part.part.rows
            if taken.issuperset(rows) or part.request.alone:
                self.parts.append(part)
                continue
            call.append(part.subset([i for i, row in enumerate(rows) if row not in taken]))
            if left := [i for i, row in enumerate(rows) if row in taken]:
                self.parts.append(part.subset(left))
            taken.update(rows)
        return call


class AnyRowQueue(CallQueue):
    """Packs parts end to end in a call, whichever rows they have in their lanes."""

    def _fills(self, rows: list[list[int]]) -> bool:
        return sum(map(len, rows)) >= min(self._batch_size, self._rows.total())

    def _merge(self, first: RequestPart, others: list[RequestPart]) -> list[RequestPart]:
        call, used = [], 0
        for part in (first, *others):
            indices = list(range(len(part.asked)))
            fits = 0 if part.request.alone else min(len(indices), self._batch_size - used)
            if fits:
                call.append(part.subset(indices[:fits]).moved_to(used))
                used += fits
            if indices[fits:]:
                self.parts.append(part.subset(indices[fits:]))
        return call


class LockstepQueue(CallQueue):
    """Makes each call wait for every attempt here, for an agent that keeps state by row."""

    may_leave_early = False


class Forecast:
    """Says how long a call that is not full should wait for more rows.

    A group is expected to ask again as long after its answer as it did the last time.
    """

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
