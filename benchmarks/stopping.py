"""Simulate `--decide-on` on the real returns of the Zoo's checkpoints.

The returns are played once, in about two minutes, and kept in ../shared/returns. A trial draws
seeds from them with replacement, and each seed gives both agents' returns. B's are then shifted, so
that the true gap is known and the shape is still real.
"""

from pathlib import Path

import numpy as np

import lanewise
from lanewise.statistics.betting import DEVIATIONS, FEWEST_UNBOUNDED, is_ruled_out
from lanewise.statistics.distributions import t_quantile
from lanewise.statistics.intervals import ALPHA
from lanewise.statistics.sequential import next_look

SHARED = Path(__file__).parents[2] / "shared"
CAR = "sac/MountainCarContinuous-v0_1", "MountainCarContinuous-v0", 1000

# A checkpoint, its environment, its episodes, and any disturbance, as from a faulty export.
AGENTS = {
    "mountaincar-ppo": ("ppo/MountainCar-v0_1", "MountainCar-v0", 1000, {}),
    "mountaincar-dqn": ("dqn/MountainCar-v0_1", "MountainCar-v0", 1000, {}),
    "pendulum": ("a2c/Pendulum-v1_1", "Pendulum-v1", 1000, {}),
    "pendulum-noisy": ("a2c/Pendulum-v1_1", "Pendulum-v1", 1000, {"observation_noise": 0.1}),
    "car": (*CAR, {}),
    "car-noisy": (*CAR, {"action_noise": 0.2}),
    "walker": ("ppo/Walker2d-v3_1", "Walker2d-v4", 150, {}),
    "walker-noisy": ("ppo/Walker2d-v3_1", "Walker2d-v4", 150, {"action_noise": 0.05}),
    "cartpole-ppo": ("ppo/CartPole-v1_1", "CartPole-v1", 500, {"sticky_actions": 0.4}),
    "cartpole-ars": ("ars/CartPole-v1_1", "CartPole-v1", 500, {"sticky_actions": 0.4}),
}
# Two agents, and the width of the bounds that a user would state for their task.
PAIRS = [
    ("mountaincar-ppo", "mountaincar-dqn", 200),
    ("pendulum", "pendulum-noisy", 3255),
    ("car", "car-noisy", 200),
    ("walker", "walker-noisy", 5000),
    ("cartpole-ppo", "cartpole-ars", 500),  # the rule was tuned without this pair
]
MULTIPLES = 2 ** np.linspace(0, 2, 5)  # of the least gap, for which both plans are sized


def returns_of(name):
    path = SHARED / "returns" / f"{name}.txt"
    if not path.exists():
        folder, env, episodes, noise = AGENTS[name]
        (checkpoint,) = (SHARED / "zoo" / folder).glob("*.zip")
        result = lanewise.run(env, checkpoint, episodes=episodes, batch_size=64, **noise)
        path.parent.mkdir(exist_ok=True)
        np.savetxt(path, [record.total_reward for record in result.episodes])
    return np.loadtxt(path)


