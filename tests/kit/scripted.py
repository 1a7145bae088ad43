"""Environments whose every reward, success and fault is written down beforehand."""

import gymnasium
import numpy as np
from gymnasium import spaces

PAYS_ACTION = f"{__file__}:PaysAction"


def rewards(result):
    return [record.total_reward for record in result.episodes]


def only_task(result):
    (task,) = result.summary["tasks"].values()
    return task


class PaysAction(gymnasium.Env):
    """Each step pays the action."""

    observation_space = action_space = spaces.Discrete(10)

    def __init__(self, steps=1):
        self.length = steps

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, float(action), self.steps == self.length, False, {}


class Scripted(gymnasium.Env):
    """`script(seed, step, action)` gives a step's reward, whether it is the last, and its info."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(1000)

    def __init__(self, script):
        self.script = script

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return np.array([seed, 0.0]), {}

    def step(self, action):
        self.steps += 1
        reward, is_last, info = self.script(self.seed, self.steps, action)
        return np.array([self.seed, self.steps], float), reward, is_last, False, info


def scripted(script):
    def make():
        return Scripted(script)

    return make


def fail():
    raise ValueError("the script says so")
