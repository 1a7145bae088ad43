"""A pool as a Gymnasium vector environment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from lanewise.pool.blocking import VariantPool
from lanewise.pool.commands import Command, are_plain, read_slots
from lanewise.pool.settings import Variant
from lanewise.pool.step import Step
from lanewise.settings.layout import Layout
from lanewise_lanes.batch.table import REWARD
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.calls import EnvCall, keeps_call
from lanewise_lanes.pool.messages import columns_of
from lanewise_lanes.wire.tree import map_leaves

_NOT_FOR_VECTORS = ("size", "seed", "auto_reset", "layout", "replay_share")


def gymnasium_pool(
    env: Any, size: int, mode: AutoresetMode, settings: dict[str, Any]
) -> VariantPool:
    """Open a pool that seeds, reuses and steps environments as Gymnasium's own vectors do."""
    for name in settings.keys() & _NOT_FOR_VECTORS:
        raise InputError(f"a vector environment takes no {name}; use lanewise.Pool for that")
    return VariantPool(
        Variant(seeds_like_gymnasium=True, resets_a_step_later=mode == AutoresetMode.NEXT_STEP),
        env,
        size=size,
        auto_reset=mode != AutoresetMode.DISABLED,
        layout=Layout(masks="off", infos=True),
        **{"fresh_env": False, "check_masks": False, **settings},
    )


def slice_attribute(pool: VariantPool, name: str, default: Any) -> Any:
    try:
        return pool._env_call("get", name, None, [0])[0]
    except AttributeError:
        return default


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """A vector that steps as `SyncVectorEnv` does, on all cores. `settings` are a pool's."""

    def __init__(
        self,
        env: Any,
        num_envs: int,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self._pool = pool = gymnasium_pool(env, num_envs, self.autoreset_mode, settings)
        self.num_envs = num_envs
        self._form: Any = None  # the shape and dtype of the actions that may be repeated
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.observation_space = batch_space(pool.observation_space, num_envs)
        self.action_space = batch_space(pool.action_space, num_envs)
        metadata = slice_attribute(pool, "metadata", {})
        self.metadata = {**metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = slice_attribute(pool, "render_mode", None)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        slots = list(range(self.num_envs))
        seeds = [int(seed) + s for s in slots] if isinstance(seed, (int, np.integer)) else seed
        if seeds is not None and len(seeds) != self.num_envs:
            raise InputError(f"{len(seeds)} seeds were given for {self.num_envs} environments")
        if options is not None and "reset_mask" in options:
            options = dict(options)
            slots = read_slots(options.pop("reset_mask"), self.num_envs)
        chosen = None if seeds is None else [seeds[slot] for slot in slots]
        step = self._pool.reset(slots, chosen, options=options)
        return _with_tuples(step.observations), self._infos(step)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        pool, lanes = self._pool, self._pool._lanes
        form = (actions.shape, actions.dtype) if type(actions) is np.ndarray else None
        if (commands := lanes.repeatable) and form == self._form and not pool._in_flight:
            pool._in_flight = commands[:]
            if lanes.repeat(commands, actions):
                pool._in_flight = []
                return self._plain_step(commands)
            step = pool._take(pool._wait_for(commands), None)
        else:
            step = pool._take(commands := pool._step(actions, None), None)
        lanes.repeatable = None
        if all(map(_is_plain, commands)) and are_plain(actions, self.num_envs, pool._actions):
            lanes.repeatable, self._form = commands, form
            self._seen = [each.part.observations.data for each in commands]
            self._seen_form = step.observations.shape, step.observations.dtype
            self._rewards = [each.part.numbers[REWARD].data for each in commands]
        observations = _with_tuples(step.observations)
        return observations, step.rewards, step.terminated, step.truncated, self._infos(step)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method. Unless it only reads, it is called again on a rebuilt environment."""
        keep = keeps_call(name, args, kwargs)
        return tuple(self._pool._env_call("call", name, (args, kwargs), None, keep))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        values = values if isinstance(values, (list, tuple)) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise InputError(f"{len(values)} values were given for {self.num_envs} environments")
        self._pool._run_call(EnvCall("set", name, dict(enumerate(values)), keep=True))

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_pool"):
            self._pool.close()

    def _plain_step(self, commands: list[Command]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Return a repeated step, whose replies have refilled the arrays of the one before."""
        count, join = self.num_envs, bytearray().join  # several times as quick as NumPy's own
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        for command in commands:
            for row, flags in command.flags.items():
                terminated[command.slots[row]], truncated[command.slots[row]], _ = flags
        seen = np.ndarray(*self._seen_form, join(self._seen))
        return seen, np.ndarray(count, np.float64, join(self._rewards)), terminated, truncated, {}

    def _infos(self, step: Step) -> dict[str, Any]:
        infos: dict[str, Any] = {}
        for slot, observation in step.final_observations.items():
            last = {"final_obs": observation, "final_info": step.final_infos.get(slot, {})}
            self._add_info(infos, last, slot)
        for start, blocks in step._info_blocks or ():
            for block in blocks:
                slots = np.add(block[0], start)
                for key, values, _ in columns_of(block):
                    if isinstance(values, np.ndarray):
                        self._add_column(infos, key, slots, values)
                    else:
                        for slot, value in zip(slots.tolist(), values, strict=True):
                            self._add_info(infos, {key: value}, slot)
        return infos

    def _add_column(self, infos: dict[str, Any], key: str, slots: Any, values: Any) -> None:
        """Add one numeric key to `infos` as `_add_info` would, for many slots at once."""
        if key not in infos:
            infos[key] = np.zeros(self.num_envs, values.dtype)
            infos[f"_{key}"] = np.zeros(self.num_envs, bool)
        infos[key][slots], infos[f"_{key}"][slots] = values, True


def _is_plain(command: Command) -> bool:
    """Return whether a lane's step gave only numbers and one small array of observations."""
    return not command.news and type(command.part.observations) is np.ndarray


def _with_tuples(observations: Any) -> Any:
    return map_leaves(observations, lambda leaf: tuple(leaf) if type(leaf) is list else leaf)
