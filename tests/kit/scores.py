"""An environment whose reward and `info` are given as functions, to fix a run's figures."""

import numpy as np

from tests.kit import envs


def noise(seed):
    return float(np.random.default_rng(seed).normal())


def scoring(outcome):
    """Return an environment of one step. `outcome(seed, **env_arg)` gives its reward and info."""

    class Scoring(envs.Counted):
        def __init__(self, **arguments):
            super().__init__()
            self.arguments = arguments

        def reset(self, *, seed=None, options=None):
            self.seed = seed
            return 0, {}

        def step(self, action):
            reward, info = outcome(self.seed, **self.arguments)
            return 0, reward, True, False, info

    return Scoring


def _shifted(seed, shift=0.0, bad=(), wins=None, spoil=None):
    """Seeds differ far more than a shift does, so only a paired test shows it."""
    if seed in bad:
        raise ValueError("a bad seed")
    cost = 10 * noise(seed) + shift * (1 + noise(seed + 1000) / 2)
    info = {"cost": float(spoil) if spoil and seed == 3 else cost, "hit": cost > 5, "word": "a"}
    info |= {"sometimes": cost} if seed % 2 else {}
    return -cost, info | ({} if wins is None else {"success": seed < wins})


class Shifted(scoring(_shifted)):
    pass


def costs(shift, seeds=range(30)):
    return np.array([_shifted(seed, shift)[1]["cost"] for seed in seeds])


def skewed_interval(values):
    """The 95% interval of a mean as the manual defines it, solved with SciPy."""
    from scipy import stats  # not above, or each lane that loads this file would too

    count, mean = len(values), np.mean(values)
    variance, third = stats.kstat(values, 2), stats.kstat(values, 3)
    t, student = stats.t.ppf(0.975, count - 1), stats.ttest_1samp(values, 0).confidence_interval()
    low, high = sorted(np.roots([count / t**2, -third / variance, -variance]) + mean)
    return [min(low, student.low), max(high, student.high)]
