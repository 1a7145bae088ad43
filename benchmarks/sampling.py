"""How often `--sample` names the right settings, and how soon `--search` finds a rare failure.

Episodes are simulated, so that the truth is known. The draws, the statistics and the search are
the ones that a run uses.
"""

import argparse
import math

import numpy as np

from lanewise.plan.search import Search
from lanewise.settings import Settings
from lanewise.settings.ranges import Ranges
from lanewise.statistics.metrics import Sample
from lanewise.statistics.sensitivity import sensitivity

EIGHT = {
    "noise": "0:1",
    "mass": "0.25:4:log",
    "delay": "0:4:int",
    "light": "-1:1",
    "friction": "0.1:10:log",
    "blur": "0:3",
    "shift": "0:20:int",
    "wording": ["a", "b", "c"],
}
MATTER = {"noise", "mass"}
SHARE = 0.001  # of the space, in which a search's episodes fail


def successes(noise, mass, generator):
    """Noise does harm, and so does a mass that is far from 1 either way."""
    odds = 2.5 - 3 * noise - 3 * (2 * mass - 1) ** 2
    return 1.0 * (generator.random(len(noise)) < 1 / (1 + np.exp(-odds)))


def rewards(noise, mass, generator):
    """The same, with a long tail of bad episodes that grows with the noise."""
    spread = (1 + noise) * (1 - generator.exponential(size=len(noise)))
    return -2 * noise - 2 * (2 * mass - 1) ** 2 + spread


def named(world, episodes, runs):
    """Return in how many runs both settings were named, and in how many all six were cleared."""
    both = cleared = 0
    for run in range(runs):
        seeds = np.array(list(map(Settings(seed=run).seed_of, range(episodes))))
        noise, mass, *_ = Ranges(EIGHT).points(seeds).T
        values = world(noise, mass, np.random.default_rng(run))
        scores = Sample(np.arange(episodes), seeds, values, is_rate=world is successes)
        effects, _ = sensitivity(EIGHT, scores, "success" if scores.is_rate else "total_reward")
        both += all(effects[name].matters for name in MATTER)
        cleared += all(effects[name].matters is False for name in EIGHT.keys() - MATTER)
    return both, cleared


def pocket(generator):
    """A ball at a random place in three of the settings. The reward, with noise, falls near it."""
    radius = (SHARE * 3 / 4 / math.pi) ** (1 / 3)
    centre = generator.uniform(radius, 1 - radius, 3)

    def play(point):
        distance = np.linalg.norm(point[:3] - centre)
        return distance < radius, distance + generator.normal(0, 0.03)

    return play


def corner(generator):
    """Three of the settings are all harsh at once. Every other episode has the same reward."""
    return lambda point: (point[:3].sum() > 3 - (6 * SHARE) ** (1 / 3), 0.0)


def searched(world, settings, seed, most):
    """Return how many episodes a search plays up to its first failure, or None after `most`."""
    ranges, play = Ranges({f"x{n}": "0:1" for n in range(settings)}), _world(world, seed)
    search, played = Search(ranges, seed), 0
    for points in search.rounds():
        for condition in map(ranges.at, points):
            has_failed, reward = play(np.array(list(condition.values())))
            search.add(condition, bool(has_failed), (reward,))
            if has_failed or (played := played + 1) == most:
                return played + 1 if has_failed else None


def sampled(world, settings, seed):
    """Return how many episodes `--sample` plays up to its first failure."""
    ranges, play = Ranges({f"x{n}": "0:1" for n in range(settings)}), _world(world, seed)
    points = ranges.points(list(map(Settings(seed=seed).seed_of, range(20_000))))
    return next(number for number, point in enumerate(points, 1) if play(point)[0])


def _world(world, seed):
    return world(np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--most", type=int, default=1000, help="episodes of one search")
    given = parser.parse_args()
    for world in (successes, rewards) if given.runs else ():
        for episodes in (100, 500):
            both, cleared = named(world, episodes, given.runs)
            print(
                f"{world.__name__}, {episodes} episodes: of {given.runs} runs, {both} named both "
                f"settings, and {cleared} cleared all six others"
            )
    for world in (pocket, corner) if given.searches else ():
        for settings in (3, 8):
            seeds = range(given.searches)
            counts = [searched(world, settings, seed, given.most) for seed in seeds]
            found = [count or given.most for count in counts]
            by_sampling = np.mean([sampled(world, settings, seed) for seed in seeds])
            print(
                f"{world.__name__}, {settings} settings: a search took {np.mean(found):.0f} "
                f"episodes on average and {max(found)} at most, {counts.count(None)} gave up; "
                f"sampling took {by_sampling:.0f}, and is expected to take {1 / SHARE:.0f}"
            )


if __name__ == "__main__":
    main()
