"""Run an agent in this process, for the driver or for a server."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any

import anyio

from lanewise.experiment.names import short_name
from lanewise.inference.agent_thread import AgentThread, Call
from lanewise.inference.interface import Connection, TaskInfo, Traits
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.batch import AttemptState
from lanewise_lanes.agents.columns import UNSTACKED
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.agents.runner import AgentRunner, is_per_observation, refuse, timeout_cause
from lanewise_lanes.agents.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.job import AgentRecipe
from lanewise_lanes.threads import set_torch_grad
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.messages import Reply, Rows
from lanewise_lanes.wire.spaces import rebuild

# The agent's thread makes calls one after another for this long, before it hands back.
_HOP_SECONDS = 0.005
_MOST_CALLS = 32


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
            row_state=has_row_state(self.agent),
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
        self._runner = AgentRunner(
            local.agent, task_info.task, self.warnings.append, task_info.self_check
        )
        self._has_rows = False
        self._spaces = (task_info.observation_space, task_info.action_space)
        self._spaces_key = list(map(bytes, encode(self._spaces)))
        self._ended: list[int] = []
        self._acting = False
        self._has_hung = False  # a hung call may still write into the arrays that it was given
        self._is_async = inspect.iscoroutinefunction(getattr(local.agent, "act", local.agent))
        self._tables = [self._new_table()]
        self.calls_at_once = 1  # how many `act_on_each` should be given

    @property
    def table(self) -> Table:
        return self._tables[0]

    async def open(self) -> None:
        """Run the agent's `setup` for this task. Raise `InputError` if that hangs."""
        if has_row_state(self._local.agent):
            self._has_rows = await self._local.rows.acquire()
        async with self._local.lock:
            with anyio.move_on_after(max(self._task_info.timeout, 30)):
                return await self._set_up()
            stack = self._local.abandon_call()
        raise InputError(f"the agent's setup did not return (see --agent-timeout):\n{stack}")

    async def act(self, parts: list[Rows]) -> Reply:
        return (await self.act_on_each([parts]))[0]

    async def act_on_each(self, calls: list[list[Rows]]) -> list[Reply]:
        """Make the calls in order, and in one hop to the agent's thread if they are quick."""
        self._acting = True
        try:
            async with self._local.lock:
                replies: list[Reply] = []
                started = time.monotonic()
                while len(replies) < len(calls):
                    replies += await self._hop(calls[len(replies) :])
                seconds = (time.monotonic() - started) / len(calls)
                if not self._is_async:
                    self.calls_at_once = int(min(_MOST_CALLS, 1 + _HOP_SECONDS / (seconds + 1e-9)))
                return replies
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

    async def _hop(self, calls: list[list[Rows]]) -> list[Reply]:
        """Return the replies to the first of the calls: at least one."""
        self._tables += [self._new_table() for _ in calls[len(self._tables) :]]
        tables = self._tables[: len(calls)]
        for table, parts in zip(tables, calls, strict=True):
            table.load(parts, copy=self._has_hung)
        replies: list[Any] = []
        act = partial(self._act_while_quick, tables, replies)
        is_ready = self._local.set_up_for == self._spaces_key and not self._is_async
        call = self._local.start(act) if is_ready else None
        if call and call.is_done and await call.result():
            return replies  # without the cost of a deadline
        with anyio.move_on_after(self._task_info.timeout):
            if self._local.set_up_for != self._spaces_key:
                await self._set_up()
            if not (act() if self._is_async else await (call or self._local.start(act)).result()):
                replies[-1] = await replies[-1]
            return replies
        stack = "" if self._is_async else self._local.abandon_call()
        done = [reply for reply in replies.copy() if type(reply) is list][: len(tables) - 1]
        self._has_hung, self._tables = True, [self._new_table()]  # the hung call keeps the old
        why = timeout_cause(self._task_info.timeout, stack)
        return [*done, [refuse(tables[len(done)].rows, why)]]

    def _act_while_quick(self, tables: list[Table], replies: list[Any]) -> bool:
        """Add replies until the hop's time is up. Return False if the last has to be awaited."""
        deadline = time.monotonic() + _HOP_SECONDS
        for table in tables:
            replies.append(reply := self._runner.act(table))
            if type(reply) is not list or time.monotonic() > deadline:
                break
        return type(reply) is list

    async def _set_up(self) -> None:
        self._local.set_up_for = None
        pending = await self._local.call(lambda: self._runner.setup(*map(rebuild, self._spaces)))
        if pending is not None:
            await pending
        self._local.set_up_for = self._spaces_key

    def _new_table(self) -> Table:
        space = UNSTACKED if self._runner.per_observation else self._spaces[0]
        return Table(self._task_info.batch_size, space)
