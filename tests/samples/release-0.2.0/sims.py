"""What the saved runs beside this file played. They hold its digest, so it must not change."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    observation_space = spaces.Box(-9, 9, (1,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, bad=None, pace=1):
        self.bad, self.pace = bad, pace

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed == self.bad:
            raise ValueError("a bad start")
        self.place, self.steps = seed % 3, 0
        return np.array([self.place], float), {}

    def step(self, action):
        self.place += self.pace * (int(action) - 1)
        self.steps += 1
        info = {"is_success": self.place >= 3, "place": self.place}
        return np.array([self.place], float), self.place / 4, self.steps == 2, False, info


def limited():
    return gymnasium.make("FrozenLake-v1", is_slippery=False)


def left(observation):
    return 0


def stay(observation):
    return 1


def right(observation):
    return 2
