"""One evaluation from start to end: place the agent, start the lanes, plan, play, close."""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable, Sequence

import anyio

from lanewise.connections.interface import Introduction, Traits
from lanewise.connections.local import LocalAgent
from lanewise.driver.agent_actor import AgentActor
from lanewise.driver.dispatch import Dispatch
from lanewise.driver.fleet import Fleet
from lanewise.driver.lane_actor import LaneActor
from lanewise.driver.ledger import Ledger
from lanewise.driver.placement import Reached, placed_agent
from lanewise.driver.scheduler import Scheduler
from lanewise.plan.experiment import task_entry
from lanewise.plan.task import Task
from lanewise.task_groups import unwrapped
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.job import DEFAULT_BATCH_SIZE, Job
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
        if "vecnormalize" in task.files:
            ledger.say(f"applying frozen VecNormalize statistics from {task.files['vecnormalize']}")
        async with placed_agent(task, in_use) as agent, anyio.create_task_group() as tasks:
            traits = None
            if isinstance(agent, Reached):
                traits = agent.traits
                dispatch.agent = AgentActor(agent.connectors, traits, ledger.batches)
                tasks.start_soon(self._serve_agent, dispatch, dispatch.agent)
            job = self._job(agent if isinstance(agent, bytes) else None, traits, sha256)
            with fleet.posted(job, task.settings.in_process) as dispatch.job:
                dispatch.changed.wake()
                while dispatch.ready is None:
                    await dispatch.changed.wait()
                batch_size = dispatch.ready["batch_size"]
                scheduler = Scheduler(task.name, task.settings, batch_size, self._only)
                entry = task_entry(task, batch_size, traits.identity if traits else None, sha256)
                await ledger.open(entry, scheduler.keep)
                tasks.start_soon(ledger.sync_often)
                dispatch.begin(scheduler)
                await dispatch.finish()
            tasks.cancel_scope.cancel()

    async def _serve_agent(self, dispatch: Dispatch, agent: AgentActor) -> None:
        while dispatch.spaces is None or dispatch.ready is None:
            await dispatch.changed.wait()
        await agent.run(
            Introduction(
                self.task.name,
                dispatch.ready["batch_size"],
                dispatch.spaces["observation_space"],
                dispatch.spaces["action_space"],
                self.task.settings.agent_seconds,
            )
        )

    def _job(self, lane_agent: bytes | None, traits: Traits | None, sha256: dict[str, str]) -> Job:
        task, settings = self.task, self.task.settings
        batch_size = settings.batch_size
        if traits is not None:
            batch_size = batch_size or traits.batch_size or DEFAULT_BATCH_SIZE
        lanes_load = {
            role: path
            for role, path in task.files.items()
            if lane_agent or role.startswith(("env", "wrapper", "adapter"))
        }
        return Job(
            task=task.name,
            env=task.env_recipe,
            agent=lane_agent,
            per_observation=bool(traits and traits.per_observation),
            horizon=traits.horizon if traits else None,
            execute=settings.execute,
            batch_size=batch_size,
            slots=settings.slots,
            max_steps=settings.max_steps,
            info=settings.info,
            metrics=settings.metrics,
            files={path: sha256[role] for role, path in lanes_load.items()},
            import_path=list(sys.path),
            folder=os.getcwd(),
            torch_grad=task.torch_grad,
        )
