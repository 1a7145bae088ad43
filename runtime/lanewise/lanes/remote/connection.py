"""The driver's end of one connection from `lanewise lane` or Ray."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.lanes.remote.messages import Description
from lanewise.net.messages import Message
from lanewise.results.wording import printable


class LaneConnection:
    """Carries one lane after another. Once it is closed, the other side has to join again."""

    def __init__(self, hello: Message, post: Callable[[Message], bool]) -> None:
        """Start from a hello. `post` sends a message and returns whether the socket took it."""
        self.host = printable(hello["host"])
        self.offers: list[Description] = hello["offers"]
        self.lane_number = 0  # of the latest lane, whose messages alone are passed on
        self.messages_heard = 0
        self.why_closed: str | None = None  # empty if the reason is not worth logging
        self.on_message: Callable[[Message], None] | None = None  # set while a lane is lent
        self._post = post

    @property
    def is_open(self) -> bool:
        return self.why_closed is None

    def send(self, message: Message) -> None:
        if self.is_open and not self._post(message):
            self.close("the connection closed")

    def refuse(self, reason: str) -> None:
        self.send({"type": "refused", "reason": reason})
        self.close(f"refused, since {reason}")

    def dismiss(self) -> None:
        self.send({"type": "done"})
        self.close("")

    def close(self, why: str) -> None:
        if self.is_open:
            self.why_closed = why
            if self.on_message is not None:
                self.on_message({"type": "gone"})
