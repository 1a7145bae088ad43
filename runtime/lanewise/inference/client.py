"""Reach an agent over Lanewise's own protocol: `tcp://` and `ipc://`."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from lanewise.inference import protocol
from lanewise.inference.dealer import Dealer, dial
from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise.inference.remote import SERVER_GONE, Dropped, RemoteServer, unreadable
from lanewise.net import keys
from lanewise.net.messages import Message
from lanewise.settings import Settings
from lanewise_lanes.batch.columns import UNSTACKED, allocate
from lanewise_lanes.batch.runner import refuse
from lanewise_lanes.batch.table import Part, merge
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.codec import WireError, decode, encode
from lanewise_lanes.wire.messages import Reply, Rows


class LanewiseServer(RemoteServer):
    """The `Connector` for an agent that `lanewise serve` offers."""

    def __init__(self, address: str, settings: Settings) -> None:
        super().__init__(address)
        self._keys = keys.read_client_keys(settings.client_key, settings.server_key)

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[AgentTraits, Any]]:
        async with dial(self.address, _parse, self._keys) as dealer:
            reply = await _request(dealer, protocol.hello_request(task_info), math.inf)
            try:
                if reply.get("type") == "error":
                    why = protocol.read_error(reply)
                    raise InputError(f"{self.address}: {why['detail'] or why['message']}")
                traits = protocol.read_hello_reply(reply)
            except WireError as error:
                raise Dropped(unreadable(error)) from None
            yield traits, task_info and _LanewiseSession(dealer, task_info, traits)


class _LanewiseSession:
    """One task's `Connection` to a Lanewise server."""

    depth = 2  # the next call travels while the agent works

    def __init__(self, dealer: Dealer, task_info: TaskInfo, traits: AgentTraits) -> None:
        self._dealer = dealer
        self.warnings: list[str] = []
        self._timeout = task_info.timeout
        space = UNSTACKED if traits.per_observation else task_info.observation_space
        self._buffers = [allocate(space, task_info.batch_size) for _ in range(self.depth)]

    async def act(self, parts: list[Part]) -> Reply:
        buffer = self._buffers.pop()  # ZeroMQ reads from it until the server has answered
        reply = await self._call(merge(parts, buffer))
        self._buffers.append(buffer)
        return reply

    async def _call(self, rows: Rows) -> Reply:
        try:
            reply = await _request(self._dealer, protocol.act_request(rows), self._timeout)
        except Dropped as dropped:
            raise dropped.for_call(rows["rows"]) from None
        try:
            if (
                reply.get("type") == "error"
                and protocol.read_error(reply)["code"] == protocol.NO_HELLO
            ):
                self._dealer.drop(SERVER_GONE)
                raise Dropped(SERVER_GONE).for_call(rows["rows"])
            answer, warnings = protocol.read_actions_reply(reply, rows["rows"])
            self.warnings += warnings
            return answer
        except WireError as error:
            return [refuse(rows["rows"], unreadable(error))]

    def forget(self, tickets: list[int]) -> None:
        self._dealer.send(encode({"type": "end", "attempts": tickets}))


async def _request(dealer: Dealer, message: Message, seconds: float) -> Message:
    try:
        reply: Message = await dealer.request(lambda id_: encode({**message, "id": id_}), seconds)
    except WireError as error:
        raise InputError(f"a call cannot be sent: {error}; lower --batch-size") from None
    return reply


def _parse(frames: list[Any]) -> tuple[Any, Message]:
    message = decode(frames)
    if not isinstance(message, dict):
        raise WireError("a message must be a map")
    return message.get("id"), message
