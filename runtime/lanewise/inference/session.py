"""One task's calls to an agent in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from time import monotonic

from lanewise.concurrency import in_background
from lanewise.inference.interface import TaskInfo
from lanewise.inference.local import LocalAgent
from lanewise_lanes.agents.guards import runner_for
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.batch.batch import AttemptState
from lanewise_lanes.batch.columns import UNSTACKED
from lanewise_lanes.batch.runner import refuse
from lanewise_lanes.batch.table import Part, Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.faults import timeout_cause
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.spaces import rebuild

OnReply = Callable[[Reply, int, float], object]  # with the number of calls, and their seconds

_LEAST_SETUP_SECONDS = 30.0


@asynccontextmanager
async def open_session(
    local: LocalAgent, task_info: TaskInfo, warn: Callable[[str], None]
) -> AsyncIterator[Session]:
    """Set the agent up for a task, and watch for hung calls while the block lasts.

    Raise `InputError` if the agent's `setup` fails or hangs.
    """
    session = Session(local, task_info, warn)
    async with AsyncExitStack() as stack:
        if has_row_state(local.agent):
            await stack.enter_async_context(local.rows)
        await stack.enter_async_context(in_background(partial(local.watch, task_info.timeout)))
        stack.callback(session.close)
        await session.set_up()
        yield session


class Session:
    """One task's calls to an agent in this process, and the state of its attempts."""

    def __init__(self, local: LocalAgent, task_info: TaskInfo, warn: Callable[[str], None]) -> None:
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
