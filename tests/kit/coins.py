"""Runs whose outcomes are known from their seeds."""

import numpy as np

from tests.kit import envs


def luck(seed):
    return np.random.default_rng(seed).random()


class Coin(envs.Counted):
    """It succeeds if its seed's luck is below the agent's skill, and failing takes longer."""

    def __init__(self, bad=None, message=None):
        super().__init__()
        self.bad, self.message = bad, message
        self.action_space = envs.Glide.action_space

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return 0, {}

    def step(self, action):
        if self.seed == self.bad:
            raise ValueError(self.message)
        self.steps += 1
        success = luck(self.seed) < action[0]
        reward = action[0] * luck(self.seed + 1)
        return 0, reward, success or self.steps == 5, False, {"success": success}


class Paid(Coin):
    """One step with no success. The mean reward is 50 + 100 skill, and the mean cost 2 skill."""

    def step(self, action):
        if self.bad is not None and self.seed % 7 == self.bad:
            raise ValueError(self.message)
        own, skill = luck(self.seed), float(action[0])
        info = {"cost": 4 * skill * luck(self.seed + 1), "slipped": bool(own < 0.5)}
        return 0, 100 * (own + skill), True, False, info


class Skilled:
    placement = "lane"

    def __init__(self, skill=0.5):
        self.skill = skill

    def act(self, batch):
        return np.full((len(batch), 2), self.skill)
