"""How often intervals hold the truth, and what early stopping risks and saves, in simulation."""

import itertools
from types import SimpleNamespace

import numpy as np

from lanewise.results import bootstrap, differences
from lanewise.results.sequential import Baseline, StopRule
from lanewise.results.statistics import mean_of_rates, mean_with_interval, wilson_interval


def _pairs(rng, count, a, b):
    draws = rng.random((2, count))
    draws[1] = np.where(rng.random(count) < 0.5, draws[0], draws[1])  # some seeds are hard for both
    return (draws[0] < a) * 1.0, (draws[1] < b) * 1.0


def _across_tasks(rng, count):
    tasks = [(np.arange(count), rng.normal(size=count)) for _ in range(3)]
    return bootstrap.mean_across_tasks(tasks)["ci95"]


def _rates(rng, rates, count):
    return mean_of_rates([(rng.binomial(count, rate) / count, count) for rate in rates])["ci95"]


def _iqm(rng, runs, tasks):
    return bootstrap.interval(
        bootstrap.resampled_interquartile_means(rng.normal(size=(runs, tasks)), rng)
    )


def _mean(values):
    return mean_with_interval(values)["ci95"]


# The truth, and a function that gives one experiment's interval.
SOUND = {
    "Mean of 10 normal rewards": (0, lambda rng: _mean(rng.normal(size=10))),
    "Mean of 100 exponential rewards": (1, lambda rng: _mean(rng.exponential(size=100))),
    "Success of 90%, 50 episodes": (0.9, lambda rng: wilson_interval(rng.binomial(50, 0.9), 50)),
    "Success across 2 tasks at 3%, 2 episodes each": (0.03, lambda rng: _rates(rng, [0.03] * 2, 2)),
    "Success across 10 tasks at 99%, 10 each": (0.99, lambda rng: _rates(rng, [0.99] * 10, 10)),
    "Success across tasks at 10%, 50% and 90%, 50 each": (
        0.5,
        lambda rng: _rates(rng, [0.1, 0.5, 0.9], 50),
    ),
    "Paired rewards, 20 seeds": (
        0,
        lambda rng: differences.paired(*rng.normal(size=(2, 20)), False)["ci95"],
    ),
    "Paired success, 70% and 90%, 50 seeds": (
        0.2,
        lambda rng: differences.paired(*_pairs(rng, 50, 0.7, 0.9), True)["ci95"],
    ),
    "Unpaired success, 70% and 90%, 50 each": (
        0.2,
        lambda rng: differences.unpaired(*(rng.random((2, 50)) < [[0.7], [0.9]]) * 1.0, True)[
            "ci95"
        ],
    ),
}
OTHERS = {
    "Mean across 3 tasks of 30 episodes": (0, lambda rng: _across_tasks(rng, 30)),
    "Mean across 3 tasks of 5 episodes": (0, lambda rng: _across_tasks(rng, 5)),
    "Mean of 10 exponential rewards": (1, lambda rng: _mean(rng.exponential(size=10))),
    "Mean of 100 rewards, 1% of them disasters": (
        -0.01,
        lambda rng: _mean(-1.0 * (rng.random(100) < 0.01)),
    ),
    "Success of 99%, 10 episodes": (0.99, lambda rng: wilson_interval(rng.binomial(10, 0.99), 10)),
    "Interquartile mean, 20 runs of 5 tasks": (0, lambda rng: _iqm(rng, 20, 5)),
    "Interquartile mean, 10 runs of 5 tasks": (0, lambda rng: _iqm(rng, 10, 5)),
    "Interquartile mean, 3 runs of 5 tasks": (0, lambda rng: _iqm(rng, 3, 5)),
}


def coverage(truth, experiment, trials):
    rng = np.random.default_rng(0)
    intervals = np.array([experiment(rng) for _ in range(trials)])
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


def stop_of(rule, successes):
    for episode, success in enumerate(successes):
        record = SimpleNamespace(
            episode=episode, seed=episode, seat=None, success=success, fault=None
        )
        if stop := rule.add(record):
            return stop
    return None


def stops(a, b, planned, trials):
    """Each trial's early stop, or None, for independent episodes with these success rates."""
    found = []
    for draws in np.random.default_rng(0).random((trials, 2, planned)):
        baseline = {(seed, None): each for seed, each in enumerate((draws[0] < a).tolist())}
        found.append(stop_of(StopRule(1, None, Baseline(baseline)), (draws[1] < b).tolist()))
    return found


def size_for_power(a, b, power):
    """The fewest independent pairs, in tens, with which `compare` shows the gap this often."""
    for size in itertools.count(10, 10):
        trials = (np.random.default_rng(0).random((2000, 2, size)) < [[a], [b]]) * 1.0
        if np.mean([differences.paired(*each, True)["p"] <= 0.05 for each in trials]) >= power:
            return size


if __name__ == "__main__":
    print("| 95% interval | Covers |\n|---|---|")
    for name, (truth, experiment) in {**SOUND, **OTHERS}.items():
        print(f"| {name} | {coverage(truth, experiment, 2000):.1%} |", flush=True)
    alarms = np.mean([bool(stop) for stop in stops(0.7, 0.7, 1000, 2000)])
    print(f"False alarms at 70% and 70%: {alarms:.1%}")
    lengths = [stop["at"] if stop else 1000 for stop in stops(0.7, 0.9, 1000, 2000)]
    median, most = np.percentile(lengths, [50, 90])
    print(f"70% and 90%: the median stop is at {median:.0f} of 1,000; 9 in 10 by {most:.0f}")
    print(f"A McNemar test of fixed size needs {size_for_power(0.7, 0.9, 0.9)} to show 9 in 10")
