"""Get a task ready to play: start its lanes, place its agents, and learn its entry.

Tasks that would build the same environments get one key, so that lanes can keep those.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import anyio

from lanewise.concurrency import in_background, task_group
from lanewise.driver.lane_actor import keep_lane_at_work
from lanewise.driver.task_run import TaskRun
from lanewise.experiment.loaded import package_versions
from lanewise.experiment.needs import AGENT_ROLES, OPPONENT_ROLES
from lanewise.inference.interface import TaskInfo
from lanewise.inference.placement import (
    AgentsInDriver,
    ReachedAgent,
    fitted_to_server,
    placed_agent,
    sameness,
)
from lanewise.lanes.cores import usable_cores
from lanewise.lanes.interface import LaneRequest
from lanewise.lanes.jobs import make_job
from lanewise.lanes.source import LaneSource
from lanewise.plan.task import Task, task_entry
from lanewise.store.schema import Entry, parse
from lanewise.store.timings import Timings
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.conditions import DISTURBANCES, alterations_in

if TYPE_CHECKING:
    from lanewise.inference.feed import Feed


@asynccontextmanager
async def with_lanes_and_agents(
    run: TaskRun,
    lanes: LaneSource,
    agents: AgentsInDriver,
    wait_for_room: Callable[[], Awaitable[None]],
    most_lanes: int,
    on_spare_lane: Callable[[], None],
    say: Callable[[str], None],
    is_trial: bool = False,
) -> AsyncIterator[Entry]:
    """Start the task's lanes and agents, and yield its `run.json` entry once a lane is ready.

    The lanes and agents are given back when the block ends. For `is_trial`, see `tasks_to_try`.
    """
    run.task = await fitted_to_server(run.task, lanes.joined is not None)
    task, contents = run.task, run.contents
    own = min(lanes.count_for(task.settings), most_lanes)
    request = run.request_lanes(own, most_lanes, lanes.joined is not None, on_spare_lane)
    for warning in task.warnings:
        request.warn(warning)
    place = partial(
        placed_agent, task, agents=agents, lanes=lanes.count_for(task.settings), say=say
    )
    try:
        async with (
            in_background(
                partial(lanes.supply, request, partial(keep_lane_at_work, run, wait_for_room))
            ),
            place(task.player, inputs=contents.paths_of(*AGENT_ROLES)) as agent,
            place(task.opponent, inputs=contents.paths_of(*OPPONENT_ROLES)) as other,
            task_group() as serving,
        ):
            run.timings.placement = "driver" if isinstance(agent, ReachedAgent) else "lane"
            if isinstance(agent, ReachedAgent):
                run.agent = agent.feed(run.timings, request.warn, own < usable_cores())
                serving.start_soon(_serve, run.agent, request, False)
            if isinstance(other, ReachedAgent):
                run.opponent = other.feed(Timings(""), request.warn)
                serving.start_soon(_serve, run.opponent, request, True)
            job = make_job(task, agent, other, contents)
            request.job = replace(job, env_key=run.env_key, is_trial=is_trial)
            request.changed.wake()
            await anyio.to_thread.run_sync(_prepare_for_run_file)  # while a lane loads
            entry = task_entry(task, contents, await request.wait_until_ready())
            if run.agent and not entry.agent_id:  # the user's comes before a server's
                entry.agent_id = run.agent.traits.identity
            if run.opponent:
                entry.opponent_id = run.opponent.traits.identity
            if request.versions or task.settings.lane_python:
                entry.versions = request.versions or await lanes.local.versions(task.settings)
            yield entry
            serving.cancel_scope.cancel()
    except InputError as error:
        if task.place is None:
            raise
        raise InputError(f"task {task.name!r}: {error}") from None
    finally:
        run.unload()


@cache
def _prepare_for_run_file() -> None:
    """Do what is slow about a process's first `run.json`."""
    package_versions()
    parse({"name": "", "episodes": 1}, Entry)


async def _serve(feed: Feed, request: LaneRequest, is_opponent: bool) -> None:
    while is_opponent not in request.spaces:
        await request.changed.wait()
    spaces, ready = request.spaces[is_opponent], await request.wait_until_ready()
    task_info = TaskInfo(
        request.task.name,
        ready["batch_size"],
        spaces["observation_space"],
        spaces["action_space"],
        request.task.settings.agent_seconds,
        request.task.settings.self_check,
    )
    await feed.run(task_info, any_row=ready.get("any_row", False) and not is_opponent)


def tasks_to_try(tasks: Sequence[Task]) -> set[str]:
    """Return the names of a few tasks whose environment is built before any task is played.

    Only a built one shows whether a disturbance or a sampled argument can apply. Building may be
    slow, so this is done for the first task with each environment and set of those, and only for
    the first few.
    """
    firsts: dict[Any, str] = {}
    for task in tasks:
        settings = vars(task.settings)
        names = [name for name in DISTURBANCES if settings[name] not in (None, (), {})]
        names += [name for name in settings["sample"] or () if name.startswith("env_arg.")]
        if names and len(firsts) < _MOST_TRIALS:
            firsts.setdefault((sameness(task.env), *names, *alterations_in(settings)), task.name)
    return set(firsts.values())


_MOST_TRIALS = 16
_BUILT_FROM = (
    "env_arg", "wrapper", "reset", "fresh_env", "video", "self_check", "max_steps", "wave",
)  # fmt: skip


def environment_keys(tasks: Sequence[Task]) -> list[str | None]:
    """Return a key for each task that shares its environments with another, and else None."""
    builds = [how_it_is_built(task) for task in tasks]
    keys = {build: uuid.uuid4().hex for build, count in Counter(builds).items() if count > 1}
    return list(map(keys.get, builds))


def how_it_is_built(task: Task) -> Any:
    # An option may stay in force after its episode, so each task has to set the same ones.
    option_names = frozenset(frozenset(options) for options in task.settings.options)
    values = [task.env, *(getattr(task.settings, name) for name in _BUILT_FROM)]
    return sameness([*values, alterations_in(vars(task.settings))]), option_names
