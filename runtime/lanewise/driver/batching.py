"""Merge what lanes ask into calls, one episode to a row, and share out the replies. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise_lanes.agents.columns import take
from lanewise_lanes.agents.table import select
from lanewise_lanes.wire.messages import Ask, Reply, Rows, ToLane


@dataclass
class Question:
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
class Piece:
    """Some rows of a question."""

    question: Question
    rows: Rows

    def part(self, places: list[int]) -> Piece:
        return Piece(self.question, select(self.rows, places))


class CallQueue:
    """What waits for one connection. Lanes' slots bound it: a group asks once at a time."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.tickets: dict[int, int | None] = {}  # the attempts that live here, and their rows
        self._rows: Counter[int] = Counter()  # of those that share calls

    def add(self, piece: Piece) -> None:
        self.pieces.append(piece)
        alone = piece.question.ask["alone"]
        if 0 in piece.rows["steps"]:
            for ticket, row in zip(piece.rows["tickets"], piece.rows["rows"], strict=True):
                if ticket not in self.tickets:
                    self.tickets[ticket] = None if alone else row
                    self._rows.update(() if alone else (row,))

    def end(self, tickets: list[int]) -> list[int]:
        """Those of `tickets` that lived here."""
        known = [ticket for ticket in tickets if ticket in self.tickets]
        self._rows -= Counter(row for t in known if (row := self.tickets.pop(t)) is not None)
        return known

    def is_complete(self) -> bool:
        """Whether the next call has every row in which an attempt could still join it."""
        if not self.pieces or self.pieces[0].question.ask["alone"]:
            return bool(self.pieces)
        sharing = (piece for piece in self.pieces if not piece.question.ask["alone"])
        return len(set().union(*(piece.rows["rows"] for piece in sharing))) >= len(self._rows)

    def take_call(self) -> list[Piece]:
        """The oldest piece, and whatever of the others fits beside it."""
        first, *others = self.pieces
        call, taken = [first], set(first.rows["rows"])
        self.pieces = []
        for piece in others:
            rows = piece.rows["rows"]
            if taken.issuperset(rows) or first.question.ask["alone"] or piece.question.ask["alone"]:
                self.pieces.append(piece)
                continue
            call.append(piece.part([i for i, row in enumerate(rows) if row not in taken]))
            if left := [i for i, row in enumerate(rows) if row in taken]:
                self.pieces.append(piece.part(left))
            taken.update(rows)
        return call


def share_out(call: list[Piece], reply: Reply) -> None:
    for piece in call:
        piece.question.answer(
            reply if len(call) == 1 else _for_rows(reply, set(piece.rows["rows"]))
        )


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
