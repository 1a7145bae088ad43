"""Environments to disturb: one with cameras and an instruction, and some with attributes."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.kit.envs import Glide


class Scene(Glide):
    """It draws into the same arrays at every step, as many simulators do."""

    observation_space = spaces.Dict(
        front=spaces.Box(0, 255, (12, 16, 3), np.uint8),
        kind=spaces.Text(20),
        state=spaces.Box(-99, 99, (2,), np.float64),
        task=spaces.Text(80),
        wrist=spaces.Box(0, 1, (2, 9, 7), np.float32),
    )

    def __init__(self):
        super().__init__(6, 10)
        self.seen = {key: part.sample() for key, part in self.observation_space.items()}

    def observe(self):
        self.seen["front"][:] = self.np_random.integers(256, size=(12, 16, 3))
        self.seen["wrist"][:] = self.np_random.random((2, 9, 7))
        self.seen["state"][:] = self.place, self.steps
        self.seen.update(kind="arm", task=f"lift cube {self.seed % 3}")
        return self.seen


class Undeclared(Scene):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.Space()


def look(seen):
    """Every pixel, letter and number changes the action."""
    front, wrist = (np.ravel(seen[key]).astype(float) for key in ("front", "wrist"))
    total = front @ np.arange(front.size) + wrist @ np.arange(wrist.size) + seen["state"].sum()
    return np.float32([np.sin(total), np.sin(sum(map(ord, seen["task"] + seen["kind"])))])


class Spring(Glide):
    FLOOR = 1.0
    CEILING = 2 * FLOOR
    DRAG = 0.5

    def __init__(self, size=2.0):
        super().__init__()
        self.stiffness = 1.0
        self.pull = np.ones(2)
        self.parts = {"force": self.stiffness * self.DRAG * self.pull}
        self.size = size
        self.area = size * size
        self.count = 3
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.count,), np.float64)
        self.place = 0.0

    @property
    def period(self):
        return self.stiffness**-0.5

    def step(self, action):
        return super().step(action * self.parts["force"])
