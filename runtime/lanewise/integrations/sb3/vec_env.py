"""A pool as a Stable-Baselines3 `VecEnv`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from lanewise.pool.vector import gymnasium_pool
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.calls import EnvCall, keeps_call
from lanewise_lanes.simulators.gymnasium import WRAPPER_CLASSES, class_name


class _OneOf(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Stands for one of several environments, since a pool builds all its slots alike.

    It has only their spaces until `build_own` is called, which the pool repeats after a rebuild.
    """

    def __init__(self, factories: Sequence[Callable[[], Any]], spaces: tuple[Any, Any]) -> None:
        blank: gymnasium.Env[Any, Any] = gymnasium.Env()
        blank.observation_space, blank.action_space = spaces
        super().__init__(blank)
        self._factories = factories

    def build_own(self, slot: int) -> None:
        self.env = self._factories[slot]()


class VecEnv(vec_env.VecEnv):
    """A `VecEnv` that steps as `DummyVecEnv` does, on all cores. `settings` are a pool's.

    `env` is as for a pool, with `num_envs`, or is a list with a function for each environment.
    """

    def __init__(self, env: Any, num_envs: int | None = None, **settings: Any) -> None:
        factories = env if isinstance(env, (list, tuple)) else ()
        if factories and num_envs in (None, len(factories)) and all(map(callable, factories)):
            with closing(factories[0]()) as first:
                env = partial(_OneOf, factories, (first.observation_space, first.action_space))
            num_envs = len(factories)
        elif factories or num_envs is None:
            raise InputError(
                "give VecEnv an environment and num_envs, or a list with a function for each"
            )
        self._pool = pool = gymnasium_pool(env, num_envs, AutoresetMode.SAME_STEP, settings)
        try:
            calls: dict[int, Any] = {slot: ((slot,), {}) for slot in range(len(factories))}
            pool._run_call(EnvCall("call", "build_own", calls, True))
        except BaseException:
            pool.close()
            raise
        super().__init__(num_envs, pool.observation_space, pool.action_space)

    def reset(self) -> Any:
        step = self._pool.reset(None, self._seeds, options=[each or None for each in self._options])
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = step.infos or []
        return step.observations

    def step_async(self, actions: Any) -> None:
        self._sent = self._pool._send(actions, None)

    def step_wait(self) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        step = self._pool._take(self._pool._wait_for(self._sent), None)
        infos = step.infos or []
        for slot, observation in step.final_observations.items():
            self.reset_infos[slot] = infos[slot]
            infos[slot] = {**step.final_infos.get(slot, {}), "terminal_observation": observation}
        for info, timed_out in zip(
            infos, (step.truncated & ~step.terminated).tolist(), strict=True
        ):
            info["TimeLimit.truncated"] = timed_out
        dones = step.terminated | step.truncated
        return step.observations, step.rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self._pool.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._pool._env_call("get", attr_name, None, self._slots(indices))

    def has_attr(self, attr_name: str) -> bool:
        try:
            return bool(self._pool._env_call("has", attr_name, None, [0]))
        except AttributeError:
            return False

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._pool.set(attr_name, value, self._slots(indices))

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method. Unless it only reads, it is called again on a rebuilt environment."""
        keep = keeps_call(method_name, args, kwargs)
        return self._pool._env_call("call", method_name, (args, kwargs), self._slots(indices), keep)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [class_name(wrapper_class) in own for own in self.get_attr(WRAPPER_CLASSES, indices)]

    def get_images(self) -> Sequence[Any]:
        return self.env_method("render")

    def _slots(self, indices: VecEnvIndices) -> list[int]:
        return list(self._get_indices(indices))
