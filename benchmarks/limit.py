"""What the cores can do with no runtime: on each, a plain loop over 16 environments."""

import multiprocessing
import operator
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gymnasium.vector.utils import create_empty_array

from benchmarks.workloads import Accelerator
from lanewise.lanes.cores import usable_cores
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.integrations.mujoco.profiler import stop_profiler

ENVIRONMENTS = 16


def limit(workload, profiles=True):
    """Steps a second. An accelerator's wait is taken out, and MuJoCo's profiler may be."""
    policy = Accelerator(0) if isinstance(workload.policy, Accelerator) else workload.policy
    return on_each_core(partial(_loop, workload.make, policy, profiles), workload.episodes)


def on_each_core(loop, episodes):
    """The rate of `loop(seeds, built)` on all cores. It returns a count and the seconds taken."""
    cores, context = usable_cores(), multiprocessing.get_context("spawn")
    seeds = [derived_seed(0, episode) for episode in range(episodes)]
    with context.Manager() as shared, ProcessPoolExecutor(cores, context) as pool:
        built = shared.Barrier(cores)
        loops = [pool.submit(loop, seeds[core::cores], built) for core in range(cores)]
        counts, seconds = zip(*[each.result() for each in loops], strict=True)
    return sum(counts) / max(seconds)


def _loop(make, policy, profiles, seeds, built):
    envs = dict(enumerate(make() for _ in seeds[:ENVIRONMENTS]))
    if not profiles:
        stop_profiler(envs[0].unwrapped)
    batch = create_empty_array(envs[0].observation_space, ENVIRONMENTS)

    def write_parts(row, observation):
        for name, column in batch.items():
            column[row] = observation[name]

    write = write_parts if isinstance(batch, dict) else partial(operator.setitem, batch)
    built.wait()
    started, steps = time.perf_counter(), 0
    for row, env in envs.items():
        write(row, env.reset(seed=seeds.pop())[0])
    while envs:
        actions = policy.actions(batch)
        actions = actions.tolist() if actions.ndim == 1 else actions  # ints step faster
        steps += len(envs)
        for row, env in list(envs.items()):
            observation, _, terminated, truncated, _ = env.step(actions[row])
            if terminated or truncated:
                if not seeds:
                    del envs[row]
                    continue
                observation, _ = env.reset(seed=seeds.pop())
            write(row, observation)
    return steps, time.perf_counter() - started
