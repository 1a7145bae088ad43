"""The whole of `lanewise run` with default flags, beside a `SyncVectorEnv` script."""

import json
import math
import os

import click

from benchmarks.commands import timed
from benchmarks.speed import print_table
from benchmarks.workloads import WORKLOADS
from lanewise_lanes.system.threads import thread_variables

COUNTS = (16, 32, 64)


def script(name, episodes, count):
    seconds, _, score = timed("-m", "benchmarks.sync_script", name, episodes, count)
    return seconds, float(score)


def command(name, episodes):
    env, agent = WORKLOADS[name].make.args[0], f"benchmarks.workloads:{name.upper()}_AGENT"
    run = "run", "--env", env, "--agent", agent, "--episodes", episodes, "--json"
    seconds, _, summary = timed("-m", "lanewise", *run)
    task = json.loads(summary)["tasks"][env]
    assert task["done"] == episodes
    return seconds, task["total_reward"]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(["CartPole", "Hopper", "Cheetah"]))
@click.option("--rounds", default=5, show_default=True)
@click.option("--seconds", default=20.0, show_default=True, help="What the script should take.")
def main(names, rounds, seconds):
    os.environ.update(thread_variables(1))
    for name in names or ["CartPole", "Hopper", "Cheetah"]:
        start_up, trial = script(name, 0, 1)[0], WORKLOADS[name].episodes
        taken, count = min((script(name, trial, count)[0], count) for count in COUNTS)
        episodes = count * math.ceil(trial * seconds / (taken - start_up) / count)
        results = []
        for _ in range(rounds):
            (theirs, score), (ours, reward) = script(name, episodes, count), command(name, episodes)
            assert abs(score - reward["mean"]) <= reward["std"] + 1e-9  # they do the same work
            label = f"A `SyncVectorEnv` script ({count}), {episodes:,} episodes"
            results.append({label: episodes / theirs, "`lanewise run`": episodes / ours})
        print_table(name, "Episodes a second", results)


if __name__ == "__main__":
    main()
