"""Simulators that play waves, against their own loops: speed, memory, and what a mean says.

`mjlab` and `averaging` need mjlab in this Python.
"""

import io
import os
import statistics
import time
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from tempfile import TemporaryDirectory

import click
import gymnasium
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import lanewise
from benchmarks.limit import on_each_core
from benchmarks.workloads import Balance, Network
from lanewise.concurrency import block_on
from lanewise.lanes.cores import usable_cores
from lanewise_lanes.system.threads import thread_variables

MJLAB_TASK = "Mjlab-Cartpole-Balance"


class Balancer(Network):
    """Holds the pole up for all 500 steps, at the cost of a usual network."""

    def actions(self, observations):
        super().actions(observations)
        return Balance().actions(observations)


def sized(policy, size):
    policy.batch_size = size
    return policy


def vector_loop(policy, seeds, built):
    """Steps the wave until each slot has ended once, and counts every slot's every step."""
    size, steps = policy.batch_size, 0
    env = gymnasium.make_vec("CartPole-v1", size)
    built.wait()
    started = time.perf_counter()
    for seed in seeds[::size]:
        (seen, _), totals, playing = env.reset(seed=seed), np.zeros(size), np.ones(size, bool)
        while playing.any():
            seen, rewards, terminated, truncated, _ = env.step(policy.actions(seen))
            totals += rewards * playing
            playing &= ~(terminated | truncated)
            steps += size
    return steps, time.perf_counter() - started


def mjlab_env(task, size, seed, seconds=None):
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg(task, play=True)
    config.scene.num_envs, config.seed = size, seed
    config.episode_length_s = seconds or load_env_cfg(task).episode_length_s
    with redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(config, device="cpu")
        return env, env.reset(seed=seed)[0]


def mjlab_loop(policy, length, seeds, built):
    """As its play script steps: one simulator, built before the clock starts, that auto-resets."""
    import torch

    torch.set_num_threads(1)
    env, seen = mjlab_env(MJLAB_TASK, policy.batch_size, seeds[0])
    with redirect_stdout(io.StringIO()):  # Warp names each kernel that it loads
        env.step(torch.zeros(env.action_space.shape))
    built.wait()
    started, steps = time.perf_counter(), len(seeds) // policy.batch_size * length
    for _ in range(steps):
        seen = env.step(torch.from_numpy(policy.actions(seen["actor"].numpy())))[0]
    return steps * policy.batch_size, time.perf_counter() - started


async def rate(runtime, env, policy, episodes, **settings):
    """Steps a second, with the builds between waves and the self-check on the clock."""
    own = {"episodes": episodes, "wave": policy.batch_size, "placement": "lane", **settings}
    summary = (await runtime.evaluate(env, policy, **own)).summary
    assert [task["done"] for task in summary["tasks"].values()] == [episodes]
    return summary["steps"] / summary["seconds"]["stepping"]


def contest(name, env, policy, loop, waves, rounds, **settings):
    episodes = waves * usable_cores() * policy.batch_size

    async def play():
        async with lanewise.Runtime() as runtime:
            first = usable_cores() * policy.batch_size
            await rate(runtime, env, policy, first, max_steps=1, self_check=False)  # to warm them
            pairs = []
            for _ in range(rounds):
                theirs = on_each_core(loop, episodes)
                pairs.append((theirs, await rate(runtime, env, policy, episodes, **settings)))
            return pairs

    pairs = block_on(play)
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = ", ".join(f"{b / a:.2f}" for a, b in pairs)
    print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ratios} |", flush=True)


def lane_memory(env, policy, waves, **settings):
    """The lane's resident bytes after this many waves."""

    async def play():
        async with lanewise.Runtime(1) as runtime:
            await rate(runtime, env, policy, waves * policy.batch_size, **settings)
            return max(child.memory_info().rss for child in psutil.Process().children())

    return block_on(play)


def show_memory(env, policy, waves, **settings):
    less, more = (lane_memory(env, policy, n, **settings) / 2**20 for n in (waves, 10 * waves))
    print(f"{env}: a lane has {less:.0f} MiB after {waves} waves, {more:.0f} after {10 * waves}.")


@click.group(help=__doc__)
def main():
    os.environ.update(thread_variables(1))
    threadpool_limits(1)


