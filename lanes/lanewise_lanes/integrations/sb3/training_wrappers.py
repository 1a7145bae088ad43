"""Gymnasium wrappers that give an agent what it was given in training.

They need no torch, so they also work in a simulator's own Python.
"""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lanewise_lanes.integrations.sb3.observations import NEW_LIFE
from lanewise_lanes.plugins import InputError
from lanewise_lanes.simulators.old_gym import layers


class TimeFeature(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Append the share of the episode that is left, as sb3-contrib's `TimeFeatureWrapper` does.

    `max_steps` is for an environment with no limit of its own. In `test_mode` the share stays 1.
    """

    def __init__(self, env: Any, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        whole = env.observation_space
        has_goals = isinstance(whole, spaces.Dict)
        own = whole.spaces.get("observation") if has_goals else whole
        if not (isinstance(own, spaces.Box) and len(own.shape) == 1):
            raise InputError(f"--wrapper time-feature needs flat observations, not {whole}")
        self._dtype: Any = own.dtype
        low, high = np.append(own.low, 0), np.append(own.high, 1)
        longer = spaces.Box(low.astype(self._dtype), high.astype(self._dtype), dtype=self._dtype)
        self.observation_space = (
            spaces.Dict({**whole.spaces, "observation": longer}) if has_goals else longer
        )
        self._limit = getattr(env.spec, "max_episode_steps", None) or max_steps
        self._stands_still = test_mode
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_time(observation), info

    def step(self, action: Any) -> Any:
        self._steps += not self._stands_still
        observation, *rest = self.env.step(action)
        return self._with_time(observation), *rest

    def _with_time(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {**observation, "observation": self._with_time(observation["observation"])}
        return np.append(observation, np.array(1 - self._steps / self._limit, self._dtype))


class RewardTally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The inner half of `raw-score`. It adds up rewards until the bare episode ends."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.is_starting = True
        self.reward = 0.0
        self.ending = False, False

    def reset(self, **keywords: Any) -> Any:
        if self.is_starting:
            self.reward, self.ending = 0.0, (False, False)
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not any(self.ending):  # a wrapper may have begun the next game by itself
            self.reward += float(result[1])
            self.ending = result[2], result[3]
        return result


class RawScore(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The outer half of `raw-score`."""

    def __init__(self, env: Any, tally: RewardTally) -> None:
        super().__init__(env)
        self._tally = tally
        self._life_counters = [each for each in layers(env) if "was_real_done" in vars(each)]

    def reset(self, **keywords: Any) -> Any:
        for counter in self._life_counters:
            counter.was_real_done = True  # or it would ignore the seed, and go on with a game
        self._tally.is_starting = True
        observation, info = self.env.reset(**keywords)
        self._tally.is_starting = False
        return observation, {**info, NEW_LIFE: False} if self._life_counters else info

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        if self._life_counters:
            lost_life = bool(terminated and not truncated and not any(self._tally.ending))
            if lost_life:
                observation, _ = self.env.reset()
                terminated, truncated = self._tally.ending
            info = {**info, NEW_LIFE: lost_life}
        reward, self._tally.reward = self._tally.reward, 0.0
        return observation, reward, terminated, truncated, info
