"""A client for NVIDIA Isaac-GR00T's `PolicyServer`: `gr00t://`."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from lanewise.inference import foreign
from lanewise.inference.dealer import Dealer, dial
from lanewise.inference.interface import TaskInfo, Traits
from lanewise.inference.protocol import foreign_cause
from lanewise.inference.remote import Dropped, RemoteServer, unreadable
from lanewise.net.addresses import zmq_address
from lanewise.plan.names import sha256_of
from lanewise.settings import Settings
from lanewise_lanes.agents.runner import refuse, split_actions
from lanewise_lanes.agents.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import BadValue, cause_of
from lanewise_lanes.job import ANY_HORIZON
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Reply, Rows


class Gr00tServer(RemoteServer):
    """The `Connector` for a GR00T policy server."""

    def __init__(self, address: str, settings: Settings) -> None:
        super().__init__(address)
        self._adapted = settings.adapter is not None

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[Traits, Any]]:
        async with dial(zmq_address(self.address), _parse) as dealer:
            if error := _error_in(await _call(dealer, "ping", None, math.inf)):
                raise InputError(
                    f"{self.address}: {error} (its token goes in {foreign.API_KEY_VARIABLE})"
                )
            # The server tells nothing else of its policy, so a restart is checked against this.
            modalities = await _call(dealer, "get_modality_config", None, math.inf)
            traits = Traits(
                f"gr00t {sha256_of(repr(modalities))[:12]}", None, None, ANY_HORIZON, False
            )
            yield traits, task_info and _Session(dealer, task_info, self._adapted)


class _Session:
    """One task's `Connection`. It sends whole batches, as the server keeps no episode state."""

    depth = 2

    def __init__(self, dealer: Dealer, task_info: TaskInfo, adapted: bool) -> None:
        self._dealer = dealer
        self.warnings: list[str] = []
        self._task_info = task_info
        self._table = Table(task_info.batch_size, task_info.observation_space)
        self._wants_parts = adapted or task_info.action_space["kind"] == "Dict"

    async def act(self, parts: list[Rows]) -> Reply:
        table, task = self._table, self._task_info
        table.load(parts)
        table.pad()
        rows = table.rows
        data = {"observation": foreign.as_map(table.observations), "options": None}
        try:
            reply = await _call(self._dealer, "get_action", data, task.timeout)
        except Dropped as dropped:
            raise dropped.for_call(rows) from None
        if error := _error_in(reply):
            return [refuse(rows, foreign_cause(error))]
        if not (isinstance(reply, list) and reply and isinstance(reply[0], dict)):
            return [refuse(rows, unreadable(WireError("it must be an action map and an info map")))]
        actions = reply[0]
        if len(actions) == 1 and not self._wants_parts:
            (actions,) = actions.values()
        try:
            chunks = split_actions(actions, rows, task.batch_size, task.action_space)
        except BadValue as problem:
            return [refuse(rows, cause_of(problem, "", "agent"))]
        return [{"rows": rows, "actions": chunks}]

    def forget(self, tickets: list[int]) -> None:
        """Do nothing, since the server's `reset` would reset the whole policy."""


async def _call(dealer: Dealer, endpoint: str, data: Any, seconds: float) -> Any:
    request = {"endpoint": endpoint, "data": data, "api_token": foreign.api_key()}
    packed = foreign.pack({k: v for k, v in request.items() if v is not None}, foreign.gr00t_array)
    # A REP socket hands back the frames before the empty one, so the id can ride there.
    return await dealer.request(lambda id_: [id_.to_bytes(8, "big"), b"", packed], seconds)


def _parse(frames: list[Any]) -> tuple[Any, Any]:
    if len(frames) != 3:
        raise WireError("it does not come from a REP socket")
    reply = {"error": "server error"} if frames[2] == b"ERROR" else foreign.unpack(frames[2])
    return int.from_bytes(frames[0], "big"), reply


def _error_in(reply: Any) -> str | None:
    return str(reply["error"]) or "error" if isinstance(reply, dict) and "error" in reply else None
