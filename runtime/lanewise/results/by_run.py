"""Compare two methods, each by several training seeds. A run's score on a task is one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.results import bootstrap
from lanewise.results.differences import probability_of_improvement
from lanewise.results.metrics import REWARD
from lanewise.results.reading import Side
from lanewise.results.summary import normalised
from lanewise.results.wording import label_of
from lanewise_lanes.errors import InputError

_FEWEST_RUNS = 3


def by_run(
    names: Sequence[str],
    methods: Sequence[Sequence[Side]],
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
) -> dict[str, Any]:
    """Test the interquartile means. `tasks` says whether each task's success can be compared."""
    everyone = [side for method in methods for side in method]
    metric = metric or ("success" if all(tasks.values()) else "total_reward")
    if metric == "success" and not all(tasks.values()):
        raise InputError("not every task reports success; use --metric total_reward")
    has_references = all("reference" in s.summary["tasks"][t] for s in everyone for t in tasks)
    is_normalised = metric == REWARD and has_references
    if metric == REWARD and not is_normalised and len(tasks) > 1:
        notes.append("Not every task has reference scores, so those with large rewards weigh more.")

    def score(side: Side, task: str, cautious: bool) -> float:
        totals, rivals = side.totals_by_task[task], [each.totals_by_task[task] for each in everyone]
        sample = totals.sample(metric)
        if cautious and totals.errors:
            sample = totals.cautious_sample(metric, rivals, lower_is_better)
        reference = side.summary["tasks"][task]["reference"] if is_normalised else None
        return float(normalised(sample.values.mean(), reference))

    def measure(cautious: int | None) -> tuple[list[Any], list[Any], str]:
        """Return scores, resampled means and a verdict. Method `cautious` has errors scored."""
        scores = [
            np.array([[score(side, task, index == cautious) for task in tasks] for side in method])
            for index, method in enumerate(methods)
        ]
        rng = np.random.default_rng(0)
        draws = [bootstrap.resampled_interquartile_means(own, rng) for own in scores]
        low, high = bootstrap.interval((draws[1] - draws[0]) * (-1 if lower_is_better else 1))
        return scores, draws, "better" if low > 0 else "worse" if high < 0 else "not shown"

    (a, b), (scores, draws, verdict) = names, measure(None)
    direction = "lower" if lower_is_better else "higher"
    is_score = metric in ("success", REWARD) and not lower_is_better
    of = "" if is_score else f" of {label_of(metric)} ({direction} is better)"
    sentence = f"{b} is {verdict} than {a}, by the interquartile mean{of} over runs and tasks."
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
            f"{not_shown}: {names[leader]} scores {direction}, "
            "but its errors could account for the gap."
        )
    means = [float(bootstrap.interquartile_mean(own)) for own in scores]
    low, high = scores[::-1] if lower_is_better else scores
    chances = list(map(probability_of_improvement, low.T, high.T))
    figures = {
        "metric": metric,
        "lower_is_better": lower_is_better,
        "normalised": is_normalised,
        "tasks": list(tasks),
        "runs": list(map(len, methods)),
        "a": {"iqm": means[0], "ci95": bootstrap.interval(draws[0])},
        "b": {"iqm": means[1], "ci95": bootstrap.interval(draws[1])},
        "difference": {"iqm": means[1] - means[0], "ci95": bootstrap.interval(draws[1] - draws[0])},
        "probability_of_improvement": float(np.mean(chances)),
    }
    return {"verdict": verdict, "methods": figures, "sentence": sentence}
