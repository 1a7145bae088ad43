"""The content of `summary.json`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.reports.wording import number
from lanewise.statistics.conditions import base_of, from_first
from lanewise.statistics.intervals import mean_across_tasks, mean_of_rates
from lanewise.statistics.metrics import REWARD, SUCCESS
from lanewise.statistics.totals import TaskTotals

_FAR = 0.4  # of the size of the mean training reward
_TASKS_IN_FULL = 3
_FEW = 5  # episodes, whose interval says too little


def summarise(totals_by_task: dict[str, TaskTotals], how_it_ran: dict[str, Any]) -> dict[str, Any]:
    """Return the summary. `how_it_ran` adds what records do not hold, such as timings."""
    tasks = {name: totals.summary() for name, totals in totals_by_task.items()}
    doubts = [text for name, totals in totals_by_task.items() for text in totals.warnings(name)]
    for name, totals in totals_by_task.items():
        doubts += _below_training(name, tasks[name], totals.entry.get("training_reward"))
    doubts += _without_repeats({name: own.doubts(name) for name, own in totals_by_task.items()})
    for name, differences in from_first(totals_by_task).items():
        tasks[name]["from_first"] = differences
    return {
        "format": 1,
        "tasks": tasks,
        **({"overall": _overall(totals_by_task)} if len(tasks) > 1 else {}),
        "partial": any(t.done + t.errors < t.wanted for t in totals_by_task.values()),
        "steps": sum(totals.steps for totals in totals_by_task.values()),
        "seconds": how_it_ran.get("seconds", {"startup": None, "stepping": None}),
        "time": how_it_ran.get("time"),
        "advice": how_it_ran.get("advice"),
        "placement": how_it_ran.get("placement"),
        "batches": how_it_ran.get("batches"),
        "warnings": list(dict.fromkeys([*how_it_ran.get("warnings", []), *doubts])),
    }


def _without_repeats(doubts_by_task: dict[str, dict[str, str]]) -> list[str]:
    """Return the doubts of the first few tasks on each subject, and only the names of the rest."""
    by_subject: dict[str, dict[str, str]] = defaultdict(dict)
    for task, doubts in doubts_by_task.items():
        for subject, text in doubts.items():
            by_subject[subject][task] = text
    lines = []
    for subject, texts in by_subject.items():
        lines += list(texts.values())[:_TASKS_IN_FULL]
        if rest := list(texts)[_TASKS_IN_FULL:]:
            named = ", ".join(rest[:20]) + f" and {len(rest) - 20:,} more" * (len(rest) > 20)
            lines.append(f"there is also a warning about {subject} for {named}")
    return lines


def _below_training(name: str, task: dict[str, Any], training: Any) -> list[str]:
    """Warn if the score is far below the checkpoint's last training rewards, and not by chance.

    The bar is low, since a policy that explored in training plays differently when it does not.
    """
    if not (training and task["done"]):
        return []
    reward = task["total_reward"]
    score = reward["mean"]
    interval = [score, score] if reward.get("all_equal") else reward["ci95"]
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


def across_tasks(
    totals_by_task: Mapping[str, TaskTotals], measure: str, may_normalise: bool = True
) -> dict[str, Any] | None:
    """Return a measure's `mean` over the tasks, and its `ci95`, or None if a task has no values.

    Each task weighs the same. Its conditions share that weight, and their episodes with one seed
    are one sample. Rewards are normalised if every task has reference scores.
    """
    is_normalised = may_normalise and measure == REWARD and has_references(totals_by_task)
    bases = defaultdict(list)
    for name, totals in totals_by_task.items():
        sample = totals.sample(measure)
        if not len(sample):
            return None
        values = normalised(sample.values, totals.entry["reference"] if is_normalised else None)
        bases[base_of(name, totals)].append((sample.episodes // totals.seats, values))
    tasks = list(map(_as_one_task, bases.values()))
    if measure == SUCCESS:
        rates = [float(np.mean([own.mean() for _, own in each])) for each in bases.values()]
        counts = [len(np.unique(seeds)) for seeds, _ in tasks]
        return mean_of_rates(list(zip(rates, counts, strict=True)))
    found = mean_across_tasks(tasks)
    return None if found["mean"] is None else found


def has_references(totals_by_task: Mapping[str, TaskTotals]) -> bool:
    return all(totals.entry.get("reference") for totals in totals_by_task.values())


def _as_one_task(conditions: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Join the seeds and values of conditions, so that each weighs the same in the mean."""
    if len(conditions) == 1:
        return conditions[0]
    seeds, parts = zip(*conditions, strict=True)
    mean, usual = np.mean([own.mean() for own in parts]), np.mean(list(map(len, parts)))
    values = [mean + (own - own.mean()) * usual / len(own) for own in parts]
    return np.concatenate(seeds), np.concatenate(values)


def _overall(totals_by_task: dict[str, TaskTotals]) -> dict[str, Any]:
    has_success = all(totals.has_success for totals in totals_by_task.values())
    return {
        "normalised": has_references(totals_by_task),
        REWARD: across_tasks(totals_by_task, REWARD),
        SUCCESS: across_tasks(totals_by_task, SUCCESS) if has_success else None,
    }
