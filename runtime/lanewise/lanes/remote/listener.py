"""Listen for remote lanes: welcome them, pass on their messages, and drop silent ones."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import zmq
import zmq.asyncio

from lanewise.concurrency import Tasks, task_group, until_silent
from lanewise.lanes.remote.messages import (
    HEARTBEAT_SECONDS,
    SOCKET_OPTIONS,
    TO_DRIVER,
    VERSION,
    Description,
    read,
)
from lanewise.net.messages import Message, require
from lanewise.text import count, printable
from lanewise_lanes.wire.codec import WireError, encode

log = logging.getLogger("lanewise")

LISTENING_OPTIONS = {**SOCKET_OPTIONS, "sndhwm": 10_000, "backlog": 1024}
_MOST_CONNECTIONS = 16_384
_MS_TO_SAY_DONE = 1_000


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


@asynccontextmanager
async def listening(
    socket: zmq.asyncio.Socket, lease: float, arrive: Callable[[LaneConnection], None]
) -> AsyncIterator[None]:
    """Call `arrive` with each new connection during the block, and dismiss all at its end."""
    async with task_group() as tasks:
        listener = _Listener(socket, lease, arrive, tasks)
        tasks.start_soon(listener.read)
        tasks.start_soon(listener.log_news_often)
        try:
            yield
        finally:
            listener.close()
        tasks.cancel_scope.cancel()


class _Listener:
    """Reads the driver's socket, and keeps a `LaneConnection` for each sender."""

    def __init__(
        self,
        socket: zmq.asyncio.Socket,
        lease: float,
        arrive: Callable[[LaneConnection], None],
        tasks: Tasks,
    ) -> None:
        self._socket = socket
        self._lease = lease
        self._arrive = arrive
        self._tasks = tasks
        self._connections: dict[bytes, LaneConnection] = {}
        self._news: Counter[str] = Counter()  # logged together, as a host has many lanes

    async def read(self) -> None:
        while True:
            await anyio.lowlevel.checkpoint()
            sender, *frames = await self._socket.recv_multipart(copy=False)
            self._take(sender.bytes, frames)

    async def log_news_often(self) -> None:
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            self._log_news()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.dismiss()
        self._log_news()
        self._socket.linger = _MS_TO_SAY_DONE

    def _take(self, sender: bytes, frames: list[Any]) -> None:
        connection = self._connections.get(sender)
        try:
            message = read(frames, TO_DRIVER)
            if connection is None and message["type"] == "hello":
                self._welcome(sender, message)
            elif connection is None or not connection.is_open:
                self._post(sender, {"type": "expired"})
            else:
                connection.messages_heard += 1
                if message["type"] == "leaving":
                    connection.close(message["reason"][-4000:])
                elif connection.on_message and message["turn"] == connection.lane_number:
                    connection.on_message(message)
        except WireError as error:
            if connection is not None:
                return connection.refuse(str(error))
            self._post(sender, {"type": "refused", "reason": str(error)})
            self._news[f"refused, since {error}"] += 1

    def _welcome(self, sender: bytes, hello: Message) -> None:
        has_room = len(self._connections) < _MOST_CONNECTIONS
        require(has_room, f"{_MOST_CONNECTIONS:,} lanes have joined")
        connection = self._connections[sender] = LaneConnection(hello, partial(self._post, sender))
        connection.send({"type": "welcome", "version": VERSION, "lease": self._lease})
        self._tasks.start_soon(self._close_when_silent, connection)
        self._arrive(connection)
        if connection.is_open:
            self._news[f"joined from {connection.host}"] += 1

    async def _close_when_silent(self, connection: LaneConnection) -> None:
        def beat() -> int:
            connection.send({"type": "alive"})
            return connection.messages_heard

        await until_silent(
            beat, lambda _: self._lease if connection.is_open else -1, HEARTBEAT_SECONDS
        )
        connection.close(f"silent for {self._lease:g} s (see --lease)")

    def _log_news(self) -> None:
        for sender, connection in list(self._connections.items()):
            if not connection.is_open:
                del self._connections[sender]
                if connection.why_closed:
                    self._news[f"gone from {connection.host}: {connection.why_closed}"] += 1
        for text, lanes in self._news.items():
            level = logging.INFO if text.startswith("joined") else logging.WARNING
            log.log(level, "%s %s", count(lanes, "lane"), text)
        self._news.clear()

    def _post(self, sender: bytes, message: Message) -> bool:
        sent = self._socket.send_multipart([sender, *encode(message)], zmq.DONTWAIT, copy=False)
        return sent.exception() is None  # type: ignore[attr-defined]
