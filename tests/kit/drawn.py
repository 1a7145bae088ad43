"""An environment whose faults and hidden state are given as arguments, and agents for it."""

# ruff: noqa: NPY002

import copy
import random
from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.kit.scripted import fail

HIDDEN = ["build", "reset", "step", "remembers", "resets itself"]


@dataclass
class Drawn(gymnasium.Env):
    observation_space: spaces.Space
    lengths: list
    cost: int
    faults: dict  # by seed: what goes wrong, and in which step
    success: str
    hides: frozenset  # some of `HIDDEN`
    action_space = spaces.Discrete(5)

    def __post_init__(self):
        self.resets, self.mass = 0, self.draw("build")

    def draw(self, where):
        return np.random.normal() + random.random() if where in self.hides else 0.0

    def reset(self, *, seed=None, options=None):
        self.resets += "remembers" in self.hides
        self.bonus = self.mass + self.resets + self.draw("reset")
        self.seed, self.steps, self.space = seed, 0, copy.deepcopy(self.observation_space)
        self.space.seed(seed)
        self.fault, self.at = self.faults.get(seed, (None, None))
        return fail() if self.fault == "reset" else (self.space.sample(), {})

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == self.at else None
        observation = self.space.sample()
        if fault == "shape" and isinstance(observation, np.ndarray):
            observation = observation[:1]
        reward = {"nan": np.nan}.get(fault, action - self.cost + self.bonus + self.draw("step"))
        is_over, wins = self.steps == self.lengths[self.seed % len(self.lengths)], action == 4
        is_told = {"always": True, "if true": wins, "at the end": is_over}.get(self.success)
        info = {"is_success": wins} if is_told else {}
        if is_over and "resets itself" in self.hides:
            info = {"final_info": info}
        return fail() if fault == "raise" else (observation, reward, is_over, False, info)


def action_after(space, seen):
    flat = np.concatenate([spaces.flatten(space, each)[:20] for each in seen]).astype(float)
    return sum(int(value * place) for place, value in enumerate(flat, 1)) % 5


def row_of(observations, row):
    if isinstance(observations, dict):
        return {key: row_of(part, row) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(row_of(part, row) for part in observations)
    return observations[row]


class ByMemory:
    """It keeps the very arrays that it is given."""

    def setup(self, observation_space, action_space):
        self.space, self.rows = observation_space, {}

    def histories(self, batch):
        return [memory.setdefault("seen", []) for memory in batch.memory]

    def act(self, batch):
        histories = self.histories(batch)
        for row, seen in enumerate(histories):
            seen.append(row_of(batch.observations, row))
        return [action_after(self.space, seen) for seen in histories]


class MixesRows(ByMemory):
    """Its action is right only beside rows that show the same."""

    def act(self, batch):
        shown = [row_of(batch.observations, row) for row in range(len(batch))]
        others = len({spaces.flatten(self.space, each).tobytes() for each in shown}) - 1
        return [(action + others + (others % 5 == 0 < others)) % 5 for action in super().act(batch)]


def sampler(observation):
    return (np.random.randint(5) + int(random.gauss(0, 9))) % 5


class ByRow:
    """It does not say that it keeps state by row."""

    setup, act = ByMemory.setup, ByMemory.act

    def histories(self, batch):
        for row in np.flatnonzero(batch.first | ~batch.live):
            self.rows[row] = []
        return [self.rows[row] for row in range(len(batch))]
