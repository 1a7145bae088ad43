"""An environment and an agent whose results under any condition can be worked out by hand."""

import gymnasium
import numpy as np


class Cliff(gymnasium.Env):
    """Three steps, which succeed unless `wind + slope` exceeds 1.5. `paint` changes nothing."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, wind=0.0, slope=0.0, paint=0.0, size=1, render_mode=None):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (size,), np.float64)
        self.action_space = gymnasium.spaces.Box(-9, 9, (1,), np.float64)
        self.margin, self.render_mode = 1.5 - wind - slope, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._seen(), {}

    def step(self, action):
        self.steps += 1
        reward = self.margin + 0.01 * float(action[0])
        return self._seen(), reward, self.steps == 3, False, {"is_success": self.margin >= 0}

    def render(self):
        return np.full((32, 32, 3), 60 * self.steps, np.uint8)

    def _seen(self):
        return self.np_random.random(self.observation_space.shape)


class Leans:
    def __init__(self, gain=1.0):
        self.gain = gain

    def act(self, batch):
        return self.gain * batch.observations.sum(1, keepdims=True)


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def halved(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward / 2)
