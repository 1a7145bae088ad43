"""A ZeroMQ connection to a server, with replies matched to requests by id.

It is never reused after it breaks, so nothing meant for a server can reach its successor's state.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from typing import Any

import anyio
import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from lanewise.inference.remote import SERVER_GONE, Dropped, unreadable
from lanewise.net.keys import CurveKeys
from lanewise.task_groups import in_background
from lanewise_lanes.agents.runner import timeout_cause
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import MESSAGE_BYTES, WireError
from lanewise_lanes.wire.messages import Cause

# ZeroMQ's own thread answers heartbeats, so a call that takes minutes misses none.
_HEARTBEAT_MS, _SILENCE_MS = 2_000, 30_000


def set_limits(socket: zmq.Socket[Any], address: str) -> None:
    socket.linger = 0
    socket.maxmsgsize = MESSAGE_BYTES
    socket.heartbeat_ivl, socket.heartbeat_timeout = _HEARTBEAT_MS, _SILENCE_MS
    socket.ipv6 = address.startswith("tcp://[")


class Dealer:
    def __init__(self, socket: zmq.asyncio.Socket) -> None:
        self._socket = socket
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._broken = False

    def send(self, frames: list[Any]) -> None:
        if not self._broken:
            self._socket.send_multipart(frames, zmq.DONTWAIT, copy=False)

    async def request(self, frames_for: Callable[[int], list[Any]], seconds: float) -> Any:
        """The reply. Its `seconds` start once the requests before it are answered."""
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
        """Only the oldest request can have caused it."""
        self._broken = True
        unanswered = [reply for reply in self._waiting.values() if not reply.done()]
        for place, reply in enumerate(unanswered):
            reply.set_exception(Dropped(why, innocent=place > 0))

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


async def disconnection(monitor: zmq.asyncio.Socket, address: str) -> None:
    """Waits for one. Raises `InputError` if the keys are why."""
    event = parse_monitor_message(await monitor.recv_multipart())["event"]
    if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
        raise InputError(f"{address} refused this key; give its public half to --allow there")
    if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
        raise InputError(
            f"the handshake with {address} failed; give --key and --server-key if the other side "
            "has keys, and neither if it has none"
        )


@contextmanager
def connected(
    context: zmq.asyncio.Context, address: str, keys: CurveKeys | None, **options: int
) -> Iterator[tuple[zmq.asyncio.Socket, zmq.asyncio.Socket]]:
    """A DEALER with these options, and its monitor."""
    with context.socket(zmq.DEALER) as socket:
        set_limits(socket, address)
        for name, value in options.items():
            setattr(socket, name, value)
        if keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = keys
        events = zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        with socket.get_monitor_socket(events | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL) as monitor:
            try:
                socket.connect(address)
            except zmq.ZMQError as error:
                raise InputError(f"cannot connect to {address}: {error.strerror}") from None
            try:
                yield socket, monitor
            finally:
                socket.disable_monitor()


@asynccontextmanager
async def dial(
    address: str, parse: Callable[[list[Any]], tuple[Any, Any]], keys: CurveKeys | None = None
) -> AsyncIterator[Dealer]:
    """`parse` gives a reply's id and content. Requests wait in line until the server is there."""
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
