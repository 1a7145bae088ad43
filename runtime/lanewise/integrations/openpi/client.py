"""A client for openpi's policy servers: `openpi://`."""

from __future__ import annotations

from typing import Any

from lanewise.experiment.names import sha256_of
from lanewise.plugins import WebSocketClient
from lanewise_lanes.wire.codec import array_over


class Openpi(WebSocketClient):
    """Speaks openpi's protocol on one socket: a greeting, then an answer to each observation."""

    custom = "openpi's own LIBERO client plays 5"

    async def greet(self) -> str:
        return f"openpi {sha256_of(repr(await self.receive(restore)))[:12]}"

    async def act(self, observation: dict[Any, Any]) -> dict[Any, Any]:
        await self.send(observation, spell)
        return await self.receive(restore)


def spell(array: Any) -> dict[Any, Any]:
    return {
        b"__ndarray__": True,
        b"data": array.tobytes(),
        b"dtype": array.dtype.str,
        b"shape": array.shape,
    }


def restore(entry: dict[Any, Any]) -> Any:
    if b"__ndarray__" in entry:
        return array_over(entry[b"dtype"], entry[b"shape"], entry[b"data"])
    return entry[b"data"] if b"__npgeneric__" in entry else entry