class Trials:
    """What `StopRule` knows at each look, for many trials at once. The true gap starts as 0."""

    def __init__(self, a, b, trials, most):
        looks = [1]
        while looks[-1] < most:
            looks.append(min(next_look(looks[-1]), most))
        self.looks = np.array(looks)
        seeds = np.random.default_rng(0).integers(len(a), size=(trials, most))
        self.a, self.b = (a - a.mean())[seeds], (b - b.mean())[seeds]
        gaps, self._sums = self.b - self.a, [self.looks]
        power = np.ones_like(gaps)
        for _ in range(4):
            power *= gaps
            self._sums.append(self._so_far(np.add, power))
        self._lowest, self._highest = (self._so_far(f, gaps) for f in (np.minimum, np.maximum))
        mean, square = (self._so_far(np.add, self.b**k) / self.looks for k in (1, 2))
        self._deviation = np.sqrt(np.maximum(square - mean**2, self.a.var(axis=1, keepdims=True)))
        self._mean = self._sums[1] / self.looks
        self._variance = (self._sums[2] - self.looks * self._mean**2).clip(0)
        self._variance /= (self.looks - 1).clip(1)

    def _so_far(self, function, values):
        parts = function.reduceat(values, [0, *self.looks[:-1]], axis=1)
        return function.accumulate(parts, axis=1)

    def stops(self, gap, sign, width=None):
        """After how many seeds a true `gap` is shown to have this sign, or inf if it never is."""
        if width:
            is_shown = is_ruled_out(self._sums, -gap, sign * width, ALPHA)
        else:
            seen = -sign * ((self._lowest if sign > 0 else self._highest) + gap)
            room = sign * np.maximum(seen, DEVIATIONS * self._deviation)
            is_shown = is_ruled_out(self._sums, -gap, room, ALPHA)
            is_shown &= self.looks >= FEWEST_UNBOUNDED
        return np.where(is_shown.any(axis=1), self.looks[is_shown.argmax(axis=1)], np.inf)

    def false_verdicts(self, width=None):
        return np.isfinite(np.minimum(self.stops(0, 1, width), self.stops(0, -1, width))).mean()

    def fixed_power(self, gap, sign):
        """How often a fixed plan of each length shows the sign, by the t test of `compare`."""
        t = np.array([t_quantile(min(max(count - 1, 1), 500)) for count in self.looks])
        margin = t * np.sqrt(self._variance / self.looks)
        return (sign * (self._mean + gap) > margin).mean(axis=0) * (self.looks > 1)

    def shares(self, least_gap, power, width=None):
        """The fixed plan's length, and the share of it played at each multiple of the least gap.

        The most that early stopping may play is set so that it has the same power at that gap.
        """
        sign = np.sign(least_gap)
        fixed = self.looks[np.flatnonzero(self.fixed_power(least_gap, sign) < power)[-1] + 1]
        stops = [self.stops(least_gap * each, sign, width) for each in MULTIPLES]
        most = np.quantile(stops[0], power, method="higher")
        return fixed, most, np.array([np.minimum(own, most).mean() for own in stops]) / fixed


def _skew(values):
    return ((values - values.mean()) ** 3).mean() / values.std() ** 3


def print_false_verdicts():
    print("| A, B | Skew of B - A | No bounds | Bounds | t test of 100 |")
    for one, other, width in PAIRS:
        for names in [(one, other), (other, one)]:
            a, b = map(returns_of, names)
            trials = Trials(a, b, 4000, 2000)
            fixed = (trials.fixed_power(0, 1) + trials.fixed_power(0, -1))[trials.looks >= 100][0]
            shares = trials.false_verdicts(), trials.false_verdicts(width), fixed
            print(f"| {', '.join(names)} | {_skew(b - a):.1f} |", *(f"{e:.1%} |" for e in shares))
    print("\n| Agent | Skew | Its own interval ever misses, with no bounds |")
    for name in AGENTS:
        own = returns_of(name)
        missed = Trials(0 * own, own, 4000, 2000).false_verdicts()
        print(f"| {name} | {_skew(own):.1f} | {missed:.1%} |", flush=True)


def print_episodes():
    print("\n| B, least gap, power, bounds | Fixed | Most | Mean | At each of", MULTIPLES.round(1))
    for one, other, width in PAIRS:
        a, b = returns_of(one), returns_of(other)
        trials, half = Trials(a, b, 1000, 15_000), (b - a).mean() / 2
        for gap, power, bounds in [
            (half, 0.9, None),
            (-half, 0.9, None),
            (half, 0.99, None),
            (half, 0.9, width),
        ]:
            fixed, most, shares = trials.shares(gap, power, bounds)
            start = f"| {other}, {gap:.3g}, {power}, {bounds} | {fixed} | {most:.0f} |"
            print(start, f"{shares.mean():.2f} |", shares.round(2), flush=True)


if __name__ == "__main__":
    print_false_verdicts()
    print_episodes()
