"""Find what a task's score may hide, for the warnings of its summary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from lanewise.statistics.metrics import REWARD, Sample
from lanewise.statistics.totals import TaskTotals
from lanewise.store.schema import TrainingReward
from lanewise.store.summary import TaskSummary
from lanewise.text import number

_FAR = 0.4  # of the size of the mean training reward
_FEW = 5  # episodes, whose interval says too little
_OUTLYING = 3  # standard deviations from the mean
_MOST = 2 / 3  # of the variance
_TASKS_IN_FULL = _SEEDS_NAMED = 3


def doubts_of(
    totals_by_task: Mapping[str, TaskTotals], tasks: Mapping[str, TaskSummary]
) -> list[str]:
    doubts = [text for name, totals in totals_by_task.items() for text in totals.warnings(name)]
    for name, totals in totals_by_task.items():
        doubts += _below_training(name, tasks[name], totals.entry.training_reward)
    by_task = {name: _by_subject(name, totals) for name, totals in totals_by_task.items()}
    return doubts + _without_repeats(by_task)


def _by_subject(task: str, totals: TaskTotals) -> dict[str, str]:
    """Say which metrics lack values, and whether a few episodes dominate."""
    found = {
        f"the metric {key}": totals.metrics[key].doubt(task, totals.done)
        for key in totals.metric_keys
    }
    if not totals.has_only_outcomes:  # those have the success rate's interval, which holds
        found["a few episodes that dominate"] = _few_dominate(task, totals.sample(REWARD))
    return {subject: text for subject, text in found.items() if text}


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
            named = ", ".join(rest[:20])
            if len(rest) > 20:
                named += f" and {len(rest) - 20:,} more"
            lines.append(f"there is also a warning about {subject} for {named}")
    return lines


def _below_training(name: str, task: TaskSummary, training: TrainingReward | None) -> list[str]:
    """Warn if the score is far below the checkpoint's last training rewards, and not by chance.

    The bar is low, since a policy that explored in training plays differently when it does not.
    """
    reward = task.total_reward
    if not (training and task.done) or (score := reward.mean) is None:
        return []
    interval = [score, score] if reward.all_equal else reward.ci95
    far_below = training.mean - _FAR * abs(training.mean)
    is_sure = score < training.lowest and task.done < _FEW
    if interval and task.done >= _FEW:
        is_sure = interval[1] < min(far_below, training.lower_quartile)
    if not (is_sure and score < far_below):
        return []
    return [
        f"{name} scores {number(score)}, far below the {number(training.mean)} of the "
        f"checkpoint's last {training.episodes} training episodes; check that the environment, "
        "its wrappers, the statistics and the sampling of actions are as they were in training"
    ]


def _few_dominate(task: str, rewards: Sample) -> str | None:
    """Say so if the episodes that lie far from the mean make up most of the variance."""
    if len(rewards) < 2:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        squares = rewards.values - rewards.values.mean()
        whole = float(np.square(squares, out=squares).sum())
    far = np.flatnonzero(squares > _OUTLYING**2 * whole / (len(rewards) - 1))
    is_rounding = np.ptp(rewards.values) <= 1e-9 * abs(rewards.values[0])
    if is_rounding or not len(far) or (share := squares[far].sum() / whole) < _MOST:
        return None
    farthest = far[np.argsort(-squares[far], kind="stable")[:_SEEDS_NAMED]]
    named = ", ".join(
        f"episode {rewards.episodes[row]} scored {rewards.values[row]:,.6g}" for row in farthest
    )
    return (
        f"a few episodes dominate the spread of {task}: {share:.0%} of the reward's variance comes "
        f"from {len(far):,} of {len(rewards):,} ({named}), so the mean says little of a usual "
        "episode; see the median and the worst tenth"
    )
