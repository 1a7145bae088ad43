"""A task with a picture, a metric and faults, whose outcomes are known from their seeds."""

import gymnasium
import numpy as np

from tests.kit.coins import luck


class Darts(gymnasium.Env):
    """The third dart hits if the seed's luck is below the agent's skill, less wind and distance."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012
    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Box(0, 1, (2,), np.float64)

    def __init__(self, wind=0.0, distance=0.0, prize=10, broken=None, render_mode=None):
        self.handicap, self.prize = wind + distance, prize
        self.broken, self.render_mode = broken, render_mode

    def reset(self, *, seed=None, options=None):
        self.seed, self.steps = seed, 0
        return 0, {}

    def step(self, action):
        if self.broken and self.seed % 10 == 3:
            raise ValueError(self.broken)
        if self.broken and self.seed % 20 == 7:
            raise KeyError("flight")
        self.steps += 1
        margin = action[0] - self.handicap - luck(self.seed)
        info = {"success": self.steps == 3 and margin > 0, "miss": max(-margin, 0.0)}
        return self.steps, self.prize * (1 + margin) / 3, self.steps == 3, False, info

    def render(self):
        image = np.full((48, 64, 3), 230, np.uint8)
        image[20:28, 16 * self.steps : 16 * self.steps + 16] = 200, 40, 40
        return image


def hits(seeds, skill):
    return [seed for seed in seeds if luck(seed) < skill]
