"""The driver's end of one connection from `lanewise lane` or Ray."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.lanes.remote.messages import Description
from lanewise.net.messages import Message
from lanewise.text import printable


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

    def version_conflict(self, offer: int, versions: dict[str, str]) -> str | None:
        """Return why the offer's libraries are not the run's, or None if they are.

        `versions` are the driver's. Those that it lacks come from the first lane that fits.
        """
        own = self.offers[offer]["versions"]
        found = [
            f"{package:.40} {theirs:.40} and this run has {ours:.40}"
            for package, theirs in own.items()
            if package != "python" and (ours := versions.get(package, theirs)) != theirs
        ]
        if not found:
            versions.update({**own, **versions})
            return None
        return (
            f"{self.host} has {'; '.join(found):.400}, so its episodes may play differently. "
            "Install the same there, or give the driver --mixed-versions if they do not matter."
        )

    def dismiss(self) -> None:
        self.send({"type": "done"})
        self.close("")

    def close(self, why: str) -> None:
        if self.is_open:
            self.why_closed = why
            if self.on_message is not None:
                self.on_message({"type": "gone"})
