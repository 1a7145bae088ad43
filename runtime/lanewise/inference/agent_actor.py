"""Feed one agent, or its replicas, with the observations of all lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic

import anyio

from lanewise.inference.batching import (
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
from lanewise.results.timings import Timings
from lanewise.task_groups import task_group
from lanewise.wakeup import Wakeup
from lanewise_lanes.errors import RunError
from lanewise_lanes.faults import cause
from lanewise_lanes.wire.messages import Ask, ToLane

_STATE_LOST = cause("agent_lost", "agent", "the server that held this attempt's state is gone")


class _Replica:
    """One connection for as long as it lasts. An attempt stays on the line that it started on."""

    def __init__(
        self,
        connection: Connection,
        queue: CallQueue,
        timings: Timings,
        replica: int,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self.connection = connection
        self.queue = queue
        self.changed = Wakeup()
        self.lost = False
        self._timings = timings
        self._replica = replica
        self._forecast = Forecast()

    def add(self, piece: RequestPart) -> None:
        self._forecast.asked(piece.request.group, monotonic())
        self.queue.add(piece)
        self.changed.wake()

    async def run(self) -> None:
        """Returns when the connection is lost."""
        async with task_group() as callers:
            for _ in range(self.connection.depth):
                callers.start_soon(self._make_calls)

    async def _make_calls(self) -> None:
        while call := await self._next_call():
            live_rows = sum([len(piece.rows["rows"]) for piece in call])
            groups = [piece.request.group for piece in call]
            self._forecast.call_left(groups, monotonic())
            try:
                reply = await self.connection.act([piece.rows for piece in call])
            except ConnectionLost as loss:
                self.lost, reply = True, loss.reply
            self._forecast.call_returned(groups, monotonic())
            self._timings.add_call(self._replica, self._forecast.call_seconds, live_rows)
            while self.connection.warnings:
                self._warn(self.connection.warnings.pop())
            share_out(call, reply)
            self.changed.wake()

    async def _next_call(self) -> list[RequestPart]:
        """A call leaves when it is full, or nothing more can join it soon."""
        ready_since = None
        while not self.lost:
            if self.queue.is_complete():
                return self.queue.take_call()
            if not (self.queue.pieces and self.queue.may_leave_early):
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
        self._unrouted: list[RequestPart] = []  # while there is no line
        self._group_order: dict[tuple[int, int], int] = {}

    async def run(self, task_info: TaskInfo, any_row: bool) -> None:
        """Serves until it is cancelled."""
        async with task_group() as replicas:
            for replica in range(len(self._connectors)):
                replicas.start_soon(self._keep_connected, replica, task_info, any_row)
            while True:
                limit = float("inf") if self._replicas else task_info.timeout
                with anyio.move_on_after(limit) as waited:
                    await self._replicas_changed.wait()
                if waited.cancelled_caught and any(c.is_remote for c in self._connectors):
                    raise RunError(
                        f"no agent server answered for {limit:g} s (see --agent-timeout)"
                    )

    def ask(self, ask: Ask, lane: int, send: Callable[[ToLane], None]) -> None:
        self._route(RequestPart(Request(ask, lane, send), ask["rows"]))

    def end(self, tickets: list[int], of_lane: int | None = None) -> None:
        """Drop these attempts' state. With `of_lane`, that lane has left, and needs no answers."""
        if of_lane is not None:
            for pieces in (self._unrouted, *(line.queue.pieces for line in self._replicas)):
                pieces[:] = [piece for piece in pieces if piece.request.lane != of_lane]
        for line in self._replicas:
            if known := line.queue.end(tickets):
                line.connection.forget(known)
                line.changed.wake()

    async def _keep_connected(self, replica: int, task_info: TaskInfo, any_row: bool) -> None:
        while True:
            async with self._connectors[replica].connect(task_info, self.traits) as connection:
                kind = (
                    LockstepQueue
                    if self.traits.row_state
                    else AnyRowQueue
                    if any_row
                    else CallQueue
                )
                line = _Replica(
                    connection, kind(task_info.batch_size), self._timings, replica, self._warn
                )
                self._replicas.append(line)
                self._reroute([])
                await line.run()
                self._replicas.remove(line)
                self._reroute(line.queue.pieces)

    def _reroute(self, pieces: list[RequestPart]) -> None:
        pieces, self._unrouted = [*self._unrouted, *pieces], []
        for piece in pieces:
            self._route(piece)
        self._replicas_changed.wake()

    def _route(self, piece: RequestPart) -> None:
        if not self._replicas:
            self._unrouted.append(piece)
            return
        # A group's new attempts all go one way, which keeps calls full.
        order = self._group_order.setdefault(piece.request.group, len(self._group_order))
        usual = self._replicas[order % len(self._replicas)]
        tickets, steps = piece.rows["tickets"], piece.rows["steps"]
        if all(map(usual.queue.tickets.__contains__, tickets)):
            return usual.add(piece)
        homes: dict[_Replica | None, list[int]] = {}
        for place, ticket in enumerate(tickets):
            home: _Replica | None = usual
            if ticket not in usual.queue.tickets:
                fallback = None if steps[place] else usual
                home = next(
                    (each for each in self._replicas if ticket in each.queue.tickets), fallback
                )
            homes.setdefault(home, []).append(place)
        for line, places in homes.items():
            part = piece.part(places)
            if line is None:
                rows = part.rows["rows"]
                part.request.answer([{"rows": rows, "cause": _STATE_LOST, "blame": "nobody"}])
            else:
                line.add(part)
