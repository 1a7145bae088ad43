"""The driver's end of one remote lane's connection."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.lanes.remote.messages import Message, Naming
from lanewise.results.wording import printable


class Visitor:
    def __init__(self, hello: Message, post: Callable[[Message], bool]) -> None:
        """`post` says whether the connection took the message."""
        self.host = printable(hello["host"])
        self.offers: list[Naming] = hello["offers"]
        self.turn = 0
        self.silent_seconds = 0.0
        self.farewell: str | None = None  # why it is gone; empty if that is no news
        self.on_message: Callable[[Message], None] | None = None  # set during a turn
        self._post = post

    def send(self, message: Message) -> None:
        if self.farewell is None and not self._post(message):
            self.part("the connection closed")

    def refuse(self, reason: str) -> None:
        self.send({"type": "refused", "reason": reason})
        self.part(f"refused, since {reason}")

    def dismiss(self) -> None:
        self.send({"type": "done"})
        self.part("")

    def part(self, why: str) -> None:
        if self.farewell is None:
            self.farewell = why
            if self.on_message is not None:
                self.on_message({"type": "gone", "turn": self.turn})
