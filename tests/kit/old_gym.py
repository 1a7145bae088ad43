"""For lanes in other interpreters. It needs NumPy alone, and keeps to Python 3.9."""

import importlib.util
import os
import sys

import numpy as np

from lanewise.adapters import ClipActions


class Discrete:
    def __init__(self, n):
        self.n, self.shape, self.dtype = n, (), np.dtype("int64")


class Dice:
    """The old interface, with no library behind it. `info` tells of the process."""

    observation_space = action_space = Discrete(6)

    def __init__(self, weights=1):
        self.weight = float(np.sum(weights))

    def seed(self, seed):
        self.generator = np.random.RandomState(seed)

    def reset(self):
        self.steps = 0
        return 0

    def step(self, action):
        self.steps += 1
        roll = self.generator.randint(6)
        info = {
            "TimeLimit.truncated": roll != 5 and self.steps == 4,
            "prefix": sys.prefix,
            "importable": [n for n in ("lanewise.api", "anyio") if importlib.util.find_spec(n)],
            "colour": os.environ.get("COLOUR"),
            "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
        return roll, roll * self.weight, roll == 5 or self.steps == 4, info


gentle = [ClipActions(-1, 1)]
