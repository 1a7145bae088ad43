"""One evaluation from start to end: place the agent, start the lanes, plan, play, close."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import anyio

from lanewise.connections.interface import Introduction
from lanewise.connections.local import LocalAgent
from lanewise.driver.agent_actor import AgentActor
from lanewise.driver.dispatch import Dispatch
from lanewise.driver.fleet import Fleet
from lanewise.driver.jobs import make_job
from lanewise.driver.lane_actor import LaneActor
from lanewise.driver.ledger import Ledger
from lanewise.driver.placement import Reached, placed_agent
from lanewise.driver.scheduler import Scheduler
from lanewise.plan.experiment import task_entry
from lanewise.plan.task import Task
from lanewise.results.tally import BatchCount
from lanewise.task_groups import unwrapped
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.names import file_sha256


async def _always_room() -> None:
    pass


class Evaluation:
    def __init__(
        self,
        task: Task,
        ledger: Ledger,
        room: Callable[[], Awaitable[None]] = _always_room,
        only: Sequence[int] | None = None,
    ) -> None:
        """`room` holds lanes back while records pile up. `only` picks episodes of the plan."""
        self.task = task
        self.ledger = ledger
        self._room = room
        self._only = only

    async def run(self, fleet: Fleet, lanes: int, agents_in_use: dict[int, LocalAgent]) -> None:
        settings, ledger = self.task.settings, self.ledger
        lanes = min(lanes, len(self._only or ()) or settings.episode_count)
        dispatch = Dispatch(self.task, ledger, lanes)
        finished = False
        try:
            with unwrapped():
                async with anyio.create_task_group() as tasks:
                    # Lanes start while the agent loads.
                    for number in range(lanes):
                        tasks.start_soon(LaneActor(number, fleet, dispatch, self._room).run)
                    await self._play(dispatch, fleet, agents_in_use)
                    tasks.cancel_scope.cancel()
            finished = True
        except InputError as error:
            if ledger.tally.done > ledger.kept and ledger.first_reset:
                raise RunError(str(error)) from None  # too late to be bad input
            raise
        finally:
            await ledger.close(finished)

    async def _play(self, dispatch: Dispatch, fleet: Fleet, in_use: dict[int, LocalAgent]) -> None:
        task, ledger = self.task, self.ledger
        sha256 = {
            role: await anyio.to_thread.run_sync(file_sha256, path)
            for role, path in task.files.items()
        }
        for role in task.files.keys() & {"vecnormalize", "opponent vecnormalize"}:
            ledger.say(f"applying frozen VecNormalize statistics from {task.files[role]}")
        async with (
            placed_agent(task, task.player, in_use) as agent,
            placed_agent(task, task.opponent, in_use) as opponent,
            anyio.create_task_group() as tasks,
        ):
            if isinstance(agent, Reached):
                dispatch.agent = AgentActor(agent.connectors, agent.traits, ledger.batches)
                tasks.start_soon(self._serve, dispatch, dispatch.agent, False)
            if isinstance(opponent, Reached):
                dispatch.opponent = AgentActor(opponent.connectors, opponent.traits, BatchCount())
                tasks.start_soon(self._serve, dispatch, dispatch.opponent, True)
            job = make_job(task, agent, opponent, sha256)
            with fleet.posted(job, task.settings.in_process) as dispatch.job:
                dispatch.changed.wake()
                while (ready := dispatch.ready) is None:
                    await dispatch.changed.wait()
                task = replace(task, settings=replace(task.settings, seats=ready["seats"]))
                scheduler = Scheduler(task.name, task.settings, ready["batch_size"], self._only)
                actors = dispatch.agent, dispatch.opponent
                served_ids = [actor.traits.identity if actor else None for actor in actors]
                await ledger.open(task_entry(task, ready, served_ids, sha256), scheduler.keep)
                tasks.start_soon(ledger.sync_often)
                dispatch.begin(scheduler)
                await dispatch.finish()
            tasks.cancel_scope.cancel()

    async def _serve(self, dispatch: Dispatch, agent: AgentActor, is_opponent: bool) -> None:
        while is_opponent not in dispatch.spaces or dispatch.ready is None:
            await dispatch.changed.wait()
        spaces = dispatch.spaces[is_opponent]
        await agent.run(
            Introduction(
                self.task.name,
                dispatch.ready["batch_size"],
                spaces["observation_space"],
                spaces["action_space"],
                self.task.settings.agent_seconds,
            )
        )
