"""Compare two methods, each by several training seeds. A run's score on a task is one number."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.results import bootstrap
from lanewise.results.by_episode import Side
from lanewise.results.differences import probability_of_improvement
from lanewise.results.summary import normalised
from lanewise_lanes.errors import InputError

_FEWEST_RUNS = 3


def by_run(
    names: list[str],
    methods: list[list[Side]],
    tasks: dict[str, bool],
    metric: str | None,
    notes: list[str],
) -> dict[str, Any]:
    """Test the interquartile means. `tasks` says whether each task's success can be compared."""
    everyone = [side for method in methods for side in method]
    metric = metric or ("success" if all(tasks.values()) else "total_reward")
    if metric == "success" and not all(tasks.values()):
        raise InputError("not every task reports success; use --metric total_reward")
    has_references = all(
        "reference" in s.result.summary["tasks"][t] for s in everyone for t in tasks
    )
    is_normalised = metric != "success" and has_references
    if metric != "success" and not is_normalised and len(tasks) > 1:
        notes.append("Not every task has reference scores, so those with large rewards weigh more.")

    def score(side: Side, task: str, cautious: bool) -> float:
        totals, rivals = side.totals_by_task[task], (each.totals_by_task[task] for each in everyone)
        scores = totals.cautious_scores(rivals) if cautious else totals.scores()
        if metric == "success":
            return float(scores.successes.mean())
        reference = side.result.summary["tasks"][task]["reference"] if is_normalised else None
        return float(normalised(scores.rewards.mean(), reference))

    def measure(cautious: int | None) -> tuple[list[Any], list[Any], str]:
        """Return scores, resampled means and a verdict. Method `cautious` has errors scored."""
        scores = [
            np.array([[score(side, task, index == cautious) for task in tasks] for side in method])
            for index, method in enumerate(methods)
        ]
        rng = np.random.default_rng(0)
        draws = [bootstrap.resampled_interquartile_means(own, rng) for own in scores]
        low, high = bootstrap.interval(draws[1] - draws[0])
        return scores, draws, "better" if low > 0 else "worse" if high < 0 else "not shown"

    (a, b), (scores, draws, verdict) = names, measure(None)
    sentence = f"{b} is {verdict} than {a}, by the interquartile mean over runs and tasks."
    not_shown, leader = f"A difference between {a} and {b} is not shown", int(verdict == "better")
    if min(map(len, methods)) < _FEWEST_RUNS:
        verdict = "not shown"
        sentence = (
            f"{not_shown}; more training seeds would tell, and each needs at least {_FEWEST_RUNS}."
        )
    elif verdict == "not shown":
        sentence = f"{not_shown}; more training seeds would tell."
    elif measure(leader)[2] != verdict:
        verdict = "not shown"
        sentence = (
            f"{not_shown}: {names[leader]} scores higher, but its errors could account for the gap."
        )
    means = [float(bootstrap.interquartile_mean(own)) for own in scores]
    chances = list(map(probability_of_improvement, scores[0].T, scores[1].T))
    figures = {
        "metric": metric,
        "normalised": is_normalised,
        "tasks": list(tasks),
        "runs": list(map(len, methods)),
        "a": {"iqm": means[0], "ci95": bootstrap.interval(draws[0])},
        "b": {"iqm": means[1], "ci95": bootstrap.interval(draws[1])},
        "difference": {"iqm": means[1] - means[0], "ci95": bootstrap.interval(draws[1] - draws[0])},
        "probability_of_improvement": float(np.mean(chances)),
    }
    return {"verdict": verdict, "methods": figures, "sentence": sentence}
