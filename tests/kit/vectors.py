"""Vector environments whose slots share one generator, and a plain loop over their waves."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv


class Drift(VectorEnv):
    """Each slot drifts until it leaves (-1, 1). How much noise is drawn depends on all of them.

    It draws from NumPy's global generator, and resets in the step in which a slot ends.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(-9, 9, (1,))
    single_action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs, fault=None, once=None, key="far"):
        self.num_envs, self.fault, self.once, self.key = num_envs, fault, once, key
        self.wear = np.random.default_rng().random() / 10 if fault == "differs" else 0.0

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        self.places, self.steps = self._draw(self.num_envs) + self.wear, 0
        return self.places[:, None].astype(np.float32), {}

    def step(self, actions):
        self.steps += 1
        self.places = self.places + actions[:, 0] + self._draw(self.num_envs)
        if self.steps == 3 and self.fault and not (self.once and Path(self.once).exists()):
            self._misbehave()
        last, ended = self.places[:, None].astype(np.float32), np.abs(self.places) >= 1
        rewards = np.nan_to_num(self.places)
        if self.fault == "nan reward" and self.steps == 3:
            rewards[2] = np.nan
        self.places[ended] = self._draw(ended.sum())
        seen = self.places[:, None].astype(np.float32)
        infos = {"final_obs": last, self.key: abs(rewards)}
        return seen, rewards, ended, np.zeros_like(ended), infos

    def _draw(self, count):
        return np.random.uniform(-0.1, 0.1, count)  # noqa: NPY002

    def _misbehave(self):
        if self.once:
            Path(self.once).touch()
        if self.fault == "nan":
            self.places[2] = np.nan
        elif self.fault == "raise":
            raise ValueError("the simulator blew up")
        elif self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)


class InTorch(Drift):
    def reset(self, **keywords):
        import torch

        return {"place": torch.from_numpy(super().reset(**keywords)[0])}, {}

    def step(self, actions):
        import torch

        *results, infos = super().step(actions.numpy())
        seen, *others = map(torch.from_numpy, results)
        return {"place": seen}, *others, {"final_obs": {"place": torch.tensor(infos["final_obs"])}}

    single_observation_space = gym.spaces.Dict(place=Drift.single_observation_space)


class Huge(Drift):
    def reset(self, **keywords):
        return np.ones((self.num_envs, 1 << 23), np.float32), {}


def cart_poles(num_envs, mode):
    makers = [lambda: gym.make("CartPole-v1")] * num_envs
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


def outwards(seen):
    return np.sign(seen) * np.float32(0.1)


class Outwards:
    def act(self, batch):
        seen = batch.observations
        return outwards(seen["place"] if isinstance(seen, dict) else seen)


def lean(seen):
    return (seen[..., 2] > 0).astype(np.int64)


class Lean:
    def act(self, batch):
        return lean(batch.observations)


def plain_waves(make, policy, seeds):
    """The total reward and length of each slot's first episode, wave after wave."""
    results = []
    for seed in seeds:
        env = make()
        seen, _ = env.reset(seed=seed)
        totals, steps = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        playing = np.ones(env.num_envs, bool)
        while playing.any():
            actions = policy(seen)
            actions[~playing] = 0
            seen, rewards, terminated, truncated, _ = env.step(actions)
            totals[playing] += rewards[playing]
            steps += playing
            playing &= ~(terminated | truncated)
        results += zip(totals.tolist(), steps.tolist(), strict=True)
    return results
