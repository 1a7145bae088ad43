"""A ZeroMQ connection to a server, with replies matched to requests by id.

It is never reused after it breaks, so nothing meant for a server can reach its successor's state.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from typing import Any

import anyio
import zmq
import zmq.asyncio

from lanewise.concurrency import in_background
from lanewise.inference.remote import SERVER_GONE, Dropped, unreadable
from lanewise.net.keys import CurveKeys
from lanewise.net.sockets import connected, disconnection
from lanewise_lanes.system.faults import timeout_cause
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Cause


class Dealer:
    """Sends requests on a DEALER socket, and matches each reply to its request."""

    def __init__(self, socket: zmq.asyncio.Socket) -> None:
        self._socket = socket
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._broken = False

    def send(self, frames: list[Any]) -> None:
        if not self._broken:
            self._socket.send_multipart(frames, zmq.DONTWAIT, copy=False)

    async def request(self, frames_for: Callable[[int], list[Any]], seconds: float) -> Any:
        """Return the reply, or raise `Dropped`. `seconds` start when earlier requests end."""
        if self._broken:
            raise Dropped(SERVER_GONE, innocent=True)
        number, earlier = next(self._ids), list(self._waiting.values())
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self.send(frames_for(number))
            if earlier:
                await asyncio.wait(earlier)
            # A server that keeps the same deadline gets the time to say so.
            with anyio.move_on_after(seconds + 1):
                await asyncio.wait([reply])
            if not reply.done():
                self.drop(timeout_cause(seconds))
            return reply.result()
        finally:
            del self._waiting[number]
            if not reply.cancel():
                reply.exception()  # so that asyncio does not log it as lost

    def drop(self, why: Cause) -> None:
        """Give up the connection and fail every waiting request. Only the oldest is blamed."""
        self._broken = True
        unanswered = [reply for reply in self._waiting.values() if not reply.done()]
        for index, reply in enumerate(unanswered):
            reply.set_exception(Dropped(why, innocent=index > 0))

    async def read(self, parse: Callable[[list[Any]], tuple[Any, Any]]) -> None:
        while not self._broken:
            await anyio.lowlevel.checkpoint()
            try:
                number, message = parse(await self._socket.recv_multipart())
            except WireError as error:
                return self.drop(unreadable(error))
            reply = self._waiting.get(number) if isinstance(number, int) else None
            if reply is not None and not reply.done():
                reply.set_result(message)

    async def watch(self, monitor: zmq.asyncio.Socket, address: str) -> None:
        await disconnection(monitor, address)
        self.drop(SERVER_GONE)


@asynccontextmanager
async def dial(
    address: str, parse: Callable[[list[Any]], tuple[Any, Any]], keys: CurveKeys | None = None
) -> AsyncIterator[Dealer]:
    """Yield a `Dealer` for the address. Requests are queued until the server is there.

    `parse` turns a reply's frames into its id and content.
    """
    with (
        zmq.asyncio.Context() as context,
        # The calls in flight and the attempts alive bound its queue.
        connected(context, address, keys, sndhwm=0) as (socket, monitor),
    ):
        dealer = Dealer(socket)
        async with in_background(
            partial(dealer.read, parse), partial(dealer.watch, monitor, address)
        ):
            yield dealer
