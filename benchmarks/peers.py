"""Other ways to evaluate a policy, in steps of counted episodes a second."""

import time
from contextlib import closing

import gymnasium
import numpy as np


def gymnasium_vector(kind, count, workload):
    options = {"context": "forkserver"} if kind == "AsyncVectorEnv" else {}
    makers = [workload.make] * count
    with closing(getattr(gymnasium.vector, kind)(makers, copy=False, **options)) as envs:
        # Each environment has its quota, as the first to finish would favour short episodes.
        left = np.array([len(range(slot, workload.episodes, count)) for slot in range(count)])
        started, steps, resetting = time.perf_counter(), 0, np.zeros(count, bool)
        observations, _ = envs.reset(seed=0)
        while left.any():
            actions = workload.policy.actions(observations)
            observations, _, terminated, truncated, _ = envs.step(actions)
            steps += np.count_nonzero((left > 0) & ~resetting)
            resetting = terminated | truncated
            left -= resetting & (left > 0)
        return steps / (time.perf_counter() - started)


def stable_baselines3(kind, count, workload):
    from stable_baselines3.common import evaluation, vec_env

    class Model:
        def predict(self, observations, **_):
            return workload.policy.actions(observations), None

    with closing(getattr(vec_env, kind)([workload.make] * count)) as envs:
        envs.get_attr("render_mode")  # returns once all are built
        started = time.perf_counter()
        _, lengths = evaluation.evaluate_policy(
            Model(), envs, workload.episodes, return_episode_rewards=True, warn=False
        )
        return sum(lengths) / (time.perf_counter() - started)
