"""Describe what a remote lane can play, and make its job from the driver's `start` message."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from lanewise.experiment.objects import as_data
from lanewise.experiment.snapshot import Contents, Snapshot
from lanewise.inference.interface import AgentTraits
from lanewise.inference.placement import ReachedAgent
from lanewise.lanes.interpreters import lane_versions
from lanewise.lanes.jobs import Placed, make_job
from lanewise.lanes.remote.matching import description_of
from lanewise.lanes.remote.messages import Description, PlayerInDriver
from lanewise.net.messages import Message, require
from lanewise.plan.launch import Launch
from lanewise.plan.suite import make_tasks
from lanewise.plan.sweep import sweep_of
from lanewise.plan.task import Player, Task, make_task
from lanewise.settings import Settings
from lanewise.settings.kinds import Use, options_of
from lanewise_lanes.loading.job import Job, OpponentInDriver


class Offer(Protocol):
    """A task that a remote lane can play."""

    description: Description

    def job(self, start: Message) -> tuple[Job, Settings]:
        """Return the job, and the settings by which its lane is launched and watched."""


def terms_of(task: Task, job: Job) -> Message:
    """Return the fields of a `RelayedStart` that come from the driver's task and job."""
    settings = task.settings.values_for(Use.SENT)
    settled = {"batch_size": job.batch_size, "any_row": job.any_row, "trace": job.trace}
    opponent = job.opponent

    def in_driver(per_observation: bool, horizon: int | None, info: Sequence[str]) -> Message:
        return {"per_observation": per_observation, "horizon": horizon, "info": list(info)}

    agent = in_driver(job.per_observation, job.horizon, job.settings["info"])
    return {
        "task": task.name,
        "settings": as_data({**settings, **settled}, "remote lanes"),
        "agent": {**agent, "row_state": job.row_state} if job.agent is None else None,
        "opponent": in_driver(opponent.per_observation, None, job.opponent_info)
        if isinstance(opponent, OpponentInDriver)
        else None,
        "torch_grad": job.torch_grad,
    }


def own_offers(
    source: str | None,
    agents: Sequence[str],
    given: Mapping[str, Any],
    has_no_agent: bool,
    snapshot: Snapshot,
) -> list[OwnOffer]:
    """Return an offer for each task of an environment or suite, with each agent of a sweep."""
    players: list[Any] = [*sweep_of(agents, source).values()] or [*agents[:1]] or [None]
    # Nothing is copied for lanes until a driver has said where the agent runs.
    given = {"in_process": False, **given, "placement": "driver"}
    versions = cache(lambda python: lane_versions(Launch.of(Settings(lane_python=python))))
    return [
        OwnOffer(task, snapshot.take(task.needs), versions(task.settings.lane_python))
        for agent in ([_left_to_the_driver] if has_no_agent else players)
        for task in make_tasks(source, agent, given, fallback=_left_to_the_driver)
    ]


def _left_to_the_driver(observation: Any) -> None:
    """Stand in for the driver's agent. It is not named by a string, so it is never offered."""


class OwnOffer:
    """A task from the lane command's own flags or suite."""

    def __init__(self, task: Task, contents: Contents, versions: dict[str, str]) -> None:
        self._contents = contents
        self.threads = task.settings.threads
        self._task = task
        self.description = description_of(task, contents, versions)
        if task.opponent is None:
            self.description["opponent"] = None

    def job(self, start: Message) -> tuple[Job, Settings]:
        own = self._task.settings
        options = {name: each or None for name, each in own.values_for(Use.LANES_OWN).items()}
        options.update(
            {name: start["settings"].get(name) for name in options_of(Settings, Use.SENT)}
        )
        options.update(fresh_env=own.fresh_env, in_process=own.in_process, placement="lane")
        require(start["agent"] or self.description["agent"], "the lane has no agent of its own")
        agent = self._task.player.resolved if self.description["agent"] else "random"
        task = replace(
            make_task(self._task.env, agent, options),
            name=start["task"],
            torch_grad=start["torch_grad"],
        )
        players = _placed(task.player, start["agent"]), _placed(task.opponent, start["opponent"])
        job = make_job(task, *players, self._contents)
        if start["agent"] and "info" in start["agent"]:
            job.settings["info"] = tuple(start["agent"]["info"])
        if start["opponent"] and "info" in start["opponent"]:
            job = replace(job, opponent_info=tuple(start["opponent"]["info"]))
        return replace(job, trace=start["settings"].get("trace") is True), task.settings


def _placed(player: Player | None, in_driver: PlayerInDriver | None) -> Placed:
    if in_driver is None:
        return player.lane_copy if player else None
    traits = AgentTraits("", None, None, in_driver["horizon"], in_driver["per_observation"])
    return ReachedAgent([], replace(traits, row_state=in_driver.get("row_state", False)))
