"""Merge what lanes ask into calls, one episode to a row, and share out the replies. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise_lanes.agents.columns import take
from lanewise_lanes.agents.table import select
from lanewise_lanes.wire.messages import Ask, Reply, Rows, ToLane


@dataclass
class Request:
    """One group's observations. Its rows may be answered by several calls."""

    ask: Ask
    lane: int
    send: Callable[[ToLane], None]
    reply: Reply = field(default_factory=list)

    @property
    def group(self) -> tuple[int, int]:
        return self.lane, self.ask["group"]

    def answer(self, reply: Reply) -> None:
        self.reply += reply
        if sum(len(part["rows"]) for part in self.reply) == len(self.ask["rows"]["rows"]):
            self.send({"type": "answer", "group": self.ask["group"], "reply": self.reply})


@dataclass
class RequestPart:
    """Some rows of a request."""

    request: Request
    rows: Rows
    lanes_rows: dict[int, int] | None = None  # by row in the call, if they were moved

    def part(self, places: list[int]) -> RequestPart:
        return RequestPart(self.request, select(self.rows, places))

    def moved_to(self, start: int) -> RequestPart:
        own = self.rows["rows"]
        rows = list(range(start, start + len(own)))
        return RequestPart(
            self.request, {**self.rows, "rows": rows}, dict(zip(rows, own, strict=True))
        )


class CallQueue:
    """What waits for one connection. Lanes' slots bound it: a group asks once at a time."""

    may_leave_early = True

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self.pieces: list[RequestPart] = []
        self.tickets: dict[int, int | None] = {}  # the attempts that live here, and their rows
        self._rows: Counter[int] = Counter()  # of those that share calls

    def add(self, piece: RequestPart) -> None:
        self.pieces.append(piece)
        alone = piece.request.ask["alone"]
        if 0 in piece.rows["steps"]:
            for ticket, row in zip(piece.rows["tickets"], piece.rows["rows"], strict=True):
                if ticket not in self.tickets:
                    self.tickets[ticket] = None if alone else row
                    if not alone:
                        self._rows[row] += 1

    def end(self, tickets: list[int]) -> list[int]:
        """Those of `tickets` that lived here."""
        known = [ticket for ticket in tickets if ticket in self.tickets]
        for row in map(self.tickets.pop, known):
            if row is not None:
                self._rows[row] -= 1
                if not self._rows[row]:
                    del self._rows[row]
        return known

    def is_complete(self) -> bool:
        """Whether the next call has every row in which an attempt could still join it."""
        if not self.pieces or self._goes_by_itself(self.pieces[0]):
            return bool(self.pieces)
        return self._fills([p.rows["rows"] for p in self.pieces if not p.request.ask["alone"]])

    def take_call(self) -> list[RequestPart]:
        """The oldest piece, and whatever of the others fits beside it."""
        first = self.pieces.pop(0)
        if not self.pieces or self._goes_by_itself(first):
            return [first]
        others, self.pieces = self.pieces, []
        return self._merge(first, others)

    def _goes_by_itself(self, piece: RequestPart) -> bool:
        return len(piece.rows["rows"]) == self._batch_size or piece.request.ask["alone"]

    def _fills(self, rows: list[list[int]]) -> bool:
        return len(set().union(*rows)) >= len(self._rows)

    def _merge(self, first: RequestPart, others: list[RequestPart]) -> list[RequestPart]:
        call, taken = [first], set(first.rows["rows"])
        for piece in others:
            rows = piece.rows["rows"]
            if taken.issuperset(rows) or piece.request.ask["alone"]:
                self.pieces.append(piece)
                continue
            call.append(piece.part([i for i, row in enumerate(rows) if row not in taken]))
            if left := [i for i, row in enumerate(rows) if row in taken]:
                self.pieces.append(piece.part(left))
            taken.update(rows)
        return call


class AnyRowQueue(CallQueue):
    """Pieces lie end to end in a call, whichever rows they have in their lanes."""

    def _fills(self, rows: list[list[int]]) -> bool:
        return sum(map(len, rows)) >= min(self._batch_size, self._rows.total())

    def _merge(self, first: RequestPart, others: list[RequestPart]) -> list[RequestPart]:
        call, used = [], 0
        for piece in (first, *others):
            places = list(range(len(piece.rows["rows"])))
            fits = 0 if piece.request.ask["alone"] else min(len(places), self._batch_size - used)
            if fits:
                call.append(piece.part(places[:fits]).moved_to(used))
                used += fits
            if places[fits:]:
                self.pieces.append(piece.part(places[fits:]))
        return call


class LockstepQueue(CallQueue):
    """For an agent that keeps state by row: a call waits for every attempt that lives here."""

    may_leave_early = False


def share_out(call: list[RequestPart], reply: Reply) -> None:
    for piece in call:
        own = reply if len(call) == 1 else _for_rows(reply, set(piece.rows["rows"]))
        if piece.lanes_rows is not None:
            for part in own:
                part["rows"] = [piece.lanes_rows[row] for row in part["rows"]]
        piece.request.answer(own)


def _for_rows(reply: Reply, wanted: set[int]) -> Reply:
    own: Reply = []
    for part in reply:
        places = [place for place, row in enumerate(part["rows"]) if row in wanted]
        rows = take(part["rows"], places)
        if not rows:
            continue
        if "cause" in part:
            own.append({"rows": rows, "cause": part["cause"], "blame": part["blame"]})
        else:
            own.append({"rows": rows, "actions": take(part["actions"], places)})
    return own
