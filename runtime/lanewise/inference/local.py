"""Run an agent in this process, for the driver or for a server."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import anyio

from lanewise.experiment.names import short_name
from lanewise.inference.agent_thread import AgentThread
from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.system.threads import set_torch_grad
from lanewise_lanes.wire.rules import is_per_observation

T = TypeVar("T")


class LocalAgent:
    """An agent in this process, with its thread. Tasks that share it call it one at a time."""

    def __init__(self, torch_grad: bool) -> None:
        self.agent: Any = None
        self.thread = AgentThread()
        self.users = 0
        self.is_small = False  # so lanes get copies, and it is not kept here
        self.set_up_for: list[bytes] | None = None
        self.deadline = math.inf  # of the call that is under way
        self._torch_grad = torch_grad
        self._driver = asyncio.get_running_loop()
        self.rows = asyncio.Lock()  # held for a whole task, if the agent keeps state by row
        self._on_hang: Callable[[str], object] | None = None
        self._hang_lock = threading.Lock()
        self._awaited: Future[Any] | None = None
        self._awaited_for: TaskInfo | None = None

    async def load(self, recipe: AgentRecipe) -> None:
        self.agent = await self.call(partial(loading.load, recipe))

    async def call(self, function: Callable[[], T]) -> T:
        def call_as_caller_would() -> T:
            set_torch_grad(self._torch_grad)
            return function()

        return await self.thread.call(call_as_caller_would)

    def traits(self) -> AgentTraits:
        return AgentTraits(
            name=short_name(self.agent),
            identity=None,
            batch_size=loading.declared(self.agent, "batch_size"),
            horizon=loading.declared(self.agent, "horizon"),
            per_observation=is_per_observation(self.agent),
            any_row=loading.claims(self.agent, "any_row"),
            row_state=has_row_state(self.agent),
        )

    def guard(self, function: Callable[[], T], on_hang: Callable[[str], object]) -> T:
        """Call the agent's code, in its thread. Past `deadline`, a new thread calls `on_hang`."""
        self._on_hang = on_hang
        set_torch_grad(self._torch_grad)
        try:
            return function()
        finally:
            with self._hang_lock:
                self.thread.check_current()
                self._on_hang, self.deadline = None, math.inf

    def wait_for(self, task_info: TaskInfo, pending: Awaitable[T]) -> T:
        """Await an async agent on its caller's event loop, to which its own objects are bound."""

        async def finish() -> T:
            return await pending

        self._awaited_for = task_info
        self._awaited = awaited = asyncio.run_coroutine_threadsafe(finish(), self._driver)
        return awaited.result()

    def stop_waiting(self, task_info: TaskInfo) -> None:
        if self._awaited is not None and self._awaited_for is task_info:
            self._awaited.cancel()

    async def watch(self, most_seconds: float) -> None:
        """Abandon each call that passes its deadline, until cancelled."""
        while True:
            await anyio.sleep(min(most_seconds, self.deadline - monotonic()))
            with self._hang_lock:
                if self._on_hang is not None and self.deadline <= monotonic():
                    on_hang, self._on_hang, self.deadline = self._on_hang, None, math.inf
                    awaited = self._awaited
                    self.thread.abandon(on_hang)
                    if awaited is not None:
                        awaited.cancel()


@contextmanager
def shared_agent(
    in_use: dict[int, LocalAgent], agent: Any, torch_grad: bool
) -> Iterator[LocalAgent]:
    """Yield a `LocalAgent`. Runs of one `act` object share it, as that may not be thread-safe."""
    is_live = not isinstance(agent, type) and not is_per_observation(agent)
    local = (in_use.get(id(agent)) if is_live else None) or LocalAgent(torch_grad)
    if is_live:
        in_use[id(agent)] = local
    local.users += 1
    try:
        yield local
    finally:
        local.users -= 1
        if not local.users:
            in_use.pop(id(agent), None)
            local.thread.close()
            local.agent = None  # now, and not when the collector finds the run's cycles
