"""`lanewise.VectorEnv` beside Gymnasium's two, with 32 environments and random actions.

The limit is a `SyncVectorEnv` on each core, with its share and nobody to wait for.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from statistics import median

import click
import gymnasium

import lanewise
from lanewise.lanes.cores import usable_cores
from lanewise_lanes.system.threads import thread_variables

COUNT = 32
STEPS = {"Hopper-v5": 500, "CartPole-v1": 4000}


def steps_a_second(envs, steps, built=None):
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(steps)]
    envs.reset(seed=0)
    if built:
        built.wait()
    started = time.perf_counter()
    for each in actions:
        envs.step(each)
    return envs.num_envs * steps / (time.perf_counter() - started)


def alone(makers, steps, built):
    return steps_a_second(gymnasium.vector.SyncVectorEnv(makers), steps, built)


def limit(makers, steps):
    cores, context = usable_cores(), multiprocessing.get_context("spawn")
    with context.Manager() as shared, ProcessPoolExecutor(cores, context) as pool:
        play = partial(alone, steps=steps, built=shared.Barrier(cores))
        return cores * min(pool.map(play, [makers[core::cores] for core in range(cores)]))


@click.command(help=__doc__)
@click.option("--rounds", default=5, show_default=True)
def main(rounds):
    os.environ.update(thread_variables(1))
    print("| Environment | Vector | Steps a second | Lanewise's multiple (least to most) |")
    print("|---|---|---|---|")
    for name, steps in STEPS.items():
        makers = [partial(gymnasium.make, name)] * COUNT
        with (
            closing(gymnasium.vector.AsyncVectorEnv(makers)) as in_processes,
            closing(gymnasium.vector.SyncVectorEnv(makers)) as in_turn,
            closing(lanewise.VectorEnv(name, COUNT)) as ours,
        ):
            vectors = [ours, in_turn, in_processes]
            rates = [
                [*(steps_a_second(envs, steps) for envs in vectors), limit(makers, steps)]
                for _ in range(rounds)
            ]
        for place, label in enumerate([*(f"`{type(v).__name__}`" for v in vectors), "The limit"]):
            ratios = [each[0] / each[place] for each in rates]
            rate = median(each[place] for each in rates)
            multiple = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {name} | {label} | {rate:,.0f} | {multiple} |", flush=True)


if __name__ == "__main__":
    main()
