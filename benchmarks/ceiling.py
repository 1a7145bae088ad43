"""What one driver can take from lanes that answer at once, and how many cores of Hopper that is.

Two cores cannot saturate a driver, so its rates are counted for each second of its own CPU time.
All its threads are added up, since Python runs one at a time.
"""

import tempfile
import time
from statistics import median

import click
import numpy as np
from gymnasium import spaces

import lanewise
from benchmarks import ours
from benchmarks.limit import limit
from benchmarks.workloads import WORKLOADS
from lanewise.concurrency import block_on
from lanewise.lanes.cores import usable_cores

HOPPER = WORKLOADS["Hopper"]


class Instant(lanewise.ArraySlice):
    """Hopper's spaces, and steps that take no time."""

    observation_space = spaces.Box(-np.inf, np.inf, (11,), np.float64)
    action_space = spaces.Box(-1, 1, (3,))

    def __init__(self, slots):
        pass

    def reset(self, slots, seeds, options):
        return np.outer(seeds, np.ones(11)) / 2**31, {}

    def step(self, slots, actions):
        never = np.zeros(len(slots), bool)
        return np.zeros((len(slots), 11)), np.ones(len(slots)), never, never, {}


def driver_seconds(episodes, steps, placement):
    async def play():
        async with lanewise.Runtime() as runtime:
            settings = {"max_steps": steps, "placement": placement, "slots": 64}
            await runtime.evaluate(Instant, HOPPER.policy, episodes=2, **settings)
            with tempfile.TemporaryDirectory() as out:
                started = time.process_time()
                await runtime.evaluate(
                    Instant, HOPPER.policy, episodes=episodes, out=out, **settings
                )
                return time.process_time() - started

    return block_on(play)


@click.command(help=__doc__)
@click.option("--rounds", default=5, show_default=True)
@click.option("--scale", default=1.0, help="For a quick look: this share of the work.")
def main(rounds, scale):
    episodes, steps = round(20_000 * scale), round(4000 * scale)
    summary = ours.summary_of(HOPPER.make, HOPPER.policy, HOPPER.episodes)
    length, results = summary["steps"] / HOPPER.episodes, []
    for _ in range(rounds):
        step = driver_seconds(128, steps, "driver") / (128 * steps)
        episode = driver_seconds(episodes, 1, "lane") / episodes
        core = limit(HOPPER) / usable_cores()  # steps a second
        fed = 1 / (core * (step + episode / length)), 1 / (core * episode / length)
        results.append((1 / step, 1 / episode, *fed))
    names = "Steps a second, with Hopper's agent in the driver", "Episodes a second"
    names += tuple(f"Cores of Hopper, with the agent in the {it}" for it in ("driver", "lanes"))
    print("| One driver | Median (least to most) |\n|---|---|")
    for name, values in zip(names, zip(*results, strict=True), strict=True):
        print(f"| {name} | {median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f}) |")


if __name__ == "__main__":
    main()
