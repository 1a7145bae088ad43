"""Simulate how often the intervals over training seeds hold the truth: ours, and the bootstrap's.

Usage: python -m benchmarks.trainings [TRIALS]
"""

import sys

import numpy as np

from benchmarks.statistics import POOLS
from lanewise.statistics.aggregates import improvement_of, mean_of, middle_mean, profile_of
from lanewise.statistics.methods import interquartile_mean_of

TASKS, LEAD, THRESHOLD = 5, 0.5, 0.5
FIGURES = ("Mean on one task", "Mean", "IQM", "Profile", "Probability of improvement")
# A pool of scores, and how many sets of its tasks are trained for apart.
STUDIES = {
    "Normal": TASKS,
    "Skewed": TASKS,
    "A run is good or bad on all tasks": 1,
    "3 trainings in 10 fail": 1,
}


def figures(a, b, apart, bootstrap):
    return [
        mean_of(a[:, :1], bootstrap),
        mean_of(a, bootstrap),
        interquartile_mean_of(a, bootstrap),
        *profile_of(a, [THRESHOLD], apart, bootstrap),
        improvement_of(a, b, apart, bootstrap),
    ]


def coverage(pool, runs, trials, bootstrap=False, lost=0):
    """The share of each figure's intervals that hold the truth. One task lacks `lost` runs."""
    rng, apart = np.random.default_rng(0), STUDIES[pool]

    def drawn(count):
        return POOLS[pool](rng, count, TASKS), POOLS[pool](rng, count, TASKS) + LEAD

    a, b = drawn(100_000)
    (profile,), chance = profile_of(a, [THRESHOLD]), improvement_of(a, b)
    truths = [a[:, 0].mean(), a.mean(), middle_mean(a), profile.mean, chance.mean]
    held = []
    for _ in range(trials):
        a, b = drawn(runs)
        a[:lost, 0] = np.nan
        found = zip(figures(a, b, apart, bootstrap), truths, strict=True)
        held.append([f.ci95[0] <= truth <= f.ci95[1] if f.ci95 else np.nan for f, truth in found])
    return np.nanmean(np.array(held, float), axis=0)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("| Scores | Seeds |", " | ".join(FIGURES), "|")
    cases = [(pool, runs, 0) for pool in STUDIES for runs in (3, 10)]
    for pool, runs, lost in [*cases, ("Normal", 5, 2)]:
        ours, theirs = (coverage(pool, runs, trials, each, lost) for each in (False, True))
        cells = [f"{one:.0%} ({other:.0%})" for one, other in zip(ours, theirs, strict=True)]
        seeds = f"{runs}, and {runs - lost} on one task" if lost else runs
        print(f"| {pool} | {seeds} |", " | ".join(cells), "|", flush=True)
