"""The content of `summary.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.results.bootstrap import mean_across_tasks
from lanewise.results.statistics import mean_of_rates
from lanewise.results.totals import TaskTotals
from lanewise.results.wording import number

_FAR = 0.4  # of the size of the mean training reward
_FEW = 5  # episodes, whose interval says too little


def summarise(totals_by_task: dict[str, TaskTotals], how_it_ran: dict[str, Any]) -> dict[str, Any]:
    """Return the summary. `how_it_ran` adds what records do not hold, such as timings."""
    tasks = {name: totals.summary() for name, totals in totals_by_task.items()}
    doubts = [text for name, totals in totals_by_task.items() for text in totals.warnings(name)]
    for name, totals in totals_by_task.items():
        doubts += _below_training(name, tasks[name], totals.entry.get("training_reward"))
    return {
        "format": 1,
        "tasks": tasks,
        **({"overall": _overall(list(totals_by_task.values()))} if len(tasks) > 1 else {}),
        "partial": any(t.done + t.errors < t.wanted for t in totals_by_task.values()),
        "steps": sum(totals.steps for totals in totals_by_task.values()),
        "seconds": how_it_ran.get("seconds", {"startup": None, "stepping": None}),
        "time": how_it_ran.get("time"),
        "advice": how_it_ran.get("advice"),
        "batches": how_it_ran.get("batches"),
        "warnings": list(dict.fromkeys([*how_it_ran.get("warnings", []), *doubts])),
    }


def _below_training(name: str, task: dict[str, Any], training: Any) -> list[str]:
    """Warn if the score is far below the checkpoint's last training rewards, and not by chance.

    The bar is low, since a policy that explored in training plays differently when it does not.
    """
    if not (training and task["done"]):
        return []
    score, interval = task["total_reward"]["mean"], task["total_reward"]["ci95"]
    far_below = training["mean"] - _FAR * abs(training["mean"])
    is_sure = score < training["lowest"] and task["done"] < _FEW
    if interval and task["done"] >= _FEW:
        is_sure = interval[1] < min(far_below, training["lower_quartile"])
    if not (is_sure and score < far_below):
        return []
    return [
        f"{name} scores {number(score)}, far below the {number(training['mean'])} of the "
        f"checkpoint's last {training['episodes']} training episodes; check that the environment, "
        "its wrappers, the statistics and the sampling of actions are as they were in training"
    ]


def normalised(score: Any, reference: list[float] | None) -> Any:
    return score if reference is None else (score - reference[0]) / (reference[1] - reference[0])


def _overall(tasks: list[TaskTotals]) -> dict[str, Any]:
    """Return means in which each task weighs the same. A mean is None if any task lacks it."""
    references = [totals.entry.get("reference") for totals in tasks]
    is_normalised = all(references)
    rewards, successes = [], []
    for totals, reference in zip(tasks, references, strict=True):
        scores = totals.scores()
        seeds = scores.episodes // totals.seats
        rewards.append((seeds, normalised(scores.rewards, reference if is_normalised else None)))
        if totals.reported:
            successes.append((float(scores.successes.mean()), len(np.unique(seeds))))
    return {
        "normalised": is_normalised,
        "total_reward": mean_across_tasks(rewards),
        "success": mean_of_rates(successes) if len(successes) == len(tasks) else None,
    }
