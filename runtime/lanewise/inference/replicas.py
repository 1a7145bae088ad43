"""Feed an agent that servers offer, from a thread with an event loop for that alone."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import anyio
import uvloop

from lanewise.concurrency import Wakeup, task_group
from lanewise.inference.batching import ActionRequest, CallQueue, RequestPart
from lanewise.inference.feed import Feed
from lanewise.inference.interface import (
    AgentTraits,
    Connection,
    ConnectionLost,
    Connector,
    TaskInfo,
)
from lanewise.store.timings import Timings
from lanewise_lanes.batch.table import STEP, TICKET
from lanewise_lanes.errors import RunError
from lanewise_lanes.system.faults import cause

_STATE_LOST = cause("agent_lost", "agent", "the server that held this attempt's state is gone")


class _Replica:
    """One connection to the agent, and its queue. An attempt stays on its first replica."""

    def __init__(self, number: int, connection: Connection, queue: CallQueue) -> None:
        self.number = number
        self.connection = connection
        self.queue = queue
        self.changed = Wakeup()
        self.is_lost = False

    def add(self, part: RequestPart) -> None:
        self.queue.add(part, monotonic())
        self.changed.wake()

    async def next_call(self) -> list[RequestPart]:
        """Return a call once it is due, or [] after a loss."""
        while not self.is_lost:
            if (due := self.queue.due(now := monotonic())) <= now:
                return self.queue.take_call(now)
            if due == math.inf:
                await self.changed.wait()
            else:
                with anyio.move_on_after(due - now):
                    await self.changed.wait()
        return []


class ServerFeed(Feed):
    """Routes the lanes' requests to an agent's replicas, and reconnects those that are lost."""

    def __init__(
        self,
        connectors: Sequence[Connector],
        traits: AgentTraits,
        timings: Timings,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(traits, timings, warn)
        self._connectors = connectors
        self._replicas: list[_Replica] = []
        self._replicas_changed = Wakeup()
        self._unrouted: list[RequestPart] = []  # held while no replica is connected
        self._order: dict[tuple[int, int, int], int] = {}  # of the lanes' batches

    async def run(self, task_info: TaskInfo, any_row: bool) -> None:
        """Serve until cancelled. Raise `RunError` if no server answers within the timeout."""
        loop, has_ended = uvloop.new_event_loop(), anyio.Event()
        loop.set_exception_handler(self._on_error_in_callback)
        self._is_closed = asyncio.Event()

        def serve() -> None:
            try:
                loop.run_until_complete(self._on_run(task_info, any_row))
                loop.run_until_complete(loop.shutdown_asyncgens())
            finally:
                loop.close()
                self._tell_driver(has_ended.set)

        threading.Thread(target=serve, name="lanewise-agent", daemon=True).start()
        try:
            await self._serve_on(loop)
        finally:
            with anyio.CancelScope(shield=True):  # so that the servers hear of the last endings
                await has_ended.wait()

    async def _on_run(self, task_info: TaskInfo, any_row: bool) -> None:
        async def serve() -> None:
            try:
                async with task_group() as replicas:
                    for number in range(len(self._connectors)):
                        replicas.start_soon(self._keep_connected, number, task_info, any_row)
                    await self._while_any_answers(task_info.timeout)
            except Exception as error:
                self._on_failure(error)

        async with task_group() as tasks:
            tasks.start_soon(serve)
            await self._is_closed.wait()
            tasks.cancel_scope.cancel()

    async def _while_any_answers(self, seconds: float) -> None:
        with suppress(TimeoutError):
            while True:
                with anyio.fail_after(None if self._replicas else seconds):
                    await self._replicas_changed.wait()
        raise RunError(f"no agent server answered for {seconds:g} s (see --agent-timeout)")

    async def _keep_connected(self, number: int, task_info: TaskInfo, any_row: bool) -> None:
        while True:
            async with self._connectors[number].connect(task_info, self.traits) as connection:
                replica = _Replica(number, connection, self._new_queue(task_info, any_row))
                self._replicas.append(replica)
                self._reroute([])
                try:
                    async with task_group() as callers:
                        for _ in range(connection.depth):
                            callers.start_soon(self._make_calls, replica)
                finally:
                    self._replicas.remove(replica)
                self._reroute(replica.queue.parts)

    async def _make_calls(self, replica: _Replica) -> None:
        connection, queue = replica.connection, replica.queue
        while call := await replica.next_call():
            try:
                reply = await connection.act([each.part for each in call])
            except ConnectionLost as loss:
                replica.is_lost, reply = True, loss.reply
            while connection.warnings:
                self._warn(connection.warnings.pop())
            queue.share_out(call, reply, monotonic())
            live_rows = sum(len(each.asked) for each in call)
            self._on_calls(replica.number, 1, queue.forecast.call_seconds, live_rows)
            replica.changed.wake()

    def _on_request(self, request: ActionRequest) -> None:
        for part in request.parts():
            self._route(part)

    def _on_end(self, tickets: list[int]) -> None:
        for replica in self._replicas:
            if known := replica.queue.end(tickets):
                replica.connection.forget(known)
                replica.changed.wake()

    def _on_detach(self, lane: int) -> None:
        super()._on_detach(lane)
        self._unrouted = [part for part in self._unrouted if part.request.lane != lane]
        for replica in self._replicas:
            replica.queue.drop_lane(lane)

    def _on_close(self) -> None:
        super()._on_close()
        self._is_closed.set()

    def _on_error_in_callback(self, loop: asyncio.AbstractEventLoop, facts: dict[str, Any]) -> None:
        if (
            "callback" in facts["message"] and "exception" in facts
        ):  # or the lanes would wait for ever
            self._on_failure(facts["exception"])
        else:
            loop.default_exception_handler(facts)

    def _reroute(self, parts: list[RequestPart]) -> None:
        parts, self._unrouted = [*self._unrouted, *parts], []
        for part in parts:
            self._route(part)
        self._replicas_changed.wake()

    def _route(self, part: RequestPart) -> None:
        if not self._replicas:
            self._unrouted.append(part)
            return
        # A batch's new attempts all go to one replica, which keeps calls full.
        order = self._order.setdefault(part.source, len(self._order))
        usual = self._replicas[order % len(self._replicas)]
        tickets, steps = part.part.numbers[[TICKET, STEP]].tolist()
        if all(map(usual.queue.tickets.__contains__, tickets)):
            return usual.add(part)
        by_replica: dict[_Replica | None, list[int]] = {}
        for index, ticket in enumerate(tickets):
            owner: _Replica | None = usual
            if ticket not in usual.queue.tickets:
                fallback = None if steps[index] else usual
                owner = next(
                    (each for each in self._replicas if ticket in each.queue.tickets), fallback
                )
            by_replica.setdefault(owner, []).append(index)
        for replica, indices in by_replica.items():
            share = part.subset(indices)
            if replica is None:
                share.request.answer(
                    [{"rows": share.asked, "cause": _STATE_LOST, "blame": "nobody"}]
                )
            else:
                replica.add(share)
