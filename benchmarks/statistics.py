"""Simulate how often intervals hold the truth and verdicts are false, and what stopping saves."""

import itertools
from functools import cache
from types import SimpleNamespace

import numpy as np

from lanewise.statistics import differences, methods
from lanewise.statistics.intervals import (
    mean_across_tasks,
    mean_of_rates,
    mean_with_interval,
    wilson_interval,
)
from lanewise.statistics.sequential import Baseline, StopRule, sequence_interval
from lanewise.store.schema import Entry


def _pairs(rng, count, a, b):
    draws = rng.random((2, count))
    draws[1] = np.where(rng.random(count) < 0.5, draws[0], draws[1])  # some seeds are hard for both
    return (draws[0] < a) * 1.0, (draws[1] < b) * 1.0


def _across_tasks(rng, count):
    return mean_across_tasks([(None, rng.normal(size=count)) for _ in range(3)]).ci95


def _rates(rng, rates, count):
    wins = [rng.binomial(count, rate) for rate in rates]
    return mean_of_rates([(None, 1.0 * (np.arange(count) < own)) for own in wins]).ci95


def _on_shared_seeds(rng, tasks, seeds, alike, rate=None):
    """Each task uses its seed's own draw with the chance `alike`. A `rate` makes it a success."""
    draws = np.where(
        rng.random((tasks, seeds)) < alike, rng.random(seeds), rng.random((tasks, seeds))
    )
    if rate is None:
        return mean_across_tasks([(np.arange(seeds), own) for own in draws]).ci95
    return mean_of_rates([(np.arange(seeds), 1.0 * (own < rate)) for own in draws]).ci95


def _iqm(rng, runs, tasks, pool="Normal"):
    scores = POOLS[pool](rng, runs, tasks)
    return methods.interquartile_means(scores, scores)[0].ci95


def _disasters(rng, count, noise=0):
    """One episode in a hundred loses 100, so the true mean is -1."""
    return _mean(noise * rng.normal(size=count) - 100 * (rng.random(count) < 0.01))


def _mean(values):
    return mean_with_interval(values).ci95


# Each draws the scores of some training runs on some tasks.
POOLS = {
    "Normal": lambda rng, runs, tasks: rng.normal(size=(runs, tasks)),
    "A run is good or bad on all tasks": lambda rng, runs, tasks: (
        rng.normal(size=(runs, 1)) + 0.3 * rng.normal(size=(runs, tasks))
    ),
    "Skewed": lambda rng, runs, tasks: rng.lognormal(size=(runs, tasks)),
    "Uniform": lambda rng, runs, tasks: rng.random((runs, tasks)),
    "3 trainings in 10 fail": lambda rng, runs, tasks: (
        (rng.random((runs, 1)) > 0.3) + 0.02 * rng.normal(size=(runs, tasks))
    ),
    "Each scores 0 or 1": lambda rng, runs, tasks: 1.0 * (rng.random((runs, tasks)) < 0.5),
}
RUNS = [(3, 3), (3, 4), (4, 4), (5, 5), (3, 10), (10, 10), (20, 20)]
TASKS = [1, 5, 26]

# The truth, and a function that gives one experiment's interval.
SOUND = {
    "Mean of 10 normal rewards": (0, lambda rng: _mean(rng.normal(size=10))),
    "Mean of 100 exponential rewards": (1, lambda rng: _mean(rng.exponential(size=100))),
    "Mean of 10 exponential rewards": (1, lambda rng: _mean(rng.exponential(size=10))),
    "Mean of 100 lognormal rewards": (np.exp(0.5), lambda rng: _mean(rng.lognormal(size=100))),
    "Mean of 100 rewards, 1% of them disasters": (-1, lambda rng: _disasters(rng, 100)),
    "Mean of 500 rewards, 1% of them disasters": (-1, lambda rng: _disasters(rng, 500)),
    "Mean of 500 noisy rewards, 1% of them disasters": (-1, lambda rng: _disasters(rng, 500, 1)),
    "Mean across 3 tasks of 30 episodes": (0, lambda rng: _across_tasks(rng, 30)),
    "Mean across 3 tasks of 5 episodes": (0, lambda rng: _across_tasks(rng, 5)),
    "Interquartile mean, 10 runs of 5 tasks": (0, lambda rng: _iqm(rng, 10, 5)),
    "Interquartile mean, 3 runs of 5 tasks": (0, lambda rng: _iqm(rng, 3, 5)),
    "Interquartile mean, 3 runs that are good or bad on all 5 tasks": (
        0,
        lambda rng: _iqm(rng, 3, 5, "A run is good or bad on all tasks"),
    ),
    "Success of 90%, 50 episodes": (0.9, lambda rng: wilson_interval(rng.binomial(50, 0.9), 50)),
    "Success across 2 tasks at 3%, 2 episodes each": (0.03, lambda rng: _rates(rng, [0.03] * 2, 2)),
    "Success across 10 tasks at 99%, 10 each": (0.99, lambda rng: _rates(rng, [0.99] * 10, 10)),
    "Success across tasks at 10%, 50% and 90%, 50 each": (
        0.5,
        lambda rng: _rates(rng, [0.1, 0.5, 0.9], 50),
    ),
    "Mean across 5 tasks that are alike on 10 shared seeds": (
        0.5,
        lambda rng: _on_shared_seeds(rng, 5, 10, 0.8),
    ),
    "Success of 70% across 5 tasks that are alike on 10 shared seeds": (
        0.7,
        lambda rng: _on_shared_seeds(rng, 5, 10, 0.8, 0.7),
    ),
    "Paired rewards, 20 seeds": (
        0,
        lambda rng: differences.paired(*rng.normal(size=(2, 20)), False).ci95,
    ),
    "Paired success, 70% and 90%, 50 seeds": (
        0.2,
        lambda rng: differences.paired(*_pairs(rng, 50, 0.7, 0.9), True).ci95,
    ),
    "Unpaired success, 70% and 90%, 50 each": (
        0.2,
        lambda rng: differences.unpaired(*(rng.random((2, 50)) < [[0.7], [0.9]]) * 1.0, True).ci95,
    ),
}
OTHERS = {
    "Mean of 100 noisy rewards, 1% of them disasters": (-1, lambda rng: _disasters(rng, 100, 1)),
    "Mean of 10 lognormal rewards": (np.exp(0.5), lambda rng: _mean(rng.lognormal(size=10))),
    "Success of 99%, 10 episodes": (0.99, lambda rng: wilson_interval(rng.binomial(10, 0.99), 10)),
}


