"""One task of a run: place the agent, start the lanes, plan and play."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import anyio

from lanewise.driver.lane_actor import LaneActor
from lanewise.driver.page import Page
from lanewise.driver.recorder import Ledger
from lanewise.driver.scheduler import Scheduler
from lanewise.driver.task_run import Dispatch
from lanewise.driver.timekeeper import Timekeeper
from lanewise.inference.agent_actor import AgentActor
from lanewise.inference.interface import Introduction
from lanewise.inference.placement import DriversAgents, Reached, placed_agent
from lanewise.lanes.cores import default_lanes
from lanewise.lanes.jobs import make_job
from lanewise.lanes.source import Lanes, Place, Visitors
from lanewise.plan.identity import Entry, task_entry
from lanewise.plan.needs import AGENT_ROLES, OPPONENT_ROLES
from lanewise.results.advice import Circumstances, advice
from lanewise.results.timings import Timesheet
from lanewise.task_groups import task_group
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Cause


class Evaluation:
    def __init__(
        self,
        page: Page,
        ledger: Ledger,
        lanes: Lanes,
        agents: DriversAgents,
        room: Callable[[], Awaitable[None]],
        only: Sequence[int] | None,
    ) -> None:
        self.page = page
        self.has_freed_a_lane = anyio.Event()
        self._task = page.task
        self._ledger = ledger
        self._lanes = lanes
        self._agents = agents
        self._room = room
        self._only = only
        self._described: Dispatch | None = None

    async def describe(self) -> Entry:
        """The task's entry in `run.json`, part of which only a lane can tell."""
        async with self._loaded(1) as (self._described, entry):
            return entry

    async def play(self) -> None:
        task, page, ledger = self._task, self.page, self._ledger
        for role, path in task.needs.checkpoints.items():
            if role.endswith("vecnormalize"):
                ledger.say(f"applying frozen VecNormalize statistics from {path}")
        if (task.settings.success_reward or 0) < 0 and not task.settings.success_rule.at_last:
            ledger.warn(
                f"an episode of {task.name} starts above its negative --success-reward, so it can "
                "succeed at its first step; count success at the last step instead"
            )
        most = len(self._only or ()) or task.settings.episode_count
        async with self._loaded(most) as (dispatch, entry):
            if not ledger.is_open:
                await ledger.open([entry])
            settings = replace(task.settings, seats=entry["seats"])
            expected = min(self._lanes.count, most) if self._lanes.cluster else 0
            rows = 1 if entry["any_row"] else entry["batch_size"]  # all wait in one line
            shares_rows = bool(dispatch.agent and dispatch.agent.traits.row_state)
            scheduler = Scheduler(
                task.name, settings, rows, self._only, task.place, expected, shares_rows
            )
            for kept, episode in enumerate(page.kept, 1):
                scheduler.keep(episode)
                if not kept % 10_000:
                    await anyio.lowlevel.checkpoint()
            if not page.stop:
                dispatch.begin(scheduler)
                await dispatch.finish()
                page.advice = advice(page.timesheet, self._circumstances(dispatch))
        self.has_freed_a_lane.set()

    def _circumstances(self, dispatch: Dispatch) -> Circumstances:
        settings, lanes = self._task.settings, self._lanes
        assert dispatch.ready is not None
        is_local = not (lanes.cluster or lanes.visitors or settings.in_process)
        is_movable = not (isinstance(self._task.player.agent, tuple) or settings.lane_python)
        return Circumstances(
            seconds=time.monotonic() - (dispatch.first_reset or time.monotonic()),
            episodes=self.page.played,
            lanes=dispatch.timekeeper.lanes,
            spare_cores=max(default_lanes(settings.threads) - lanes.count, 0) if is_local else 0,
            slots=dispatch.ready["slots"],
            any_row=self.page.entry["any_row"],
            could_run_in_lanes=is_movable and dispatch.agent is not None,
        )

    @asynccontextmanager
    async def _loaded(self, most: int) -> AsyncIterator[tuple[Dispatch, Entry]]:
        own, visitors = min(self._lanes.count, most), self._lanes.visitors
        dispatch = Dispatch(self.page, self._ledger, own, visitors is not None)
        if visitors and self._described:  # so that visitors need not wait for one of our own
            dispatch.ready, dispatch.versions = self._described.ready, self._described.versions
        try:
            async with task_group() as tasks:
                # Lanes start while the agent loads.
                for number in range(own):
                    tasks.start_soon(self._use_own_lane, number, dispatch)
                if visitors:
                    tasks.start_soon(self._use_visitors, visitors, dispatch, own, most)
                async with self._posted(dispatch) as entry:
                    yield dispatch, entry
                tasks.cancel_scope.cancel()
        except InputError as error:
            if self._task.place is None:
                raise
            raise InputError(f"task {self._task.name!r}: {error}") from None

    async def _use_own_lane(self, number: int, dispatch: Dispatch) -> None:
        async with self._lanes.place(dispatch, not (number or dispatch.ready)) as place:
            if why := await LaneActor(number, place, dispatch, self._room).run():
                dispatch.retire(why)
        self._note_free_lane()

    async def _use_visitors(
        self, visitors: Visitors, dispatch: Dispatch, own: int, most: int
    ) -> None:
        numbers = count(own)

        async def use(place: Place[Any]) -> Cause | None:
            return await LaneActor(next(numbers), place, dispatch, self._room).run()

        # If we have lanes of our own, they say what the task is like.
        while dispatch.job is None or (own and dispatch.ready is None):
            await dispatch.changed.wait()
        await visitors.supply(dispatch, most, use, self._note_free_lane)

    def _note_free_lane(self) -> None:
        if self._ledger.is_open:
            self.has_freed_a_lane.set()

    @asynccontextmanager
    async def _posted(self, dispatch: Dispatch) -> AsyncIterator[Entry]:
        task, contents, warn = self._task, self.page.contents, self._ledger.warn
        async with (
            placed_agent(task, task.player, self._agents, contents.paths_of(*AGENT_ROLES)) as agent,
            placed_agent(
                task, task.opponent, self._agents, contents.paths_of(*OPPONENT_ROLES)
            ) as opponent,
            task_group() as tasks,
        ):
            if isinstance(agent, Reached):
                dispatch.agent = AgentActor(
                    agent.connectors, agent.traits, dispatch.timekeeper, warn
                )
                tasks.start_soon(self._serve, dispatch, dispatch.agent, False)
            if isinstance(opponent, Reached):
                unread = Timekeeper(task.name, Timesheet())
                dispatch.opponent = AgentActor(opponent.connectors, opponent.traits, unread, warn)
                tasks.start_soon(self._serve, dispatch, dispatch.opponent, True)
            fleet, job = self._lanes.fleet, make_job(task, agent, opponent, contents)
            with fleet.posted(job, task.settings.in_process) as dispatch.job_number:
                dispatch.job = job
                dispatch.changed.wake()
                while (ready := dispatch.ready) is None:
                    await dispatch.changed.wait()
                entry = task_entry(task, contents, ready)
                for field, actor in [
                    ("agent_id", dispatch.agent),
                    ("opponent_id", dispatch.opponent),
                ]:
                    if actor and not entry[field]:
                        entry[field], former = actor.traits.identity, actor.traits.former_identity
                        if former not in (None, entry[field]):
                            entry.setdefault("former_ids", {})[field] = former
                if dispatch.versions or task.settings.lane_python:
                    entry["versions"] = dispatch.versions or await fleet.versions(task.settings)
                yield entry
            tasks.cancel_scope.cancel()

    async def _serve(self, dispatch: Dispatch, agent: AgentActor, is_opponent: bool) -> None:
        while is_opponent not in dispatch.spaces or dispatch.ready is None:
            await dispatch.changed.wait()
        spaces = dispatch.spaces[is_opponent]
        await agent.run(
            Introduction(
                self._task.name,
                dispatch.ready["batch_size"],
                spaces["observation_space"],
                spaces["action_space"],
                self._task.settings.agent_seconds,
            ),
            any_row=dispatch.ready.get("any_row", False) and not is_opponent,
        )
