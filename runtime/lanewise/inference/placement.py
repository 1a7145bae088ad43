"""Settle where a task's agent runs, and reach it if that is not in the lanes."""

from __future__ import annotations

import inspect
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from lanewise.concurrency import task_group
from lanewise.experiment.agents import AgentKind
from lanewise.experiment.objects import copy_for_lanes
from lanewise.inference.interface import AgentTraits, Connector, ForeignTraits
from lanewise.inference.local import LocalAgent, shared_agent
from lanewise.plan.task import Player, Task, placement_of
from lanewise.settings import Settings
from lanewise.store.timings import Timings
from lanewise_lanes.agents import loading
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.loading import names
from lanewise_lanes.loading.inputs import Input
from lanewise_lanes.loading.modules import source_of
from lanewise_lanes.loading.sources import follow_imports, imports_in
from lanewise_lanes.system import memory
from lanewise_lanes.value_classes import value_class

if TYPE_CHECKING:
    from lanewise.inference.feed import Feed

_MOST_BYTES, _MOST_SECONDS = 1 << 29, 5.0  # with the libraries that it imports
_SHARE_OF_MEMORY = 0.25  # for all the copies
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg", "/dev/accel", "/dev/vfio/")
_LIGHT_PACKAGES = {"numpy", "gymnasium"}


@value_class
class ReachedAgent:
    """An agent outside the lanes: one in this process, or a connector for each of its servers."""

    where: LocalAgent | Sequence[Connector]
    traits: AgentTraits

    def feed(
        self, timings: Timings, warn: Callable[[str], None], has_own_core: bool = True
    ) -> Feed:
        if isinstance(self.where, LocalAgent):
            from lanewise.inference.local_feed import LocalFeed

            return LocalFeed(self.where, timings, warn, has_own_core)
        from lanewise.inference.replicas import ServerFeed

        return ServerFeed(self.where, self.traits, timings, warn)


class AgentsInDriver(ExitStack):
    """A run's agents in this process. One that several tasks name is built once."""

    def __init__(self, in_use: dict[int, LocalAgent]) -> None:
        super().__init__()
        self._in_use = in_use
        self._by_key: dict[Any, LocalAgent] = {}

    def apart(self) -> AgentsInDriver:
        """Return a new, empty set, which can be closed before this one."""
        return AgentsInDriver(self._in_use)

    def local(self, player: Player, torch_grad: bool) -> LocalAgent:
        key = sameness(player.agent), sameness(player.arguments), player.device
        if key not in self._by_key:
            self._by_key[key] = self.enter_context(
                shared_agent(self._in_use, player.agent, torch_grad)
            )
        return self._by_key[key]


async def fitted_to_server(task: Task, lanes_may_join: bool) -> Task:
    """Return the task as its simulator's plug-in sets it up for what the agent's server says."""
    if task.for_server is None or not task.player.resolved.is_served:
        return task
    connectors = _connectors(task.player, task.settings)
    traits = await _first_traits(connectors, task.player, task.settings.agent_seconds)
    description = traits.description if isinstance(traits, ForeignTraits) else {}
    fitted = await anyio.to_thread.run_sync(task.for_server, description, abandon_on_cancel=True)
    before, after = task.settings.env_arg or {}, fitted.settings.env_arg or {}
    if lanes_may_join and before != after:
        changed = {key: each for key, each in after.items() if before.get(key, ...) != each}
        raise InputError(
            f"the server needs {changed!r:.300}, which lanes that join cannot learn from it; give "
            "each as --env-arg, here and to every `lanewise lane`"
        )
    own = {name: getattr(fitted, name) for name in ("settings", "env_recipe", "warnings")}
    return replace(task, for_server=None, **own)


@asynccontextmanager
async def placed_agent(
    task: Task,
    player: Player | None,
    agents: AgentsInDriver,
    inputs: tuple[Input, ...],
    lanes: int,
    say: Callable[[str], None],
) -> AsyncIterator[bytes | ReachedAgent | None]:
    """Yield the agent pickled for the lanes, or a `ReachedAgent`, or None without a player.

    `say` gets one line about any choice that is made between the two.
    """
    if player is None or player.lane_copy is not None:
        yield player.lane_copy if player else None
    elif player.resolved.is_served:
        connectors = _connectors(player, task.settings, task.suite)
        yield ReachedAgent(
            connectors, await _first_traits(connectors, player, task.settings.agent_seconds)
        )
    else:
        local = agents.local(player, task.torch_grad)
        if await _goes_to_lanes(task, player, local, inputs, lanes, say):
            given = {**player.recipe.arguments, **player.arguments}
            yield copy_for_lanes(replace(player.recipe, arguments=given), task.settings)
        else:
            yield ReachedAgent(local, local.traits())


