"""The environment of this saved run. Its SHA-256 is in run.json, so it must not change."""

from gymnasium import Env, spaces


class Sim(Env):
    observation_space = spaces.Discrete(10)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.left = self.seed = seed
        return self.left, {}

    def step(self, action):
        self.left -= 1
        reward = float("nan") if self.seed == 3 and not self.left else 0.5
        return (
            self.left,
            reward,
            not self.left,
            False,
            {"success": self.seed > 1, "left": self.left},
        )
