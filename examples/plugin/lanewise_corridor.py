"""Two plug-ins: the simulator `corridor:LENGTH`, and agents saved as `.qtable` files.

pip install ./examples/plugin
lanewise run --env corridor:5 --agent examples/plugin/rightwards.qtable
"""

from functools import partial

import gymnasium
import numpy as np

from lanewise.plugins import InputError


def find_corridor(name):
    """Given what follows `corridor:`, return anything that Lanewise takes as an environment."""
    if not name.isdecimal() or int(name) < 2:
        raise InputError(f"corridor:{name} needs a length from 2, as in corridor:5")
    return partial(Corridor, int(name))


class Corridor(gymnasium.Env):
    """Walk from a random cell to the last one. Each step costs 1."""

    action_space = gymnasium.spaces.Discrete(2)  # left and right

    def __init__(self, length, patience=20):
        self.observation_space = gymnasium.spaces.Discrete(length)
        self.goal, self.patience = length - 1, patience

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = int(self.np_random.integers(self.goal)), 0
        return self.cell, {}

    def step(self, action):
        self.cell = max(self.cell + (1 if action else -1), 0)
        self.steps += 1
        arrived = self.cell == self.goal
        return self.cell, -1.0, arrived, self.steps == self.patience, {"is_success": arrived}


class QTable:
    """A text file with a line for each observation, and on it a value for each action."""

    def __init__(self, path):
        self.values = np.loadtxt(path, ndmin=2)

    def act(self, batch):
        return self.values[batch.observations].argmax(axis=1)
