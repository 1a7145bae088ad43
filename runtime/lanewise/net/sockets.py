"""Open a ZeroMQ connection with our limits, and learn when it breaks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from lanewise.net.keys import CurveKeys
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import MESSAGE_BYTES

# ZeroMQ's own thread answers heartbeats, so a call that takes minutes misses none.
_HEARTBEAT_MS, _SILENCE_MS = 2_000, 30_000


def set_limits(socket: zmq.Socket[Any], address: str) -> None:
    socket.linger = 0
    socket.maxmsgsize = MESSAGE_BYTES
    socket.heartbeat_ivl, socket.heartbeat_timeout = _HEARTBEAT_MS, _SILENCE_MS
    socket.ipv6 = address.startswith("tcp://[")


async def disconnection(monitor: zmq.asyncio.Socket, address: str) -> None:
    """Wait until the connection breaks. Raise `InputError` if the keys are the reason."""
    event = parse_monitor_message(await monitor.recv_multipart())["event"]
    if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
        raise InputError(f"{address} refused this key; add its .key file to --allow there")
    if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
        raise InputError(
            f"the handshake with {address} failed; give --key and --server-key if the other side "
            "has keys, and neither if it has none"
        )


@contextmanager
def connected(
    context: zmq.asyncio.Context, address: str, keys: CurveKeys | None, **options: int
) -> Iterator[tuple[zmq.asyncio.Socket, zmq.asyncio.Socket]]:
    """Yield a DEALER with these options, connected to the address, and its monitor."""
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
