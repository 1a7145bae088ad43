"""Read and check socket addresses."""

from __future__ import annotations

import ipaddress
import os
from urllib.parse import urlsplit

import zmq

from lanewise_lanes.errors import InputError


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
