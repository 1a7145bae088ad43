"""Settle where a task's agent runs, and reach it if that is not in the lanes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from lanewise.connections.interface import Connector, Traits
from lanewise.connections.local import LocalAgent, shared_agent
from lanewise.connections.schemes import connector_for
from lanewise.plan.task import Task, copy_for_lanes, placement_of
from lanewise_lanes.agents import loading
from lanewise_lanes.errors import RunError


@dataclass(frozen=True)
class Reached:
    connectors: Sequence[Connector]
    traits: Traits


@asynccontextmanager
async def placed_agent(task: Task, in_use: dict[int, LocalAgent]) -> AsyncIterator[bytes | Reached]:
    """The lanes' copy of the agent, or the ways to the driver's."""
    if task.lane_agent is not None:
        yield task.lane_agent
    elif isinstance(task.agent, tuple):
        connectors = [connector_for(address, task.settings) for address in task.agent]
        yield Reached(connectors, await _first_traits(connectors, task))
    else:
        with shared_agent(in_use, task.agent, task.torch_grad) as local:

            def asks_for_lanes(agent: Any) -> bool:
                return placement_of(agent, task.settings) == "lane"

            # A class that asks for lanes is not built here.
            if not asks_for_lanes(await local.call(partial(loading.find, task.agent))):
                await local.load(task.agent_recipe)
                if not asks_for_lanes(local.agent):
                    yield Reached([local], await local.traits())
                    return
        yield copy_for_lanes(task.agent_recipe)


async def _first_traits(connectors: Sequence[Connector], task: Task) -> Traits:
    """From whichever replica answers first. The others are held to them as they connect."""
    found: list[Traits] = []

    async def ask(connector: Connector) -> None:
        found.append(await connector.traits())
        asking.cancel_scope.cancel()

    seconds = task.settings.agent_seconds
    with anyio.move_on_after(seconds):
        async with anyio.create_task_group() as asking:
            for connector in connectors:
                asking.start_soon(ask, connector)
    if not found:
        raise RunError(
            f"no agent server answered at {' or '.join(task.agent)} within {seconds:g} s; "
            "check the address and the keys, or raise --agent-timeout"
        )
    return found[0]
