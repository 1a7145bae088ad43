"""weiss-sim games a second, with the first legal action in both seats."""

import time
from functools import partial

import numpy as np

from benchmarks.limit import on_each_core
from benchmarks.ours import summary_of
from lanewise_lanes.batch.seeds import derived_seed


def plain_loop(games, count):
    """The games that Lanewise plays, each seed twice, with the engine's threads on all cores."""
    games, seconds = _play(count, [derived_seed(0, game // 2) for game in range(games)])
    return games / seconds


def loop_on_each_core(games, count):
    return on_each_core(partial(_play, count, num_threads=1), games)


def _play(count, seeds, built=None, **threads):
    import weiss_sim

    settings = {"seed": 0, "legal_repr": "mask_u8", "obs_dtype": "i32", "error_policy": "replace"}
    pool = weiss_sim.make(num_envs=count, **settings, **threads).pool
    out, playing = weiss_sim.BatchOutMinimal(count), np.zeros(count, bool)
    if built:
        built.wait()
    games, started = len(seeds), time.perf_counter()
    while seeds or playing.any():
        if seeds and not playing.all():
            free = np.flatnonzero(~playing)[: len(seeds)].tolist()
            pool.reset_indices_with_episode_seeds_into(free, [seeds.pop() for _ in free], out)
            playing[free] = True
        pool.step_into(out.masks.argmax(axis=1).astype(np.uint32), out)
        playing &= ~(out.terminated | out.truncated)
    return games, time.perf_counter() - started


def in_lanes(games):
    summary = summary_of("weiss:", "first-legal", games, opponent="first-legal")
    return games / summary["seconds"]["stepping"]
