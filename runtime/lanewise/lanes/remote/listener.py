"""The driver's socket for remote lanes: welcome them, pass on what they say, and keep leases."""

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

from lanewise.lanes.remote.connection import Visitor
from lanewise.lanes.remote.messages import (
    HEARTBEAT_SECONDS,
    SOCKET_OPTIONS,
    TO_DRIVER,
    VERSION,
    Message,
    read,
    require,
)
from lanewise.task_groups import in_background
from lanewise_lanes.wire.codec import WireError, encode

log = logging.getLogger("lanewise")

LISTENING_OPTIONS = {**SOCKET_OPTIONS, "sndhwm": 10_000, "backlog": 1024}
_MOST_VISITORS = 16_384
_MS_TO_SAY_DONE = 1_000


@asynccontextmanager
async def listening(
    socket: zmq.asyncio.Socket, lease: float, arrive: Callable[[Visitor], None]
) -> AsyncIterator[None]:
    listener = _Listener(socket, lease, arrive)
    try:
        async with in_background(listener.read, listener.keep_leases):
            yield
    finally:
        listener.close()


class _Listener:
    def __init__(
        self, socket: zmq.asyncio.Socket, lease: float, arrive: Callable[[Visitor], None]
    ) -> None:
        self._socket = socket
        self._lease = lease
        self._arrive = arrive
        self._visitors: dict[bytes, Visitor] = {}
        self._news: Counter[str] = Counter()  # told together, as a host has many lanes

    async def read(self) -> None:
        while True:
            await anyio.lowlevel.checkpoint()
            sender, *frames = await self._socket.recv_multipart(copy=False)
            self._take(sender.bytes, frames)

    async def keep_leases(self) -> None:
        """Silence is counted in heartbeats, so that a driver that was held up loses nobody."""
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            for visitor in self._visitors.values():
                visitor.silent_seconds += HEARTBEAT_SECONDS
                if visitor.silent_seconds > self._lease:
                    visitor.part(f"silent for {self._lease:g} s (see --lease)")
                visitor.send({"type": "alive"})
            self._tell_news()

    def close(self) -> None:
        for visitor in self._visitors.values():
            visitor.dismiss()
        self._tell_news()
        self._socket.linger = _MS_TO_SAY_DONE

    def _take(self, sender: bytes, frames: list[Any]) -> None:
        visitor = self._visitors.get(sender)
        try:
            message = read(frames, TO_DRIVER)
            if visitor is None and message["type"] == "hello":
                self._welcome(sender, message)
            elif visitor is None or visitor.farewell is not None:
                self._post(sender, {"type": "expired"})
            else:
                visitor.silent_seconds = 0.0
                if message["type"] == "leaving":
                    visitor.part(message["reason"][-4000:])
                elif visitor.on_message is not None and message["turn"] == visitor.turn:
                    visitor.on_message(message)
        except WireError as error:
            if visitor is not None:
                return visitor.refuse(str(error))
            self._post(sender, {"type": "refused", "reason": str(error)})
            self._news[f"refused, since {error}"] += 1

    def _welcome(self, sender: bytes, hello: Message) -> None:
        require(len(self._visitors) < _MOST_VISITORS, f"{_MOST_VISITORS:,} lanes have joined")
        visitor = self._visitors[sender] = Visitor(hello, partial(self._post, sender))
        visitor.send({"type": "welcome", "version": VERSION, "lease": self._lease})
        self._arrive(visitor)
        if visitor.farewell is None:
            self._news[f"joined from {visitor.host}"] += 1

    def _tell_news(self) -> None:
        for sender, visitor in list(self._visitors.items()):
            if visitor.farewell is not None:
                del self._visitors[sender]
                if visitor.farewell:
                    self._news[f"gone from {visitor.host}: {visitor.farewell}"] += 1
        for text, lanes in self._news.items():
            level = logging.INFO if text.startswith("joined") else logging.WARNING
            log.log(level, "%d lane%s %s", lanes, "s" * (lanes > 1), text)
        self._news.clear()

    def _post(self, sender: bytes, message: Message) -> bool:
        sent = self._socket.send_multipart([sender, *encode(message)], zmq.DONTWAIT, copy=False)
        return sent.exception() is None  # type: ignore[attr-defined]
