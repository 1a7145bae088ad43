"""Tell lanes what a task is."""

from __future__ import annotations

import os
import sys

from lanewise.driver.placement import Reached
from lanewise.plan.identity import task_subfolder
from lanewise.plan.task import Task
from lanewise_lanes.agents.opponents import refuse_horizon
from lanewise_lanes.job import DEFAULT_BATCH_SIZE, DriversOpponent, Job

Placed = bytes | Reached | None


def make_job(task: Task, agent: Placed, opponent: Placed, sha256: dict[str, str]) -> Job:
    """`sha256` is by role."""
    settings = task.settings
    batch_size, traits = settings.batch_size, agent.traits if isinstance(agent, Reached) else None
    if not isinstance(agent, bytes):
        batch_size = batch_size or (traits.batch_size if traits else None) or DEFAULT_BATCH_SIZE
    players = [(task.player, agent), (task.opponent, opponent)]
    in_driver = {
        role for p, placed in players if p and not isinstance(placed, bytes) for role in p.files
    }
    if isinstance(opponent, Reached):
        refuse_horizon(opponent.traits.horizon)
    return Job(
        task=task.name,
        env=task.env_recipe,
        agent=agent if isinstance(agent, bytes) else None,
        per_observation=bool(traits and traits.per_observation),
        horizon=traits.horizon if traits else None,
        execute=settings.execute,
        batch_size=batch_size,
        slots=settings.slots,
        max_steps=settings.max_steps,
        info=settings.info,
        metrics=settings.metrics,
        files={path: sha256[role] for role, path in task.files.items() if role not in in_driver},
        import_path=None if settings.lane_python else list(sys.path),
        folder=os.getcwd(),
        torch_grad=task.torch_grad,
        opponent=DriversOpponent(opponent.traits.per_observation)
        if isinstance(opponent, Reached)
        else opponent,
        record_trajectories=settings.record_trajectories,
        subfolder=task_subfolder(task.name, task.place),
        success=settings.success_rule,
        any_row=traits.any_row if traits and settings.any_row is None else settings.any_row,
        trace=bool(settings.trace),
    )
