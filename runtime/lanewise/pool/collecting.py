"""Let an agent step a pool, and keep the transitions."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable
from functools import partial
from typing import Any

import numpy as np

from lanewise.data.trajectories import TrajectoryBatch
from lanewise.experiment.agents import resolve_agent
from lanewise.pool.core import PoolCore
from lanewise.pool.step import Step
from lanewise.settings.layout import Layout
from lanewise_lanes.agents import loading
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.actions import check
from lanewise_lanes.batch.runner import AgentRunner
from lanewise_lanes.batch.steps import pick
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.wire.rules import seat_ticket
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.tree import map_leaves


def collect(pool: PoolCore, agent: Any, steps: int) -> TrajectoryBatch:
    if not (isinstance(steps, (int, np.integer)) and steps > 0):
        raise InputError(f"steps is {steps!r}; give a whole number from 1")
    if pool._collector is None or pool._collector.agent is not agent:
        pool._collector = _Collector(pool, agent)
    layout, pool.layout = pool.layout, Layout(infos=bool(pool._task.settings.info))
    try:
        return pool._collector.collect(steps)  # type: ignore[no-any-return]
    finally:
        pool._in_flight.clear()  # an interrupted step's reply is not in the caller's layout
        pool.layout = layout


async def _finished(pending: Awaitable[Any]) -> Any:
    return await pending


class _Collector:
    """Runs one agent on a pool. The agent's `memory` lasts until the pool gets another agent."""

    def __init__(self, pool: PoolCore, agent: Any) -> None:
        self.agent = agent
        self._pool: PoolCore = weakref.proxy(pool)  # so that a forgotten pool is closed at once
        if (resolved := resolve_agent(agent)).is_served:
            raise InputError("collect runs its agent here; give the agent, and not its address")
        resolved.check()
        loaded = loading.load(resolved.recipe({}))
        if loading.declared(loaded, "horizon"):
            raise InputError("collect takes one action at a time; give an agent with no horizon")
        self._runner = AgentRunner(loaded, pool._task.name, partial(pool._portal.call, _finished))
        self._runner.setup(pool.observation_space, pool.action_space)
        self._seen, self._actions = describe(pool.observation_space), describe(pool.action_space)
        self._table = Table(
            pool.size, columns.UNSTACKED if self._runner.per_observation else self._seen
        )
        self._rewards = np.zeros(pool.size)

    def collect(self, steps: int) -> TrajectoryBatch:
        pool, room, count = self._pool, steps * self._pool.size, 0
        states, next_states = (columns.allocate(self._seen, room) for _ in range(2))
        actions = columns.allocate(self._actions, room)
        rewards, terminated, truncated = np.zeros(room), np.zeros(room, bool), np.zeros(room, bool)
        write_action, write_last = columns.writer(actions), columns.writer(next_states)
        now = self._restart(None)
        for _ in range(steps):
            taken = self._act(now)
            after = pool._take(pool._step(taken, None), None)
            kept = np.flatnonzero(~after.faults.astype(bool)).tolist()  # a fault is no transition
            rows = list(range(count, count + len(kept)))
            count += len(kept)
            columns.put(states, rows, columns.take(now.observations, kept))
            columns.put(next_states, rows, columns.take(after.observations, kept))
            for column, name in [
                (rewards, "rewards"),
                (terminated, "terminated"),
                (truncated, "truncated"),
            ]:
                column[rows] = getattr(after, name)[kept]
            for row, slot in zip(rows, kept, strict=True):
                write_action(row, check(self._actions, taken[slot]))
                if slot in after.final_observations:
                    write_last(row, after.final_observations[slot])
            self._rewards = np.where(after.terminated | after.truncated, 0, after.rewards)
            now = self._restart(after)
        whole = states, next_states, actions, rewards, terminated, truncated
        return TrajectoryBatch(*map_leaves(whole, lambda column: column[:count]))

    def _restart(self, step: Step | None) -> Step:
        """Reset the slots that have no episode under way, and return a step of all slots."""
        pool = self._pool
        for record in step.records if step else ():
            for seat in range(pool.seats):
                self._runner.state.forget(seat_ticket(record.episode + 1, seat))
        idle = np.flatnonzero(pool._episodes.table.tickets == 0).tolist()
        if step is not None and not idle:
            return step
        return pool._take(pool._reset(idle, None, None, None), None)

    def _act(self, now: Step) -> list[Any]:
        pool, table = self._pool, self._table
        given, seats = pool._episodes.table, np.maximum(now.seats, 0)
        numbers = seat_ticket(given.tickets, seats), given.episodes, given.seeds, seats, given.steps
        table.fill(table.every_row, numbers, self._rewards)
        if self._runner.per_observation:
            for slot in table.every_row:
                table.write(slot, columns.row_of(now.observations, slot))
        else:
            columns.put(table.observations, range(pool.size), now.observations)
        table.masks = now.masks
        table.infos = {
            slot: pick(info, pool._task.settings.info) for slot, info in enumerate(now.infos or ())
        }
        reply = self._runner.act(table)
        taken: list[Any] = [None] * pool.size
        for part in reply:
            if "cause" in part:
                raise RunError(
                    f"the agent failed:\n{part['cause']['detail'] or part['cause']['message']}"
                )
            columns.put(taken, part["rows"], part["actions"])
        return taken
