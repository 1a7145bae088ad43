"""Run an agent in this process, for the driver or for a server."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any

import anyio

from lanewise.inference.agent_thread import AgentThread, Call
from lanewise.inference.interface import Connection, TaskInfo, Traits
from lanewise.plan.names import short_name
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.batch import AttemptState
from lanewise_lanes.agents.columns import UNSTACKED
from lanewise_lanes.agents.runner import AgentRunner, is_per_observation, refuse, timeout_cause
from lanewise_lanes.agents.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import AgentRecipe
from lanewise_lanes.threads import set_torch_grad
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.messages import Reply, Rows
from lanewise_lanes.wire.spaces import rebuild


class LocalAgent:
    """The `Connector` for an agent in this process. Tasks that share it call it one at a time."""

    is_remote = False

    def __init__(self, torch_grad: bool) -> None:
        self.agent: Any = None
        self.lock = asyncio.Lock()
        self.rows = asyncio.Lock()  # held for a whole task, if the agent keeps state by row
        self.set_up_for: list[bytes] | None = None
        self.users = 0
        self._torch_grad = torch_grad
        self._thread = AgentThread()

    async def load(self, recipe: AgentRecipe) -> None:
        self.agent = await self.call(partial(loading.load, recipe))

    async def call(self, function: Callable[[], Any]) -> Any:
        return await self.start(function).result()

    def start(self, function: Callable[[], Any]) -> Call:
        def call_as_caller_would() -> Any:
            set_torch_grad(self._torch_grad)
            return function()

        return self._thread.start(call_as_caller_would)

    def abandon_call(self) -> str:
        """Leave a hung call running, go on in a new thread, and return the call's stack."""
        stack = self._thread.stack()
        self.close()
        self._thread = AgentThread()
        return stack

    def close(self) -> None:
        self._thread.close()

    async def traits(self) -> Traits:
        return Traits(
            name=short_name(self.agent),
            identity=None,
            batch_size=loading.declared(self.agent, "batch_size"),
            horizon=loading.declared(self.agent, "horizon"),
            per_observation=is_per_observation(self.agent),
            any_row=loading.claims(self.agent, "any_row"),
            row_state=loading.claims(self.agent, "row_state"),
        )

    @asynccontextmanager
    async def connect(self, task_info: TaskInfo, expected: Traits) -> AsyncIterator[Connection]:
        connection = LocalConnection(self, task_info)
        with closing(connection):
            await connection.open()
            yield connection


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
            local.close()
            local.agent = None  # now, and not when the collector finds the run's cycles


class LocalConnection:
    """One task's `Connection` to an agent in this process."""

    depth = 1

    def __init__(self, local: LocalAgent, task_info: TaskInfo) -> None:
        self._local = local
        self._task_info = task_info
        self.warnings: list[str] = []
        self._runner = AgentRunner(local.agent, task_info.task, self.warnings.append)
        self._has_rows = False
        self._spaces = (task_info.observation_space, task_info.action_space)
        self._spaces_key = list(map(bytes, encode(self._spaces)))
        self._ended: list[int] = []
        self._acting = False
        self._has_hung = False  # a hung call may still write into the arrays that it was given
        self._is_async = inspect.iscoroutinefunction(getattr(local.agent, "act", local.agent))
        self.table = self._new_table()

    async def open(self) -> None:
        """Run the agent's `setup` for this task. Raise `InputError` if that hangs."""
        if loading.claims(self._local.agent, "row_state"):
            self._has_rows = await self._local.rows.acquire()
        async with self._local.lock:
            with anyio.move_on_after(max(self._task_info.timeout, 30)):
                return await self._set_up()
            stack = self._local.abandon_call()
        raise InputError(f"the agent's setup did not return (see --agent-timeout):\n{stack}")

    async def act(self, parts: list[Rows]) -> Reply:
        self._acting = True
        try:
            async with self._local.lock:
                self.table.load(parts, copy=self._has_hung)
                call = self._start() if self._local.set_up_for == self._spaces_key else None
                if call and call.is_done and type(reply := await call.result()) is list:
                    return reply  # without the cost of a deadline
                with anyio.move_on_after(self._task_info.timeout):
                    return await self._finish(call)
                stack = "" if self._is_async else self._local.abandon_call()
                self._has_hung = True
                rows, self.table = self.table.rows, self._new_table()  # the hung call keeps the old
                return [refuse(rows, timeout_cause(self._task_info.timeout, stack))]
        finally:
            self._acting = False
            self.forget([])

    def forget(self, tickets: list[int]) -> None:
        self._ended += tickets
        while self._ended and not self._acting:
            self._runner.state.forget(self._ended.pop())

    def close(self) -> None:
        """Free all attempts' state now, as it may be too large to leave to the collector."""
        self._runner.state = AttemptState()
        if self._has_rows:
            self._has_rows = False
            self._local.rows.release()

    def _start(self) -> Call | None:
        return None if self._is_async else self._local.start(partial(self._runner.act, self.table))

    async def _finish(self, call: Call | None) -> Reply:
        if self._local.set_up_for != self._spaces_key:
            await self._set_up()
            call = self._start()
        reply = await call.result() if call else self._runner.act(self.table)
        return reply if isinstance(reply, list) else await reply

    async def _set_up(self) -> None:
        self._local.set_up_for = None
        pending = await self._local.call(lambda: self._runner.setup(*map(rebuild, self._spaces)))
        if pending is not None:
            await pending
        self._local.set_up_for = self._spaces_key

    def _new_table(self) -> Table:
        space = UNSTACKED if self._runner.per_observation else self._spaces[0]
        return Table(self._task_info.batch_size, space)
