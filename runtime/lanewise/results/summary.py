"""The content of `summary.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.results.bootstrap import mean_across_tasks
from lanewise.results.statistics import mean_of_rates
from lanewise.results.totals import TaskTotals


def summarise(totals_by_task: dict[str, TaskTotals], how_it_ran: dict[str, Any]) -> dict[str, Any]:
    """Return the summary. `how_it_ran` adds what records do not hold, such as timings."""
    tasks = {name: totals.summary() for name, totals in totals_by_task.items()}
    doubts = [text for name, totals in totals_by_task.items() for text in totals.warnings(name)]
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
