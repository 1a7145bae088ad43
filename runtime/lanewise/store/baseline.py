"""Read the run that `--against` names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lanewise.experiment.identity import differences_besides_agent
from lanewise.plan.task import Task
from lanewise.statistics.metrics import SUCCESS
from lanewise.statistics.sequential import Baseline
from lanewise.store.reading import read_side
from lanewise_lanes.errors import InputError


def read_baseline(folder: str, task: Task, own_run: dict[str, Any], alpha: float) -> Baseline:
    """Read the task's successes from `folder`. `own_run` is the starting run's `run.json`."""
    other, successes = read_side(Path(folder), counts=False), {}
    if (totals := other.totals_by_task.get(task.name)) and totals.has_success:
        own = totals.sample(SUCCESS)
        seats = (own.episodes % own.seats).tolist() if own.seats > 1 else [None] * len(own)
        keys = zip(own.seeds.tolist(), seats, strict=True)
        successes = dict(zip(keys, (own.values > 0).tolist(), strict=True))
    elif totals and totals.is_cooperative:
        raise InputError(
            f"--against: the seats of {task.name} share their reward in {folder}, so it has no win "
            "rate to stop by; leave --against out, and use `lanewise compare` on the rewards"
        )
    if not any(seed == task.settings.seed_of(0) for seed, _ in successes):
        raise InputError(
            f"--against: {folder} has no success or failure for {task.name} with seed "
            f"{task.settings.seed_of(0)}; give a run of the same task and seeds"
        )
    assert other.run is not None
    names = [folder, "this run"]
    return Baseline(
        successes, differences_besides_agent([other.run, own_run], task.name, names), alpha
    )
