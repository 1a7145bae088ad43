"""Episodes of different lengths, so that those of one batch do not start together."""

import gymnasium


def steps_for(seed):
    return 5 + seed * 3 % 10


class Uneven(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        self._left = steps_for(seed)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        self._left -= 1
        return observation, reward, terminated, not self._left, info