async def _goes_to_lanes(
    task: Task,
    player: Player,
    local: LocalAgent,
    inputs: tuple[Input, ...],
    lanes: int,
    say: Callable[[str], None],
) -> bool:
    """Return whether lanes get copies of the agent. If they do not, it is loaded here."""
    settings, name, may_choose = task.settings, player.recipe.agent, _may_choose(task, player)
    if may_choose and local.is_small:  # as an earlier task has found
        return True
    # What the calling program has imported is live: it may look at the agent, or change it.
    may_choose = may_choose and local.agent is None and names.split(name)[0] not in sys.modules
    footprint = Footprint()
    if placement_of(await local.call(partial(loading.find, player.recipe)), settings) == "lane":
        return True  # a class that asks for lanes is not built here
    if local.agent is None:
        await local.load(replace(player.recipe, inputs=inputs))
    if placement_of(local.agent, settings) == "lane":
        return True
    if not may_choose or getattr(local.agent, "placement", None) == "driver":
        return False
    who = "the agent" if player is task.player else "the opponent"
    if why := footprint.against_copies(name, local.agent, lanes):
        say(f"one copy of {who} serves all lanes, since {why}")
        return False
    say(f"{who} is small, so each lane has a copy")
    local.agent, local.is_small = None, True
    return True


def _may_choose(task: Task, player: Player) -> bool:
    """Return whether the agent would be the same in every lane as it is here."""
    own = task.settings
    are_apart = own.listen or own.ray or own.lane_python or own.env_var or own.gpus
    is_code = player.resolved.kind is AgentKind.CODE
    return is_code and own.placement is None and not (are_apart or own.in_process)


def sameness(value: Any) -> Any:
    """Return a key that is equal for equal plain data, and otherwise for the same object."""
    if type(value) in (dict, list, tuple):
        return type(value), *map(sameness, value.items() if type(value) is dict else value)
    return repr(value) if isinstance(value, (str, int, float)) else id(value)


def _connectors(player: Player, settings: Settings, suite: str | None = None) -> list[Connector]:
    from lanewise.inference.schemes import connector_for  # most runs have no server

    return [connector_for(address, settings, suite) for address in player.agent]


async def _first_traits(
    connectors: Sequence[Connector], player: Player, seconds: float
) -> AgentTraits:
    """Return the traits of the first replica to answer. The others are checked on connecting."""
    found: list[AgentTraits] = []

    async def ask(connector: Connector) -> None:
        found.append(await connector.traits())
        asking.cancel_scope.cancel()

    with anyio.move_on_after(seconds):
        async with task_group() as asking:
            for connector in connectors:
                asking.start_soon(ask, connector)
    if not found:
        raise RunError(
            f"no agent server answered at {' or '.join(player.agent)} within {seconds:g} s; "
            "check the address and the keys, or raise --agent-timeout"
        )
    return found[0]


class Footprint:
    """What an agent takes. Make it just before the agent's code is imported."""

    def __init__(self) -> None:
        self._bytes, self._seconds = memory.in_use(), time.monotonic()

    def against_copies(self, name: str, agent: Any, lanes: int) -> str | None:
        """Return why the agent, which has just been built, should stay single, or None."""
        size, seconds = memory.in_use() - self._bytes, time.monotonic() - self._seconds
        if _uses_accelerator():
            return "it may be using a GPU"
        if size > min(_MOST_BYTES, _SHARE_OF_MEMORY * memory.available() / max(lanes, 1)):
            return f"it takes {memory.shown(size)}"
        if seconds > _MOST_SECONDS:
            return f"it takes {seconds:.0f} s to load"
        if inspect.iscoroutinefunction(getattr(agent, "act", agent)):
            return "it is async, and lanes step on while it waits"
        if hasattr(agent, "setup") and _packages_of(name) - _LIGHT_PACKAGES:
            return "its setup may yet load a large model"
        return None


def _packages_of(name: str) -> set[str]:
    """Return the installed packages that the named code may import, at any time."""
    module, file = names.split(name)[0], names.source_file(name, "agent")
    if file and module.endswith(".py"):
        found = follow_imports(imports_in(source_of(file)), os.path.dirname(file), source_of)
    else:
        found = follow_imports([module], None, source_of)
    return found.installed - sys.stdlib_module_names


def _uses_accelerator() -> bool:
    """Return whether this process has a device open, whichever library opened it."""
    with suppress(OSError), os.scandir("/proc/self/fd") as descriptors:
        for each in descriptors:
            with suppress(OSError):
                if os.readlink(each).startswith(_ACCELERATORS):
                    return True
    return False
