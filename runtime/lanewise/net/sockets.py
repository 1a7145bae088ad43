"""Read a socket's address, connect to it with our limits, and learn when that breaks."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from lanewise.net.keys import CurveKeys
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import MESSAGE_BYTES


def host_and_port(address: str, binding: bool = False) -> tuple[str, int]:
    """Return the host, by default loopback, and the port. Only binding allows port 0 or `*`."""
    try:
        parts = urlsplit(address.removesuffix(":*") + ":0" if address.endswith(":*") else address)
        host, port = parts.hostname or "127.0.0.1", parts.port
    except ValueError:
        port = None
    if port is None or not (port or binding) or parts.username:
        scheme = address.partition("://")[0]
        raise InputError(f"cannot read the address {address!r}; write {scheme}://HOST:PORT")
    return ("127.0.0.1" if host == "localhost" else host), port


def zmq_address(address: str, binding: bool = False) -> str:
    """Return the address as ZeroMQ spells it. Raise `InputError` if it is malformed."""
    if address.startswith("ipc://"):
        if not 0 < len(os.fsencode(address[len("ipc://") :])) <= zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"the path in {address} must have 1 to {zmq.IPC_PATH_MAX_LEN} bytes")
        return address
    host, port = host_and_port(address, binding)
    return f"tcp://{f'[{host}]' if ':' in host else host}:{port or '*'}"


def is_local(address: str) -> bool:
    """Return whether only this machine can reach a socket bound to the address."""
    if address.startswith("ipc://"):
        return True
    try:
        return ipaddress.ip_address(host_and_port(address, binding=True)[0]).is_loopback
    except ValueError:
        return False  # `*`, or the name of a host or an interface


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
