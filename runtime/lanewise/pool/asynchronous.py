"""A pool for async programs. It waits in a thread of its own."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from lanewise.concurrency import unwrapped
from lanewise.data.trajectories import TrajectoryBatch
from lanewise.inference.agent_thread import AgentThread
from lanewise.lanes.local import LocalLanes
from lanewise.pool.collecting import collect
from lanewise.pool.commands import Command
from lanewise.pool.core import PoolCore
from lanewise.pool.step import Step
from lanewise_lanes.system.threads import set_torch_grad, torch_grad

T = TypeVar("T")


class AsyncPool(PoolCore):
    """A `Pool` with methods to await. After a cancelled step, `recv` returns its slots."""

    def __init__(self, env: Any, settings: dict[str, Any]) -> None:
        self._plan(env, settings)
        self._is_closed = False
        self._lock = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def _opened(self, local: LocalLanes) -> AsyncIterator[AsyncPool]:
        owned = ExitStack()
        with unwrapped(), closing(AgentThread()) as self._thread:
            async with BlockingPortal() as portal:
                try:
                    await self._in_thread(partial(self._open, portal, local, owned))
                    yield self
                finally:
                    self._is_closed = True
                    with anyio.CancelScope(shield=True):
                        await self._thread.call(owned.close)

    async def reset(
        self, slots: Any = None, seeds: Any = None, *, options: Any = None, out: Step | None = None
    ) -> Step:
        return await self._step_from(partial(self._reset, slots, seeds, options, out), out)

    async def step(self, actions: Any, *, out: Step | None = None) -> Step:
        return await self._step_from(partial(self._step, actions, out), out)

    async def send(self, actions: Any, slots: Any = None) -> None:
        await self._with_lock(partial(self._send, actions, slots))

    async def recv(self, at_least: int = 1, *, out: Step | None = None) -> Step:
        return await self._step_from(partial(self._ready, at_least, out), out)

    async def collect(self, agent: Any, steps: int) -> TrajectoryBatch:
        grad = torch_grad()

        def collect_as_caller_would() -> TrajectoryBatch:
            set_torch_grad(grad)
            return collect(self, agent, steps)

        return await self._with_lock(collect_as_caller_would)

    async def call(
        self, name: str, /, *args: Any, slots: Any = None, keep: bool = True, **kwargs: Any
    ) -> list[Any]:
        return await self._with_lock(
            partial(self._env_call, "call", name, (args, kwargs), slots, keep)
        )

    async def set(self, name: str, value: Any, slots: Any = None) -> None:
        await self._with_lock(partial(self._env_call, "set", name, value, slots, keep=True))

    async def inspect(self) -> dict[str, Any]:
        return await self._with_lock(self._inspect)

    async def _step_from(self, wait: Callable[[], list[Command]], out: Step | None) -> Step:
        # The replies are taken here and not in the thread, so that cancelling loses none.
        async with self._lock:
            return self._take(await self._in_thread(wait), out)

    async def _with_lock(self, work: Callable[[], T]) -> T:
        async with self._lock:
            return await self._in_thread(work)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        cancelled = threading.Event()

        def run() -> T:
            self._cancelled = cancelled
            return work()

        if self._is_closed:
            self._lanes.check()
        try:
            return await self._thread.call(run)
        finally:
            cancelled.set()
