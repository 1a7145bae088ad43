"""Compare two methods, each by several training seeds. A run's score on a task is one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.reports.wording import label_of
from lanewise.statistics.differences import probability_of_improvement
from lanewise.statistics.intervals import mean_across_tasks
from lanewise.statistics.methods import FEWEST_RUNS, difference_of_means, interquartile_means
from lanewise.statistics.metrics import REWARD
from lanewise.statistics.summary import normalised
from lanewise.store.reading import Side
from lanewise_lanes.errors import InputError


def by_run(
    names: Sequence[str],
    methods: Sequence[Sequence[Side]],
    tasks: dict[str, bool],
    metric: str | None,
    lower_is_better: bool,
    notes: list[str],
) -> dict[str, Any]:
    """Test the runs' means over tasks. `tasks` says whether each one's success can be compared."""
    everyone = [side for method in methods for side in method]
    metric = metric or ("success" if all(tasks.values()) else "total_reward")
    if metric == "success" and not all(tasks.values()):
        raise InputError("not every task reports success; use --metric total_reward")
    has_references = all("reference" in s.summary["tasks"][t] for s in everyone for t in tasks)
    is_normalised = metric == REWARD and has_references
    if metric == REWARD and not is_normalised and len(tasks) > 1:
        notes.append(
            "Tasks with large rewards weigh more; to weigh them alike, give each a --reference."
        )

    def score(side: Side, task: str, cautious: bool) -> float:
        totals, rivals = side.totals_by_task[task], [each.totals_by_task[task] for each in everyone]
        sample = totals.sample(metric)
        if cautious and totals.errors:
            sample = totals.cautious_sample(metric, rivals, lower_is_better)
        reference = side.summary["tasks"][task]["reference"] if is_normalised else None
        return float(normalised(sample.values.mean(), reference))

    def measure(cautious: int | None) -> tuple[list[Any], dict[str, Any], str]:
        """Return scores, their difference and a verdict. Method `cautious` has errors scored."""
        scores = [
            np.array([[score(side, task, index == cautious) for task in tasks] for side in method])
            for index, method in enumerate(methods)
        ]
        gap = difference_of_means(*(own.mean(axis=1) for own in scores))
        shown = "better" if (gap["mean"] < 0) == lower_is_better else "worse"
        return scores, gap, shown if gap.pop("is_shown") else "not shown"

    (a, b), (scores, gap, verdict) = names, measure(None)
    direction = "lower" if lower_is_better else "higher"
    is_score = metric in ("success", REWARD) and not lower_is_better
    of = "" if is_score else f" of {label_of(metric)} ({direction} is better)"
    sentence = f"{b} is {verdict} than {a}, by the mean{of} over runs and tasks."
    not_shown, leader = f"A difference between {a} and {b} is not shown", int(verdict == "better")
    errors_could_explain = False
    if min(map(len, methods)) < FEWEST_RUNS:
        sentence = (
            f"{not_shown}; more training seeds would tell, and each needs at least {FEWEST_RUNS}."
        )
    elif verdict == "not shown":
        sentence = f"{not_shown}; more training seeds would tell."
    elif measure(leader)[2] != verdict:
        verdict, errors_could_explain = "not shown", True
        sentence = (
            f"{not_shown}: {names[leader]} scores {direction}, "
            "but its errors could account for the gap."
        )
    means = [mean_across_tasks([(None, own.mean(axis=1))]) for own in scores]
    low, high = scores[::-1] if lower_is_better else scores
    chances = list(map(probability_of_improvement, low.T, high.T))
    figures = {
        "metric": metric,
        "lower_is_better": lower_is_better,
        "normalised": is_normalised,
        "tasks": list(tasks),
        "runs": list(map(len, methods)),
        "counted": [[side.name for side in method] for method in methods],
        "means": {"a": means[0], "b": means[1], "difference": gap},
        **interquartile_means(*scores),
        "errors_could_explain": errors_could_explain,
        "probability_of_improvement": float(np.mean(chances)),
    }
    return {"verdict": verdict, "methods": figures, "sentence": sentence}
