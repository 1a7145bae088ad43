"""Choose the client for an agent's address. Only that one is imported."""

from __future__ import annotations

from lanewise.inference.interface import Connector
from lanewise.net.addresses import host_and_port, zmq_address
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, suggest

_SCHEMES = ("tcp", "ipc", "gr00t", "openpi", "openpi+tls", "vla-eval", "vla-eval+tls")


def connector_for(address: str, settings: Settings, suite: str | None = None) -> Connector:
    """Return the connector for the address's scheme. Raise `InputError` if it is unusable.

    `suite` names the suite that the task is in, for a server that asks.
    """
    scheme, _, rest = address.partition("://")
    if scheme not in _SCHEMES:
        hint = suggest(scheme, _SCHEMES) or f" Use one of {', '.join(_SCHEMES)}."
        raise InputError(f"there is no kind of agent address {scheme}://.{hint}")
    if scheme in ("tcp", "ipc"):
        from lanewise.inference.client import LanewiseServer

        return LanewiseServer(zmq_address(address), settings)
    if settings.client_key or settings.server_key:
        raise InputError(
            f"{scheme}:// servers take no CURVE keys; leave --key and --server-key out"
        )
    host_and_port(address)
    if scheme == "gr00t":
        from lanewise.integrations.gr00t.client import Gr00tServer

        return Gr00tServer(address, settings)
    try:
        from lanewise.inference.websocket import Openpi, VlaEval, WebSocketServer
    except ModuleNotFoundError as error:
        raise InputError(f"{scheme}:// needs {error.name}: pip install websockets") from None
    url = f"{'wss' if scheme.endswith('+tls') else 'ws'}://{rest}"
    dialect = Openpi if scheme.startswith("openpi") else VlaEval
    return WebSocketServer(address, url, dialect, settings, suite)
