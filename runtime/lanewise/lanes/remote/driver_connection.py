"""Connect a remote lane to its driver. A connection that is lost is never resumed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
import zmq
import zmq.asyncio

from lanewise.concurrency import in_background, until_silent
from lanewise.lanes.remote.messages import (
    HEARTBEAT_SECONDS,
    SOCKET_OPTIONS,
    TO_RELAY,
    VERSION,
    read,
)
from lanewise.net.keys import CurveKeys
from lanewise.net.messages import Message
from lanewise.net.sockets import connected, disconnection
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.wire.codec import WireError, encode

_MESSAGES_QUEUED = 64
_SECONDS_FOR_WELCOME = 10.0
_MS_TO_SAY_GOODBYE = 500


class Unanswered(Exception):
    """No driver answered the hello."""


class CutOff(Exception):
    """The driver has been silent for a whole lease, or says that the connection has expired."""


class Dismissed(Exception):
    """The driver has no more work."""


@dataclass(frozen=True)
class Route:
    """The driver's address, and the keys to connect with."""

    address: str
    keys: CurveKeys | None


@asynccontextmanager
async def connect_to_driver(
    context: zmq.asyncio.Context, route: Route, hello: Message, patience: float
) -> AsyncIterator[DriverConnection]:
    """Yield a connection that the driver has welcomed. Raise `Unanswered` if none answers.

    Entering or the block may also end in `Dismissed`, and the block in `CutOff`.
    """
    options = {**SOCKET_OPTIONS, "sndhwm": _MESSAGES_QUEUED}
    with connected(context, route.address, route.keys, **options) as (socket, monitor):
        driver = DriverConnection(socket, route.address)
        await driver.send({**hello, "type": "hello", "version": VERSION})
        lease = await driver.welcome(monitor, min(patience, _SECONDS_FOR_WELCOME))
        try:
            async with in_background(
                driver.read, driver.beat, partial(driver.count_silence, lease)
            ):
                yield driver
        except (CutOff, Dismissed):
            raise
        except BaseException as error:
            driver.leave(str(error) if isinstance(error, LanewiseError) else "it was stopped")
            raise


class DriverConnection:
    """A remote lane's end of its connection to the driver."""

    def __init__(self, socket: zmq.asyncio.Socket, address: str) -> None:
        self._socket = socket
        self._address = address
        self._messages_heard = 0
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()

    async def send(self, message: Message) -> None:
        """Send a message, waiting while the socket's queue is full."""
        await self._socket.send_multipart(encode(message), copy=False)

    async def receive(self) -> Message:
        return await self._inbox.get()

    async def welcome(self, monitor: zmq.asyncio.Socket, seconds: float) -> float:
        """Wait for the welcome and return its lease. Raise `Unanswered` after `seconds`."""

        async def check_keys() -> None:
            while True:
                await disconnection(monitor, self._address)

        with anyio.move_on_after(seconds):
            async with in_background(check_keys):
                message = await self._next()
            if message["type"] == "welcome":
                return float(message["lease"])
        raise Unanswered

    async def read(self) -> None:
        while True:
            message = await self._next()
            self._messages_heard += 1
            if message["type"] == "expired":
                raise CutOff
            if message["type"] != "alive":
                self._inbox.put_nowait(message)

    async def beat(self) -> None:
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            await self.send({"type": "alive"})

    async def count_silence(self, lease: float) -> None:
        await until_silent(lambda: self._messages_heard, lambda _: lease, HEARTBEAT_SECONDS)
        raise CutOff

    def leave(self, reason: str) -> None:
        """Tell the driver that the lane is leaving, so that it need not wait out the lease."""
        goodbye = encode({"type": "leaving", "reason": reason})
        self._socket.send_multipart(goodbye, zmq.DONTWAIT).exception()  # type: ignore[attr-defined]
        self._socket.linger = _MS_TO_SAY_GOODBYE

    async def _next(self) -> Message:
        await anyio.lowlevel.checkpoint()
        try:
            message = read(await self._socket.recv_multipart(), TO_RELAY)
        except WireError as error:
            raise InputError(
                f"{self._address}: {error}. Give --connect the address in a run's --listen."
            ) from None
        if message["type"] == "refused":
            raise InputError(f"the driver refused this lane, since {message['reason']}")
        if message["type"] == "done":
            raise Dismissed
        return message
