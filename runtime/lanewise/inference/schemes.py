"""Choose the client for an agent's address. Only that one is imported."""

from __future__ import annotations

from lanewise.inference.interface import Connector
from lanewise.net.sockets import host_and_port, zmq_address
from lanewise.settings import Settings
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading import entry_points as plugins

_OWN_SCHEMES = ("tcp", "ipc")


def connector_for(address: str, settings: Settings, suite: str | None = None) -> Connector:
    """Return the connector for the address's scheme. Raise `InputError` if it is unusable.

    `suite` names the suite that the task is in, for a server that asks.
    """
    scheme = address.partition("://")[0]
    if scheme in _OWN_SCHEMES:
        from lanewise.inference.client import LanewiseServer

        return LanewiseServer(zmq_address(address), settings)
    if (plugin := plugins.named(plugins.SERVERS, scheme)) is None:
        known = [*_OWN_SCHEMES, *(each.name for each in plugins.in_group(plugins.SERVERS))]
        hint = suggest(scheme, known) or f" Use one of {', '.join(known)}."
        raise InputError(f"there is no kind of agent address {scheme}://.{hint}")
    if settings.client_key or settings.server_key:
        raise InputError(
            f"{scheme}:// servers take no CURVE keys; leave --key and --server-key out"
        )
    host_and_port(address)
    connector: Connector = plugin.load()(address, settings, suite)
    return connector
