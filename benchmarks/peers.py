"""Other ways to evaluate a policy, in steps of counted episodes a second."""

import time
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array


class _Enough(Exception):
    pass


class _Meter:
    """Stands in for the policy. A peer that runs out of time is credited with every row so far."""

    def __init__(self, workload, count):
        self._workload, self._count = workload, count
        self._rows = 0
        self._rate_so_far = None

    def actions(self, observations):
        seconds = time.perf_counter() - self._started
        if seconds > self._workload.patience and self._rows:
            self._rate_so_far = self._rate_so_far or self._rows / seconds
            raise _Enough
        self._rows += self._count
        return self._workload.policy.actions(observations)

    def rate(self, play):
        self._started = time.perf_counter()
        try:
            return play() / (time.perf_counter() - self._started)
        except Exception:  # rlmesh raises its own in place of ours
            if self._rate_so_far is None:
                raise
            return self._rate_so_far


def _vector_loop(reset, step, workload, count):
    meter = _Meter(workload, count)

    def play():
        # Each environment has its quota, as the first to finish would favour short episodes.
        left = np.array([len(range(slot, workload.episodes, count)) for slot in range(count)])
        steps, resetting = 0, np.zeros(count, bool)
        observations, _ = reset()
        while left.any():
            observations, _, terminated, truncated, _ = step(meter.actions(observations))
            steps += np.count_nonzero((left > 0) & ~resetting)
            resetting = terminated | truncated
            left -= resetting & (left > 0)
        return steps

    return meter.rate(play)


def gymnasium_vector(kind, workload, count):
    options = {"context": "forkserver"} if kind == "AsyncVectorEnv" else {}
    makers = [workload.make] * count
    with closing(getattr(gymnasium.vector, kind)(makers, copy=False, **options)) as envs:
        return _vector_loop(partial(envs.reset, seed=0), envs.step, workload, count)


def envpool(workload, count):
    import envpool

    pool = envpool.make_gymnasium(workload.native, num_envs=count, seed=0)
    return _vector_loop(pool.reset, pool.step, workload, count)


def stable_baselines3(kind, workload, count):
    from stable_baselines3.common import evaluation, vec_env

    meter = _Meter(workload, count)

    class Model:
        def predict(self, observations, **_):
            return meter.actions(observations), None

    with closing(getattr(vec_env, kind)([workload.make] * count)) as envs:
        envs.get_attr("render_mode")  # returns once all are built
        play = partial(evaluation.evaluate_policy, return_episode_rewards=True, warn=False)
        return meter.rate(lambda: sum(play(Model(), envs, workload.episodes)[1]))


def rlmesh(workload, count):
    from rlmesh.numpy import Model

    meter = _Meter(workload, count)

    class Batched(Model):
        workflow_edition = "2026.06"

        def predict(self, observation):
            batch = concatenate(envs.single_observation_space, [observation], room)
            return meter.actions(batch)[0]

        def predict_batch(self, observations):
            return meter.actions(observations)

    with closing(gymnasium.vector.SyncVectorEnv([workload.make] * count)) as envs:
        room = create_empty_array(envs.single_observation_space, 1)
        given = envs if count > 1 else envs.envs[0]
        return meter.rate(lambda: Batched().run(given, episodes=workload.episodes).total_steps)


PYTHON_PEERS = {
    "Gymnasium `SyncVectorEnv`": partial(gymnasium_vector, "SyncVectorEnv"),
    "Gymnasium `AsyncVectorEnv`": partial(gymnasium_vector, "AsyncVectorEnv"),
    "SB3 `DummyVecEnv`": partial(stable_baselines3, "DummyVecEnv"),
    "SB3 `SubprocVecEnv`": partial(stable_baselines3, "SubprocVecEnv"),
    "rlmesh": rlmesh,
}
SLOW_TO_START = {"Gymnasium `AsyncVectorEnv`", "SB3 `SubprocVecEnv`", "rlmesh"}
