"""Run an agent in this process, for the driver or for a server."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import anyio

from lanewise.concurrency import in_background
from lanewise.experiment.names import short_name
from lanewise.inference.agent_thread import AgentThread
from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise_lanes.agents import loading
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.batch.batch import AttemptState
from lanewise_lanes.batch.columns import UNSTACKED
from lanewise_lanes.batch.runner import is_per_observation, refuse, timeout_cause
from lanewise_lanes.batch.table import Part, Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.system.threads import set_torch_grad
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.spaces import rebuild

T = TypeVar("T")
OnReply = Callable[[Reply, int, float], object]  # with the number of calls, and their seconds

_LEAST_SETUP_SECONDS = 30.0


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
        self._rows = asyncio.Lock()  # held for a whole task, if the agent keeps state by row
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

    @asynccontextmanager
    async def session(
        self, task_info: TaskInfo, warn: Callable[[str], None]
    ) -> AsyncIterator[Session]:
        """Set the agent up for a task, and watch for hung calls while the block lasts.

        Raise `InputError` if the agent's `setup` fails or hangs.
        """
        session = Session(self, task_info, warn)
        async with AsyncExitStack() as stack:
            if has_row_state(self.agent):
                await stack.enter_async_context(self._rows)
            await stack.enter_async_context(in_background(partial(self._watch, task_info.timeout)))
            stack.callback(session.close)
            await session.set_up()
            yield session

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

    async def _watch(self, most_seconds: float) -> None:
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


class Session:
    """One task's calls to an agent in this process, and the state of its attempts."""

    def __init__(self, local: LocalAgent, task_info: TaskInfo, warn: Callable[[str], None]) -> None:
        from lanewise_lanes.agents.guards import runner_for  # most agents go to the lanes

        self._local = local
        self._task_info = task_info
        self._runner = runner_for(
            local.agent,
            task_info.task,
            partial(local.wait_for, task_info),
            warn,
            task_info.self_check,
        )
        self._spaces = task_info.observation_space, task_info.action_space
        self._spaces_key = list(map(bytes, encode(self._spaces)))
        self._tables: dict[int, Table] = {}  # by their number of batches
        self._batch = 0  # that the agent is at
        self._has_hung = False  # a hung call may still write into the arrays that it was given

    def table(self, batches: int = 1) -> Table:
        if batches not in self._tables:
            space = UNSTACKED if self._runner.per_observation else self._spaces[0]
            self._tables[batches] = Table(self._task_info.batch_size, space, batches)
        return self._tables[batches]

    async def set_up(self) -> None:
        def set_up(result: Future[None]) -> None:
            def on_hang(stack: str) -> None:
                text = f"the agent's setup did not return (see --agent-timeout):\n{stack}"
                result.set_exception(InputError(text))

            self._local.deadline = monotonic() + max(self._task_info.timeout, _LEAST_SETUP_SECONDS)
            result.set_result(self._local.guard(self._set_up, on_hang))

        await self._local.thread.settle(set_up)

    async def ask(self, part: Part) -> Reply:
        """Return the reply to one batch. It is for an event loop, as `act` is for the thread."""
        return await self._local.thread.settle(
            lambda result: self.act([part], 1, lambda reply, *_: result.set_result(reply))
        )

    def act(self, parts: list[Part], batches: int, done: OnReply) -> None:
        """Call the agent on these parts, in its thread. `done` is called even if it hangs."""
        table, started = self.table(batches), monotonic()
        table.load(parts, copy=self._has_hung)
        reply = self._local.guard(partial(self._act, table), partial(self._on_hang, table, done))
        done(reply, self._runner.calls, monotonic() - started)

    def forget(self, tickets: list[int]) -> None:
        """Drop the state of these attempts. It is for the agent's thread."""
        for ticket in tickets:
            self._runner.state.forget(ticket)

    def close(self) -> None:
        """Free all attempts' state now, as it may be too large to leave to the collector."""
        self._runner.state = AttemptState()
        self._local.stop_waiting(self._task_info)

    def _act(self, table: Table) -> Reply:
        if self._local.set_up_for != self._spaces_key:  # another task has had the agent since
            self._before_call(table.live_batches()[0])
            self._set_up()
        return self._runner.act(table, self._before_call)

    def _before_call(self, batch: int) -> None:
        self._local.thread.check_current()
        self._batch, self._local.deadline = batch, monotonic() + self._task_info.timeout

    def _on_hang(self, table: Table, done: OnReply, stack: str) -> None:
        """Fail the batch that hung. The others' episodes start again, and lose no retry."""
        self._has_hung, self._tables = True, {}  # the hung call keeps the old ones
        why, hung = timeout_cause(self._task_info.timeout, stack), table.rows_in(self._batch)
        reply: Reply = [refuse(hung, why)]
        if others := sorted(set(table.rows).difference(hung)):
            reply.append({"rows": others, "cause": why, "blame": "nobody"})
        done(reply, 1, self._task_info.timeout)

    def _set_up(self) -> None:
        self._local.set_up_for = None
        self._runner.setup(*map(rebuild, self._spaces))
        self._local.thread.check_current()
        self._local.set_up_for = self._spaces_key
