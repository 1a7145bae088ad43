"""Turn a task into the job that its lanes load."""

from __future__ import annotations

import os

from lanewise.experiment.names import task_subfolder
from lanewise.experiment.needs import AGENT_ROLES, ENV_ROLES, OPPONENT_ROLES
from lanewise.experiment.snapshot import Contents
from lanewise.inference.placement import ReachedAgent
from lanewise.plan.task import Task
from lanewise.settings.kinds import Use
from lanewise_lanes.loading.job import DEFAULT_BATCH_SIZE, Job, OpponentInDriver
from lanewise_lanes.loading.sources import base_path
from lanewise_lanes.wire.rules import check_opponent, refuse_moving_rows, refuse_shared_rows

Placed = bytes | ReachedAgent | None


def make_job(task: Task, agent: Placed, opponent: Placed, contents: Contents) -> Job:
    """Return the task's job. A player given as bytes runs in the lanes."""
    settings = task.settings
    batch_size = settings.batch_size
    traits = agent.traits if isinstance(agent, ReachedAgent) else None
    row_state = bool(traits and traits.row_state)
    if not isinstance(agent, bytes):
        declared = traits.batch_size if traits else None
        batch_size = batch_size or declared or settings.wave or DEFAULT_BATCH_SIZE
        refuse_shared_rows(row_state, settings.wave, batch_size)
    roles = ENV_ROLES
    if isinstance(agent, bytes):
        roles += AGENT_ROLES
    if isinstance(opponent, bytes):
        roles += OPPONENT_ROLES
    if isinstance(opponent, ReachedAgent):
        check_opponent(opponent.traits.horizon, opponent.traits.row_state)
    any_row = traits.any_row if traits and settings.any_row is None else settings.any_row
    refuse_moving_rows(row_state, any_row)
    sent = settings.values_for(Use.SENT)
    del sent["options"]  # they may hold the user's objects, so they go in the recipe
    sent["env_attr"] = settings.env_attr  # which a remote lane takes from its own flags
    sent["sample"] = dict.fromkeys(sorted(task.sampling.in_grants)) if task.sampling else None
    sent["info"] = (*settings.info, *task.player.info)
    return Job(
        task=task.name,
        settings=sent,
        env=task.env_recipe,
        agent=agent if isinstance(agent, bytes) else None,
        per_observation=bool(traits and traits.per_observation),
        horizon=traits.horizon if traits else None,
        batch_size=batch_size,
        slots=settings.slots,
        sources=contents.sources,
        inputs=contents.paths_of(*roles),
        import_path=None if settings.lane_python else base_path(),
        folder=os.getcwd(),
        torch_grad=task.torch_grad,
        opponent=OpponentInDriver(opponent.traits.per_observation)
        if isinstance(opponent, ReachedAgent)
        else opponent,
        opponent_info=(*settings.info, *(task.opponent.info if task.opponent else ())),
        subfolder=task_subfolder(task.name, task.place),
        success=settings.success_rule,
        any_row=any_row,
        row_state=row_state,
        trace=bool(settings.trace),
        journal=contents.journal,
        values=task.needs.values.pickles,
    )
