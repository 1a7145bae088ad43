"""Wait for an agent server and handle its loss, in the same way for every kind of server."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import anyio

from lanewise.concurrency import unwrapped
from lanewise.inference.interface import AgentTraits, Connection, ConnectionLost, TaskInfo
from lanewise_lanes.batch.runner import refuse
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system.faults import cause
from lanewise_lanes.wire.messages import Cause

log = logging.getLogger("lanewise")

SERVER_GONE = cause("agent_lost", "agent", "the agent's server went away")
_QUIET_SECONDS, _RETRY_SECONDS = 1.0, 0.2


def unreadable(error: Exception) -> Cause:
    return cause("agent_reply", "agent", f"the server's reply is refused: {error}")


class Dropped(Exception):
    """A connection broke, or had to be given up, while a request waited."""

    def __init__(self, why: Cause, innocent: bool = False) -> None:
        super().__init__(why["message"])
        self.why = why
        self._innocent = innocent

    def for_call(self, rows: list[int]) -> ConnectionLost:
        """Return the `ConnectionLost` that fails these rows, with the right blame."""
        refused = refuse(rows, self.why)
        if self._innocent or self.why is SERVER_GONE:
            refused["blame"] = "nobody" if self._innocent else "outside"
        return ConnectionLost([refused])


class RemoteServer:
    """A `Connector` that retries until its server answers. Subclasses implement `_try`."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._connections = 0

    def _try(
        self, task_info: TaskInfo | None
    ) -> AbstractAsyncContextManager[tuple[AgentTraits, Any]]:
        """Yield the agent's traits and a `Connection`. Raise `Dropped` if there is no server."""
        raise NotImplementedError

    async def traits(self) -> AgentTraits:
        async with self._reach(None) as (traits, _):
            return traits

    @asynccontextmanager
    async def connect(
        self, task_info: TaskInfo, expected: AgentTraits
    ) -> AsyncIterator[Connection]:
        if self._connections:
            log.warning("lost the agent at %s; the episodes that it held start again", self.address)
            # Check the traits first: a different agent may refuse the task, which would hide that.
            self._check(await self.traits(), expected)
        async with self._reach(task_info) as (traits, connection):
            self._check(traits, expected)
            if self._connections:
                doubt = "" if traits.identity else ", though nothing shows that it is unchanged"
                log.warning("the agent at %s is back%s", self.address, doubt)
            self._connections += 1
            yield connection

    def _check(self, traits: AgentTraits, expected: AgentTraits) -> None:
        for name, value in vars(expected).items():
            if (found := getattr(traits, name)) != value:
                raise (RunError if self._connections else InputError)(
                    f"refused {self.address}, which serves another agent than this run's: its "
                    f"{name} is {found!r}, not {value!r}. Serve the same agent there."
                )

    @asynccontextmanager
    async def _reach(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[AgentTraits, Any]]:
        async with AsyncExitStack() as stack:
            stack.enter_context(unwrapped())
            tasks = await stack.enter_async_context(anyio.create_task_group())
            waiting = anyio.CancelScope()
            tasks.start_soon(self._say_waiting, waiting)
            while True:
                try:
                    reached = await stack.enter_async_context(self._try(task_info))
                    break
                except Dropped as dropped:
                    if dropped.why is not SERVER_GONE:
                        raise InputError(f"{self.address}: {dropped}; check the address") from None
                    await anyio.sleep(_RETRY_SECONDS)
            waiting.cancel()
            yield reached

    async def _say_waiting(self, scope: anyio.CancelScope) -> None:
        with scope:
            await anyio.sleep(_QUIET_SECONDS)
            log.warning(
                "waiting for the agent at %s; if it is already up, check the address and keys",
                self.address,
            )
