"""Bind a server's socket, and require keys unless only this machine can reach it."""

from __future__ import annotations

import os
import socket as plain_socket
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from lanewise.net import keys
from lanewise.net.sockets import is_local, set_limits, zmq_address
from lanewise.settings import ServerSettings
from lanewise_lanes.errors import InputError

_MESSAGES_PER_CLIENT = 16


@dataclass(frozen=True)
class Keys:
    """A server's key pair and the client keys it allows. pyzmq asks `callback` about each."""

    pair: tuple[bytes, bytes]  # our public key and our secret one
    allowed: set[bytes]

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self.allowed


def listen(
    address: str, settings: ServerSettings, harm: str, **options: int
) -> AbstractContextManager[zmq.asyncio.Socket]:
    """Check the address and keys, and return a context that binds a ROUTER with `options`.

    `harm` says what a stranger could do there, for the error raised when keys are missing.
    """
    if not address.startswith(("tcp://", "ipc://")):
        raise InputError(f"cannot bind to {address!r}; write tcp://HOST:PORT or ipc://PATH")
    address = zmq_address(address, binding=True)
    if bool(settings.key) != bool(settings.allow):
        raise InputError(
            "give both --key, the server's secret key, and --allow, clients' public keys"
        )
    if not (settings.key or settings.insecure or is_local(address)):
        raise InputError(
            f"anyone who can reach {address} could {harm}; "
            "give --key and --allow (see `lanewise keygen`), or --insecure"
        )
    secrets = None
    if settings.key:
        secrets = Keys(keys.read_pair(settings.key), keys.read_allowed(settings.allow))
    return bound(address, secrets, **options)


@contextmanager
def bound(address: str, secrets: Keys | None, **options: int) -> Iterator[zmq.asyncio.Socket]:
    """Yield a ROUTER bound to the address. With `secrets`, only allowed clients can connect."""
    with ExitStack() as stack:
        context = stack.enter_context(zmq.asyncio.Context())
        socket = stack.enter_context(context.socket(zmq.ROUTER))
        set_limits(socket, address)
        socket.router_mandatory = True
        socket.rcvhwm = socket.sndhwm = _MESSAGES_PER_CLIENT
        for name, value in options.items():
            setattr(socket, name, value)
        if secrets:
            socket.curve_publickey, socket.curve_secretkey = secrets.pair
            socket.curve_server = True
            authenticator = AsyncioAuthenticator(context)
            authenticator.start()
            stack.callback(authenticator.stop)
            authenticator.configure_curve_callback(credentials_provider=secrets)
        path = Path(address[len("ipc://") :]).absolute() if address.startswith("ipc://") else None
        if path is not None:
            _check_free(path)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise InputError(
                f"cannot bind to {address}: {error.strerror}; choose another"
            ) from None
        if path is not None and path.exists():
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)
        yield socket


def _check_free(path: Path) -> None:
    """Raise `InputError` if the ipc path is in use, as binding would delete what is there."""
    if not path.exists():
        return
    if stat.S_ISSOCK(path.stat().st_mode):
        with plain_socket.socket(plain_socket.AF_UNIX) as probe, suppress(PermissionError):
            try:
                probe.connect(os.path.relpath(path) if len(str(path)) > 100 else str(path))
            except ConnectionRefusedError:
                return
    raise InputError(f"cannot bind to {path}, which is in use; choose another path")
