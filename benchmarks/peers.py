"""Other ways to evaluate a policy, in steps of counted episodes a second."""

import os
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from lanewise.lanes.cores import usable_cores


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


def _quotas(workload, count):
    """Each environment's episodes. Counting the first to finish would favour short ones."""
    return np.array([len(range(slot, workload.episodes, count)) for slot in range(count)])


def _vector_loop(reset, step, workload, count, resets_take_a_step=True):
    meter = _Meter(workload, count)

    def play():
        left = _quotas(workload, count)
        steps, resetting = 0, np.zeros(count, bool)
        observations, _ = reset()
        while left.any():
            observations, _, terminated, truncated, _ = step(meter.actions(observations))
            steps += np.count_nonzero((left > 0) & ~resetting)
            ended = terminated | truncated
            left -= ended & (left > 0)
            if resets_take_a_step:
                resetting = ended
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


def pufferlib(backend, workload, count):
    """As its makers advise: a worker for each core, with half stepping while the agent acts."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as leaving:
        leaving.callback(os.chdir, os.getcwd())
        os.chdir(folder)  # since importing it makes a link in the working folder
        from pufferlib import emulation, vector

    def make(buf=None, seed=0):
        return emulation.GymnasiumPufferEnv(workload.make(), buf=buf)

    options = {}
    if backend == "Multiprocessing":
        workers = 1 << (min(usable_cores(), count).bit_length() - 1)
        count -= count % workers
        batch = count // min(workers, 2)
        options = {"num_workers": workers, "batch_size": batch, "overwork": True}
    envs = vector.make(make, backend=backend, num_envs=count, **options)
    meter, first = _Meter(workload, envs.num_envs), envs.driver_env

    def play():
        left, steps = _quotas(workload, count), 0
        resetting = np.ones(count, bool)
        while left.any():
            seen, _, terminated, truncated, _, slots, _ = envs.recv()
            counts, ended = left[slots] > 0, terminated | truncated
            steps += np.count_nonzero(counts & ~resetting[slots])
            resetting[slots] = ended
            left[slots] -= counts & ended
            envs.send(meter.actions(seen.view(first.obs_dtype) if first.is_obs_emulated else seen))
        return steps

    with closing(envs):
        envs.async_reset(0)
        for _ in range(count // envs.num_envs):  # so that all are built before the clock starts
            envs.recv()
            envs.send(envs.action_space.sample()[: envs.num_envs])
        envs.async_reset(0)
        return meter.rate(play)


def torchrl(workload, count):
    """A process for each environment, stepped by the call that its collectors use."""
    import torch
    from torchrl.envs import GymWrapper, ParallelEnv, set_gym_backend

    def make():
        with set_gym_backend("gymnasium"):
            return GymWrapper(workload.make(), categorical_action_encoding=True)

    def observations():
        seen = {key: now[key].numpy() for key in keys}
        return seen if len(seen) > 1 else seen[keys[0]]

    def reset():
        nonlocal now
        now = envs.reset()
        return observations(), None

    def step(actions):
        nonlocal now
        after, now = envs.step_and_maybe_reset(now.set("action", torch.from_numpy(actions)))
        flags = (after["next", name].numpy().ravel() for name in ("terminated", "truncated"))
        return observations(), None, *flags, None

    envs = ParallelEnv(count, make, mp_start_method="fork", num_threads=1)
    with closing(envs), torch.no_grad():
        envs.set_seed(0)  # which returns once all are built
        now, keys = None, list(envs.observation_spec.keys())
        return _vector_loop(reset, step, workload, count, resets_take_a_step=False)


def is_installed(peer):
    """Return whether the peer can run. If not, say why it is skipped."""
    package = _OPTIONAL.get(peer.partition(" ")[0])
    if is_missing := package is not None and find_spec(package) is None:
        print(f"{peer} is skipped, since {package} is not installed; see docs/benchmarks.md")
    return not is_missing


_OPTIONAL = {"PufferLib": "pufferlib", "TorchRL": "torchrl"}
PYTHON_PEERS = {
    "Gymnasium `SyncVectorEnv`": partial(gymnasium_vector, "SyncVectorEnv"),
    "Gymnasium `AsyncVectorEnv`": partial(gymnasium_vector, "AsyncVectorEnv"),
    "SB3 `DummyVecEnv`": partial(stable_baselines3, "DummyVecEnv"),
    "SB3 `SubprocVecEnv`": partial(stable_baselines3, "SubprocVecEnv"),
    "rlmesh": rlmesh,
    "PufferLib `Serial`": partial(pufferlib, "Serial"),
    "PufferLib `Multiprocessing`": partial(pufferlib, "Multiprocessing"),
    "TorchRL `ParallelEnv`": torchrl,
}
SLOW_TO_START = {
    "Gymnasium `AsyncVectorEnv`",
    "SB3 `SubprocVecEnv`",
    "rlmesh",
    "TorchRL `ParallelEnv`",
}
