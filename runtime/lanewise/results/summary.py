"""The content of `summary.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.results.bootstrap import mean_across_tasks
from lanewise.results.statistics import mean_of_rates
from lanewise.results.totals import Tally


def summarise(tallies: dict[str, Tally], how_it_ran: dict[str, Any]) -> dict[str, Any]:
    """`how_it_ran` has what records cannot tell."""
    tasks = {name: tally.summary() for name, tally in tallies.items()}
    doubts = [text for name, tally in tallies.items() for text in tally.warnings(name)]
    return {
        "format": 1,
        "tasks": tasks,
        **({"overall": _overall(list(tallies.values()))} if len(tasks) > 1 else {}),
        "partial": any(t.done + t.errors < t.wanted for t in tallies.values()),
        "steps": sum(tally.steps for tally in tallies.values()),
        "seconds": how_it_ran.get("seconds", {"startup": None, "stepping": None}),
        "time": how_it_ran.get("time"),
        "advice": how_it_ran.get("advice"),
        "batches": how_it_ran.get("batches"),
        "warnings": list(dict.fromkeys([*how_it_ran.get("warnings", []), *doubts])),
    }


def normalised(score: Any, reference: list[float] | None) -> Any:
    return score if reference is None else (score - reference[0]) / (reference[1] - reference[0])


def _overall(tallies: list[Tally]) -> dict[str, Any]:
    """Each task weighs the same. With one unscored there is no mean, as it would be of others."""
    references = [tally.entry.get("reference") for tally in tallies]
    is_normalised = all(references)
    rewards, successes = [], []
    for tally, reference in zip(tallies, references, strict=True):
        scores = tally.scores()
        seeds = scores.episodes // tally.seats
        rewards.append((seeds, normalised(scores.rewards, reference if is_normalised else None)))
        if tally.reported:
            successes.append((float(scores.successes.mean()), len(np.unique(seeds))))
    return {
        "normalised": is_normalised,
        "total_reward": mean_across_tasks(rewards),
        "success": mean_of_rates(successes) if len(successes) == len(tallies) else None,
    }