def coverage(truth, experiment, trials):
    """The share of the intervals that hold the truth, and the share of trials that gave none."""
    rng = np.random.default_rng(0)
    given = [interval for _ in range(trials) if (interval := experiment(rng))]
    return np.mean([low <= truth <= high for low, high in given]), 1 - len(given) / trials


def verdicts(pool, runs, tasks, trials, lead=0):
    """How often `compare` names a winner, when B's scores are drawn as A's are, plus `lead`."""
    rng, shown = np.random.default_rng(0), 0
    for _ in range(trials):
        a, b = (POOLS[pool](rng, count, tasks).mean(axis=1) for count in runs)
        shown += methods.difference_of_means(a, b + lead)[1]
    return shown / trials


def stop_of(rule, successes):
    for episode, success in enumerate(successes):
        record = SimpleNamespace(
            episode=episode, seed=episode, seat=None, success=success, fault=None, game=None
        )
        if stop := rule.add(record):
            return stop
    return None


def stops(a, b, planned, trials):
    """Each trial's early stop, or None, for independent episodes with these success rates."""
    found = []
    for draws in np.random.default_rng(0).random((trials, 2, planned)):
        baseline = {(seed, None): each for seed, each in enumerate((draws[0] < a).tolist())}
        rule = StopRule(Entry("task", planned), Baseline(baseline))
        found.append(stop_of(rule, (draws[1] < b).tolist()))
    return found


def verdicts_after_stopping(rate, width, trials):
    """How often equal agents differ, by success and by reward, after `--until-width`."""
    interval, rng, shown = cache(sequence_interval), np.random.default_rng(0), np.zeros(2)
    for _ in range(trials):
        runs = 1.0 * (rng.random((2, 1000)) < rate)
        stop = min(
            next(n for n, wins in enumerate(own, 1) if np.ptp(interval(wins, n)) <= width)
            for own in runs.cumsum(axis=1).tolist()
        )
        shown += [differences.paired(*runs[:, :stop], kind).p <= 0.05 for kind in (True, False)]
    return shown / trials


def size_for_power(a, b, power):
    """The fewest independent pairs, in tens, with which `compare` shows the gap this often."""
    for size in itertools.count(10, 10):
        trials = (np.random.default_rng(0).random((2000, 2, size)) < [[a], [b]]) * 1.0
        if np.mean([differences.paired(*each, True).p <= 0.05 for each in trials]) >= power:
            return size


if __name__ == "__main__":
    print("| 95% interval | Covers | None is given |\n|---|---|---|")
    for name, (truth, experiment) in {**SOUND, **OTHERS}.items():
        print("| {} | {:.1%} | {:.1%} |".format(name, *coverage(truth, experiment, 2000)))
    print(f"\nFalse verdicts, the most on any of {TASKS} tasks")
    print("| Runs |", " | ".join(f"{a} and {b}" for a, b in RUNS), "|")
    for pool in POOLS:
        worst = [max(verdicts(pool, runs, tasks, 4000) for tasks in TASKS) for runs in RUNS]
        print(f"| {pool} |", " | ".join(f"{each:.1%}" for each in worst), "|", flush=True)
    found = [verdicts("Normal", runs, 1, 4000, lead=2) for runs in RUNS]
    print("| B leads by 2 standard deviations |", " | ".join(f"{e:.0%}" for e in found), "|")
    alarms = np.mean([bool(stop) for stop in stops(0.7, 0.7, 1000, 2000)])
    print(f"False alarms at 70% and 70%: {alarms:.1%}")
    for rate in (0.5, 0.9):
        shares = verdicts_after_stopping(rate, 0.3, 2000)
        print(
            "After --until-width at {:.0%}: {:.1%} by success, {:.1%} by reward".format(
                rate, *shares
            )
        )
    lengths = [stop.at if stop else 1000 for stop in stops(0.7, 0.9, 1000, 2000)]
    median, most = np.percentile(lengths, [50, 90])
    print(f"70% and 90%: the median stop is at {median:.0f} of 1,000; 9 in 10 by {most:.0f}")
    print(f"A McNemar test of fixed size needs {size_for_power(0.7, 0.9, 0.9)} to show 9 in 10")