@main.command(help="Gymnasium's CartPoleVectorEnv.")
@click.option("--size", default=1024, show_default=True)
@click.option("--waves", default=20, show_default=True, help="For each core.")
@click.option("--rounds", default=3, show_default=True)
def vector(size, waves, rounds):
    print("| Agent | A loop on each core, steps a second | Lanewise | Ratios |\n|---|---|---|---|")
    for name, policy in {"A network": Balancer(4, 64, 64, 2), "Linear": Balance()}.items():
        loop = partial(vector_loop, sized(policy, size))
        contest(name, "vector:CartPole-v1", policy, loop, waves, rounds)


@main.command(help="mjlab's cart-pole.")
@click.option("--size", default=1024, show_default=True)
@click.option("--steps", default=1000, show_default=True, help="Of an episode.")
@click.option("--waves", default=1, show_default=True, help="For each core.")
@click.option("--rounds", default=3, show_default=True)
def mjlab(size, steps, waves, rounds):
    print("| Task | A loop on each core, steps a second | Lanewise | Ratios |\n|---|---|---|---|")
    policy = sized(Network(5, 64, 64, 1), size)
    loop = partial(mjlab_loop, policy, steps)
    contest(MJLAB_TASK, f"mjlab:{MJLAB_TASK}", policy, loop, waves, rounds, max_steps=steps)


@main.command(help="A lane's memory after ten times the waves.")
@click.option("--with-mjlab", is_flag=True)
def memory(with_mjlab):
    show_memory("vector:CartPole-v1", sized(Balance(), 1024), 4, max_steps=50)
    if with_mjlab:
        show_memory(f"mjlab:{MJLAB_TASK}", sized(Network(5, 64, 64, 1), 1024), 2, max_steps=2)


class Shaky:
    """Random actions for Go1, which throw some robots over sooner than others."""

    def __init__(self, scale):
        self.scale = scale

    def act(self, batch):
        return np.stack([rng.normal(0, self.scale, 12) for rng in batch.rngs])


def mean_cells(rewards, lengths):
    rows = np.array([rewards, lengths])
    errors = 1.96 * rows.std(1, ddof=1) / len(rewards) ** 0.5
    cells = (f"{m:.2f} ± {e:.2f}" for m, e in zip(rows.mean(1), errors, strict=True))
    return f"{len(rewards)} | {' | '.join(cells)}"


@main.command(help="The means that mjlab's training logs for a fixed agent, and the true ones.")
@click.option("--size", default=256, show_default=True)
@click.option("--seconds", default=2.0, show_default=True, help="An episode's time limit.")
@click.option("--scale", default=2.0, show_default=True, help="Of the random actions.")
@click.option("--iterations", default=5, show_default=True)
def averaging(size, seconds, scale, iterations):
    import torch
    from mjlab.tasks.registry import load_rl_cfg
    from rsl_rl.utils.logger import Logger

    task, rng = "Mjlab-Velocity-Flat-Unitree-Go1", np.random.default_rng(0)
    env, _ = mjlab_env(task, size, 1, seconds)
    # As `train` has its runner do, so that the slots do not all reach the time limit together.
    env.episode_length_buf = torch.randint_like(env.episode_length_buf, env.max_episode_length)
    config = asdict(load_rl_cfg(task)) | {"logger": "tensorboard"}
    config["algorithm"]["rnd_cfg"] = None
    print("| Mean over | Episodes | Reward | Length |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        logger = Logger(folder, config, {}, size, False, 1, 0, "cpu")
        with redirect_stdout(io.StringIO()):
            logger.init_logging_writer()
        for iteration in range(iterations):
            for _ in range(config["num_steps_per_env"]):
                actions = torch.from_numpy(rng.normal(0, scale, (size, 12))).float()
                with redirect_stdout(io.StringIO()):
                    _, rewards, terminated, truncated, extras = env.step(actions)
                logger.process_env_step(rewards, terminated | truncated, extras)
            cells = mean_cells(logger.rewbuffer, logger.lenbuffer)
            print(f"| rsl_rl's log, iteration {iteration} | {cells} |", flush=True)
        logger.writer.close()
    settings = {"wave": size, "episodes": size, "env_arg": {"episode_length_s": seconds}}
    settings |= {"in_process": True, "self_check": False}
    records = lanewise.run(f"mjlab:{task}", Shaky(scale), **settings).episodes
    cells = mean_cells([each.total_reward for each in records], [each.steps for each in records])
    print(f"| Each slot's first episode, in Lanewise | {cells} |")


if __name__ == "__main__":
    main()
