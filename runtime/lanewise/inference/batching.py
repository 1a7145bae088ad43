"""Merge what lanes ask into calls, one episode to a row, and share out the replies. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise_lanes.agents.columns import take
from lanewise_lanes.agents.table import select
from lanewise_lanes.wire.messages import Answer, Ask, Reply, Rows, ToLane


class Answerer:
    """Sends a lane the answers to one message's requests, in one message, once it has them all."""

    def __init__(self, send: Callable[[ToLane], None], count: int) -> None:
        self._send = send
        self._count = count
        self._answers: list[Answer] = []

    def __call__(self, answer: Answer) -> None:
        self._answers.append(answer)
        if len(self._answers) == self._count:
            self._send({"type": "answers", "answers": self._answers} if self._count > 1 else answer)


@dataclass
class Request:
    """One group's observations. Its rows may be answered by several calls."""

    ask: Ask
    lane: int
    send: Callable[[Answer], None]
    reply: Reply = field(default_factory=list)

    def __post_init__(self) -> None:
        self.group = self.lane, self.ask["group"]
        self._unanswered = len(self.ask["rows"]["rows"])

    def answer(self, reply: Reply) -> None:
        """Add a reply for some rows, and answer the lane once every row has one."""
        self.reply += reply
        for part in reply:
            self._unanswered -= len(part["rows"])
        if not self._unanswered:
            self.send({"type": "answer", "group": self.ask["group"], "reply": self.reply})


@dataclass
class RequestPart:
    """Some rows of a request."""

    request: Request
    rows: Rows
    lanes_rows: dict[int, int] | None = None  # call's row: lane's row, if the rows were moved

    def subset(self, indices: list[int]) -> RequestPart:
        return RequestPart(self.request, select(self.rows, indices))

    def moved_to(self, start: int) -> RequestPart:
        """Return this part with its rows renumbered from `start`."""
        own = self.rows["rows"]
        rows = list(range(start, start + len(own)))
        return RequestPart(
            self.request, {**self.rows, "rows": rows}, dict(zip(rows, own, strict=True))
        )


class CallQueue:
    """Holds the parts that wait for one connection. Each group has at most one request here."""

    may_leave_early = True

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self.parts: list[RequestPart] = []
        self.tickets: dict[int, int | None] = {}  # each attempt's row, or None if it plays alone
        self._rows: Counter[int] = Counter()  # attempts in each row, except lone ones

    def add(self, part: RequestPart) -> None:
        self.parts.append(part)
        alone = part.request.ask["alone"]
        if 0 in part.rows["steps"]:
            for ticket, row in zip(part.rows["tickets"], part.rows["rows"], strict=True):
                if ticket not in self.tickets:
                    self.tickets[ticket] = None if alone else row
                    if not alone:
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

    def is_complete(self) -> bool:
        """Return whether the next call has every row that an attempt here could fill."""
        if not self.parts or self._goes_by_itself(self.parts[0]):
            return bool(self.parts)
        return self._fills([p.rows["rows"] for p in self.parts if not p.request.ask["alone"]])

    def take_call(self) -> list[RequestPart]:
        """Remove and return the oldest part, with whatever of the others fits beside it."""
        first = self.parts.pop(0)
        if not self.parts or self._goes_by_itself(first):
            return [first]
        others, self.parts = self.parts, []
        return self._merge(first, others)

    def _goes_by_itself(self, part: RequestPart) -> bool:
        return len(part.rows["rows"]) == self._batch_size or part.request.ask["alone"]

    def _fills(self, rows: list[list[int]]) -> bool:
        return len(set().union(*rows)) >= len(self._rows)

    def _merge(self, first: RequestPart, others: list[RequestPart]) -> list[RequestPart]:
        call, taken = [first], set(first.rows["rows"])
        for part in others:
            rows = part.rows["rows"]
            if taken.issuperset(rows) or part.request.ask["alone"]:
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
            indices = list(range(len(part.rows["rows"])))
            fits = 0 if part.request.ask["alone"] else min(len(indices), self._batch_size - used)
            if fits:
                call.append(part.subset(indices[:fits]).moved_to(used))
                used += fits
            if indices[fits:]:
                self.parts.append(part.subset(indices[fits:]))
        return call


class LockstepQueue(CallQueue):
    """Makes each call wait for every attempt here, for an agent that keeps state by row."""

    may_leave_early = False


def share_out(call: list[RequestPart], reply: Reply) -> None:
    """Give each request in the call its own rows of the reply."""
    for part in call:
        own = reply if len(call) == 1 else _for_rows(reply, set(part.rows["rows"]))
        if part.lanes_rows is not None:
            for each in own:
                each["rows"] = [part.lanes_rows[row] for row in each["rows"]]
        part.request.answer(own)


def _for_rows(reply: Reply, wanted: set[int]) -> Reply:
    own: Reply = []
    for part in reply:
        indices = [index for index, row in enumerate(part["rows"]) if row in wanted]
        rows = take(part["rows"], indices)
        if not rows:
            continue
        if "cause" in part:
            own.append({"rows": rows, "cause": part["cause"], "blame": part["blame"]})
        else:
            own.append({"rows": rows, "actions": take(part["actions"], indices)})
    return own
