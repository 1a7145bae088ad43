"""Feed one agent, or its replicas, with the observations of all lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic

import anyio

from lanewise.inference.batching import (
    Answerer,
    AnyRowQueue,
    CallQueue,
    LockstepQueue,
    Request,
    RequestPart,
    share_out,
)
from lanewise.inference.forecast import Forecast
from lanewise.inference.interface import (
    Connection,
    ConnectionLost,
    Connector,
    TaskInfo,
    Traits,
)
from lanewise.inference.local import LocalConnection
from lanewise.results.timings import Timings
from lanewise.task_groups import task_group
from lanewise.wakeup import Wakeup
from lanewise_lanes.errors import RunError
from lanewise_lanes.faults import cause
from lanewise_lanes.wire.messages import Ask, ToLane

_STATE_LOST = cause("agent_lost", "agent", "the server that held this attempt's state is gone")


class _Replica:
    """One connection to the agent, and its queue. An attempt stays on its first replica."""

    def __init__(
        self,
        connection: Connection,
        queue: CallQueue,
        timings: Timings,
        number: int,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self.connection = connection
        self.queue = queue
        self.changed = Wakeup()
        self.lost = False
        self._timings = timings
        self._number = number
        self._forecast = Forecast()

    def add(self, part: RequestPart) -> None:
        self._forecast.asked(part.request.group, monotonic())
        self.queue.add(part)
        self.changed.wake()

    async def run(self) -> None:
        """Make calls until the connection is lost."""
        async with task_group() as callers:
            for _ in range(self.connection.depth):
                callers.start_soon(self._make_calls)

    async def _make_calls(self) -> None:
        while call := await self._next_call():
            calls, connection = [call], self.connection
            if isinstance(connection, LocalConnection):
                while self.queue.parts and len(calls) < connection.calls_at_once:
                    if not (self.queue.may_leave_early or self.queue.is_complete()):
                        break
                    calls.append(self.queue.take_call())
            rows = [[part.rows for part in call] for call in calls]
            groups = [part.request.group for call in calls for part in call]
            self._forecast.call_left(groups, monotonic())
            try:
                if isinstance(connection, LocalConnection):
                    replies = await connection.act_on_each(rows)
                else:
                    replies = [await connection.act(rows[0])]
            except ConnectionLost as loss:
                self.lost, replies = True, [loss.reply]
            self._forecast.call_returned(groups, monotonic(), len(calls))
            live_rows = sum([len(part["rows"]) for call in rows for part in call])
            times = [self._forecast.call_seconds] * len(calls)
            self._timings.add_calls(self._number, times, live_rows)
            while connection.warnings:
                self._warn(connection.warnings.pop())
            for call, reply in zip(calls, replies, strict=True):
                share_out(call, reply)
            self.changed.wake()

    async def _next_call(self) -> list[RequestPart]:
        """Return a call once it is full or no more rows will come soon, or [] after a loss."""
        ready_since = None
        while not self.lost:
            if self.queue.is_complete():
                return self.queue.take_call()
            if not (self.queue.parts and self.queue.may_leave_early):
                ready_since = None
                await self.changed.wait()
                continue
            now = monotonic()
            ready_since = ready_since or now
            if (deadline := self._forecast.leave_at(ready_since, now)) <= now:
                return self.queue.take_call()
            with anyio.move_on_after(deadline - now):
                await self.changed.wait()
        return []


class AgentActor:
    """Routes the lanes' requests to an agent's replicas, and reconnects those that are lost."""

    def __init__(
        self,
        connectors: Sequence[Connector],
        traits: Traits,
        timings: Timings,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self.traits = traits
        self._connectors = connectors
        self._timings = timings
        self._replicas: list[_Replica] = []
        self._replicas_changed = Wakeup()
        self._unrouted: list[RequestPart] = []  # held while no replica is connected
        self._group_order: dict[tuple[int, int], int] = {}

    async def run(self, task_info: TaskInfo, any_row: bool) -> None:
        """Serve until cancelled. Raise `RunError` if no server answers within the timeout."""
        async with task_group() as replicas:
            for number in range(len(self._connectors)):
                replicas.start_soon(self._keep_connected, number, task_info, any_row)
            while True:
                limit = float("inf") if self._replicas else task_info.timeout
                with anyio.move_on_after(limit) as waited:
                    await self._replicas_changed.wait()
                if waited.cancelled_caught and any(c.is_remote for c in self._connectors):
                    raise RunError(
                        f"no agent server answered for {limit:g} s (see --agent-timeout)"
                    )

    def ask(self, asks: list[Ask], lane: int, send: Callable[[ToLane], None]) -> None:
        """Queue a message's requests. `send` gets their answers once every row has one."""
        answerer = Answerer(send, len(asks))
        for ask in asks:
            self._route(RequestPart(Request(ask, lane, answerer), ask["rows"]))

    def end(self, tickets: list[int], of_lane: int | None = None) -> None:
        """Drop these attempts' state, and with `of_lane` the waiting requests of that lane."""
        if of_lane is not None:
            for parts in (self._unrouted, *(replica.queue.parts for replica in self._replicas)):
                parts[:] = [part for part in parts if part.request.lane != of_lane]
        for replica in self._replicas:
            if known := replica.queue.end(tickets):
                replica.connection.forget(known)
                replica.changed.wake()

    async def _keep_connected(self, number: int, task_info: TaskInfo, any_row: bool) -> None:
        while True:
            async with self._connectors[number].connect(task_info, self.traits) as connection:
                kind = (
                    LockstepQueue
                    if self.traits.row_state
                    else AnyRowQueue
                    if any_row
                    else CallQueue
                )
                replica = _Replica(
                    connection, kind(task_info.batch_size), self._timings, number, self._warn
                )
                self._replicas.append(replica)
                self._reroute([])
                await replica.run()
                self._replicas.remove(replica)
                self._reroute(replica.queue.parts)

    def _reroute(self, parts: list[RequestPart]) -> None:
        parts, self._unrouted = [*self._unrouted, *parts], []
        for part in parts:
            self._route(part)
        self._replicas_changed.wake()

    def _route(self, part: RequestPart) -> None:
        if not self._replicas:
            self._unrouted.append(part)
            return
        # A group's new attempts all go to one replica, which keeps calls full.
        order = self._group_order.setdefault(part.request.group, len(self._group_order))
        usual = self._replicas[order % len(self._replicas)]
        tickets, steps = part.rows["tickets"], part.rows["steps"]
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
                rows = share.rows["rows"]
                share.request.answer([{"rows": rows, "cause": _STATE_LOST, "blame": "nobody"}])
            else:
                replica.add(share)
