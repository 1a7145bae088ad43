"""A simulator of your own that steps many episodes in one call.

lanewise run --env examples/batched_slice.py:Docking --agent examples/batched_slice.py:pilot
"""

import numpy as np
from gymnasium import spaces

import lanewise


class Docking(lanewise.Slice):
    """Bring a drifting craft to rest at 0, by pushing it left, not at all, or right."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, slots, thrust=0.01):
        self.thrust = thrust
        self.states = np.zeros((slots, 2))  # place and speed
        self.steps = np.zeros(slots, int)

    def reset(self, slot, seed, options):
        self.states[slot] = np.random.default_rng(seed).uniform([-1, -0.05], [1, 0.05])
        self.steps[slot] = 0
        return self.states[slot].copy(), {}

    def step(self, slots, actions):
        self.states[slots, 1] += (np.array(actions) - 1) * self.thrust
        self.states[slots, 0] += self.states[slots, 1]
        self.steps[slots] += 1
        states = self.states[slots]
        docked = (abs(states) < [0.05, 0.02]).all(axis=1)
        late = self.steps[slots] >= 200
        infos = [{"is_success": each} for each in docked]
        return list(zip(states, -abs(states[:, 0]), docked, late, infos, strict=True))


def pilot(observation):
    place, speed = observation
    return 0 if place + 6 * speed > 0 else 2
