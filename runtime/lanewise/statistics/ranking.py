"""Rank the agents of a sweep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.reports.wording import Rows, interval_of, number, printable
from lanewise.statistics.summary import normalised
from lanewise.statistics.totals import TaskTotals


def ranking(runs: Mapping[str, Mapping[str, TaskTotals]]) -> list[str]:
    """Return the runs' names, best first: by success if the tasks report it, then by reward.

    Errors count as failures here, so that no agent leads on the episodes that it survived.
    """
    tasks = list(next(iter(runs.values())))
    by_success = all(any(run[task].reported for run in runs.values()) for task in tasks)

    def merit(name: str) -> tuple[bool, float, float]:
        totals_by_task = runs[name]
        if not all(len(totals.scores().episodes) for totals in totals_by_task.values()):
            return False, 0.0, 0.0
        references = [totals_by_task[task].entry.get("reference") for task in tasks]
        scores = [
            totals_by_task[task].cautious_scores(run[task] for run in runs.values())
            for task in tasks
        ]
        rewards = [
            normalised(own.rewards.mean(), reference if all(references) and tasks[1:] else None)
            for own, reference in zip(scores, references, strict=True)
        ]
        success = np.mean([own.successes.mean() for own in scores]) if by_success else 0.0
        return True, float(success), float(np.mean(rewards))

    return sorted(runs, key=merit, reverse=True)


def ranking_rows(summaries: Mapping[str, Any]) -> Rows:
    """Return the ranking as a table. `summaries` must already be in order, best first."""
    rows = [["Agent", "Rank", "Mean score", "95% interval", "Success", "Errors", "Gates"]]
    for rank, (name, summary) in enumerate(summaries.items(), 1):
        tasks = summary["tasks"].values()
        own = summary.get("overall") or next(iter(tasks))
        success, reward = own["success"], own["total_reward"] or {"mean": None, "ci95": None}
        gates = [gate["passed"] for task in tasks for gate in task.get("gates", ())]
        rows.append(
            [
                printable(name) + " (partial)" * summary["partial"],
                str(rank),
                number(reward["mean"]),
                "-" if reward["mean"] is None else interval_of(reward),
                f"{success.get('rate', success.get('mean')):.1%}" if success else "-",
                f"{sum(task['errors'] for task in tasks):,}",
                "-" if not gates else "passed" if all(gates) else "failed",
            ]
        )
    return rows


def picking_rows(summaries: Mapping[str, Any]) -> Rows:
    """Return the table for `--pick-best`, whose agents play unequal numbers of episodes."""
    counts = [sum(t["planned"] for t in each["tasks"].values()) for each in summaries.values()]
    episodes = ["Episodes", *(f"{count:,}" for count in counts)]
    rows = zip(ranking_rows(summaries), episodes, strict=True)
    return [[*row[:2], own, *row[2:-1]] for row, own in rows]  # gates are the confirmation's
