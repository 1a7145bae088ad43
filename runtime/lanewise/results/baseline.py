"""Read the run that `--against` names."""

from __future__ import annotations

from typing import Any

from lanewise.plan.identity import differences_besides_agent
from lanewise.plan.task import Task
from lanewise.results.reading import load, totals_of
from lanewise.results.sequential import Baseline
from lanewise_lanes.errors import InputError


def read_baseline(folder: str, task: Task, own_run: dict[str, Any], alpha: float) -> Baseline:
    """Read the task's successes from `folder`. `own_run` is the starting run's `run.json`."""
    other, successes = load(folder), {}
    if (totals := totals_of(other).get(task.name)) and totals.reported:
        keys = {r.episode: (r.seed, r.seat) for r in other.episodes if r.task == task.name}
        scores = totals.scores()
        successes = {
            keys[episode]: bool(success)
            for episode, success in zip(scores.episodes.tolist(), scores.successes, strict=True)
        }
    if not any(seed == task.settings.seed_of(0) for seed, _ in successes):
        raise InputError(
            f"--against: {folder} has no success or failure for {task.name} with seed "
            f"{task.settings.seed_of(0)}; give a run of the same task and seeds"
        )
    assert other._run is not None
    names = [folder, "this run"]
    return Baseline(
        successes, differences_besides_agent([other._run, own_run], task.name, names), alpha
    )
