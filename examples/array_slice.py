"""A simulator of your own that works on whole arrays: many CartPoles, in NumPy.

lanewise run --env examples/array_slice.py:CartPoles --agent examples/array_slice.py:Lean
"""

import numpy as np
from gymnasium import spaces

import lanewise


class CartPoles(lanewise.ArraySlice):
    """Keep a pole upright by pushing its cart left or right, with Gymnasium's physics."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(2)
    max_episode_steps = 500

    def __init__(self, slots):
        self.states = np.zeros((4, slots))  # the cart's place and speed, the pole's angle and spin
        self.steps = np.zeros(slots, int)

    def reset(self, slots, seeds, options):
        states = np.array([np.random.default_rng(seed).uniform(-0.05, 0.05, 4) for seed in seeds])
        self.states[:, slots], self.steps[slots] = states.T, 0
        return states.astype(np.float32), {}

    def step(self, slots, actions):
        _, speed, angle, spin = before = self.states.take(slots, 1)
        sine, cosine = np.sin(angle), np.cos(angle)
        push = (20.0 * actions - 10.0 + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        states = before + 0.02 * np.array([speed, push - 0.05 * turn * cosine / 1.1, spin, turn])
        self.states[:, slots] = states
        self.steps[slots] = steps = self.steps[slots] + 1
        fallen = (abs(states[0]) > 2.4) | (abs(states[2]) > np.radians(12))
        late = steps >= self.max_episode_steps
        return states.T.astype(np.float32), np.ones(len(slots)), fallen, late, {}


class Lean:
    placement = "lane"
    batch_size = 256

    def act(self, batch):
        return (batch.observations @ np.array([0.1, 0.5, 10, 2], np.float32) > 0).astype(int)
