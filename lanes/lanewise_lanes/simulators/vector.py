"""Gymnasium's vector environments, of NumPy or torch values: `vector:ID`, or a factory of one."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import Info, Steps
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.gymnasium_names import maker
from lanewise_lanes.simulators.interface import Renders
from lanewise_lanes.simulators.rendering import prefer_headless_gl
from lanewise_lanes.simulators.step_limit import ARGUMENT, LIFTED, should_lift
from lanewise_lanes.simulators.waves import WaveSimulator
from lanewise_lanes.system import memory
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.tree import leaves, map_leaves
from lanewise_lanes.wire.values import to_numpy

_SIZE = "num_envs"
_LAST_OBSERVATION, _LAST_INFO = "final_obs", "final_info"  # where a step also resets
_FLOAT, _BOOL = np.dtype(np.float64), np.dtype(bool)
_TRIAL_SIZES, _NOISE_BYTES = (2, 32, 512), 1 << 24


def find(name: str) -> Any:
    return partial(VectorSimulator, maker(name))


def makes_vectors(make: Any, recipe: EnvRecipe) -> bool:
    """Return whether a factory or class of the user's is meant to build a vector environment."""
    if _id_of(make):
        return False
    if recipe.wave or "VectorEnv" in (base.__name__ for base in getattr(make, "__mro__", ())):
        return True
    size = _parameters(make).get(_SIZE)
    return size is not None and size.default is size.empty and _SIZE not in recipe.arguments


class VectorSimulator(WaveSimulator, Renders):
    """Plays a `VectorEnv` in any auto-reset mode, and shows each slot's first episode."""

    def __init__(self, make: Callable[..., Any], slots: int, recipe: EnvRecipe) -> None:
        super().__init__(recipe)
        if _SIZE in recipe.arguments:
            raise InputError(f"give the number of environments as --wave, and not as {_SIZE}")
        self._more: dict[str, Any] = {}
        self._limit, self._shape = None, self.every_slot.shape
        if recipe.video:
            prefer_headless_gl()
            self._more["render_mode"] = "rgb_array"
        if env_id := _id_of(make):
            gymnasium = sys.modules["gymnasium"]
            make = partial(gymnasium.make_vec, env_id)
            with suppress(gymnasium.error.Error):  # building it will say what is wrong
                self._limit = gymnasium.spec(env_id).max_episode_steps
            self._limit = recipe.arguments.get(ARGUMENT, self._limit)
            if should_lift(self._limit, recipe):
                self.traits = replace(self.traits, facts={LIFTED: self._limit})
                self._more[ARGUMENT] = self._limit = recipe.max_steps
        self._make, self._recipe = make, recipe
        self._takes_size = _SIZE in _parameters(make)

    def open(self, seed: int) -> None:
        env = self._env = self._build(size := self.traits.capacity)
        if env.num_envs != size:
            env.close()
            raise InputError(
                f"the factory built {env.num_envs} environments for a wave of {size}; give "
                f"--wave {env.num_envs}, or let the factory take {_SIZE} and follow it"
            )
        mode = getattr(env, "metadata", {}).get("autoreset_mode")
        self._resets_by_hand = getattr(mode, "value", mode) == "Disabled"
        self.traits = replace(
            self.traits,
            observation_space=env.single_observation_space,
            action_space=env.single_action_space,
            has_step_limit=self._limit is not None,
            own_limit=self._limit,
        )

    def shut(self) -> None:
        self._env.close()
        del self._env

    def bytes_per_slot(self) -> float:
        """Build a few much smaller ones, and see how the memory grows with their size."""
        sizes = [size for size in _TRIAL_SIZES if 8 * size <= self.traits.capacity]
        each, earlier = 0.0, math.inf
        for size in sizes if self._takes_size and not self.is_reused else ():
            before, env = memory.in_use(), self._build(size)
            try:
                seen = leaves(_arrays(env.reset(seed=0)[0]))
                grown = memory.in_use() - before
            finally:
                env.close()
            shown = 3 * sum(column.nbytes for column in seen)  # its own, a copy, and the agent's
            each, earlier = max(shown, grown - earlier - _NOISE_BYTES) / size, grown
            if each * self.traits.capacity > memory.available():  # so the next may not fit either
                break
        return each

    def reset_all(self, seeds: list[int], options: Any) -> Steps:
        # These two hold an environment for each slot, so each can have its episode's own seed.
        kind = type(getattr(self._env, "unwrapped", self._env)).__name__
        seed = seeds if kind in ("SyncVectorEnv", "AsyncVectorEnv") else seeds[0]
        seen, infos = self._env.reset(seed=seed, options=options)
        first = leaves(seen)[0]
        self._device = first.device if hasattr(first, "detach") else None
        self._ended: Any = None  # the slots that await their reset, if that is left to us
        self._frames: Any = None
        return Steps(self.every_slot, self._observations(seen), self._infos(infos))

    def step_all(self, actions: Any) -> Steps:
        if self._ended is not None and self._ended.any():
            self._env.reset(options={"reset_mask": self._ended})
        if self._device is not None:
            actions = map_leaves(actions, self._tensor)
        seen, rewards, terminated, truncated, infos = self._env.step(actions)
        steps = Steps(
            self.every_slot,
            self._observations(seen),
            self._infos(infos) if infos else {},
            self._numbers("rewards", rewards, _FLOAT),
            self._numbers("terminated", terminated, _BOOL),
            self._numbers("truncated", truncated, _BOOL),
        )
        self._frames = None
        if self._resets_by_hand:
            self._ended = steps.terminated | steps.truncated
        return self._as_they_ended(steps, infos) if _LAST_OBSERVATION in infos else steps

    def frame(self, slot: int) -> Any:
        if self._frames is None:
            self._frames = self._env.render()
        if len(getattr(self._frames, "shape", ())) == 3 or len(self._frames) != len(
            self.every_slot
        ):
            raise BadValue("", "a vector environment's render must give an image for each slot")
        return self._frames[slot]

    def attribute(self, slot: int, name: str) -> Any:
        return getattr(self._env, name)

    def _build(self, size: int) -> Any:
        more = {**self._more, _SIZE: size} if self._takes_size else self._more
        try:
            env = self._recipe.build(self._make, **more)
        except TypeError as error:
            if "argument" not in str(error):
                raise
            reason = str(error).partition(" was raised from")[0]
            fix = "Leave --video out" if "render_mode" in reason else "Check --env-arg"
            raise InputError(f"the environment cannot be built: {reason}. {fix}.") from None
        for name in (_SIZE, "single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise InputError(
                    f"the factory returned a {type(env).__name__}, which has no {name}; return a "
                    "Gymnasium VectorEnv, or for a single environment leave --wave out"
                )
        return env

    def _tensor(self, column: Any) -> Any:
        tensor = sys.modules["torch"].as_tensor(column, device=self._device)
        return tensor.float() if tensor.is_floating_point() else tensor

    def _observations(self, seen: Any) -> Any:
        if type(seen) is np.ndarray and seen.shape[:1] == self._shape:
            self.tensors = None
            return seen
        self.tensors, seen = None if self._device is None else seen, _arrays(seen)
        if any(column.shape[:1] != self._shape for column in leaves(seen)):
            raise BadValue("bad_observation", "the observations do not have a row for each slot")
        return seen

    def _numbers(self, name: str, column: Any, dtype: Any) -> Any:
        if type(column) is np.ndarray and column.shape == self._shape:
            return column if column.dtype is dtype else column.astype(dtype)
        array = to_numpy(column)
        if array.size != len(self.every_slot):
            raise BadValue("step_error", f"step's {name} do not have one value for each slot")
        return array.astype(dtype, copy=False).ravel()

    def _infos(self, infos: Mapping[str, Any]) -> Any:
        """Return a dict of columns or, if some slots lack a key, each slot's own dict."""
        own = _columns_in(infos, len(self.every_slot))
        if _is_for_all(own):
            return _without_masks(own)
        return [_row_of(own, slot) for slot in self.every_slot.tolist()]

    def _as_they_ended(self, steps: Steps, infos: Mapping[str, Any]) -> Steps:
        """Show how episodes ended, in place of the starts that the same step has made."""
        last, size = infos[_LAST_OBSERVATION], len(self.every_slot)
        is_by_slot = getattr(last, "dtype", None) == np.dtype(object)
        last, seen = last if is_by_slot else _arrays(last), _arrays(steps.observations)
        last_infos = _columns_in(infos.get(_LAST_INFO, {}), size)
        own: Any = [steps.info(slot) for slot in range(size)] if last_infos else steps.infos
        for slot in np.flatnonzero(steps.terminated | steps.truncated).tolist():
            row = _arrays(last[slot]) if is_by_slot else columns.row_of(last, slot)
            map_leaves(seen, partial(_write, slot), row)
            if last_infos:
                own[slot] = _row_of(last_infos, slot)
        return Steps(steps.slots, seen, own, steps.rewards, steps.terminated, steps.truncated)


def _write(slot: int, column: Any, value: Any) -> None:
    column[slot] = value


def _id_of(make: Any) -> Any:
    """Return the id that `make` gives to Gymnasium's own `make`, if that is what it does."""
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium and isinstance(make, partial) and make.func is gymnasium.make:
        return getattr(make.args[0], "id", make.args[0])
    return None


def _parameters(make: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(make).parameters
    except (TypeError, ValueError):  # it is built in
        return {}


def _arrays(value: Any) -> Any:
    """Return a copy in NumPy arrays, so that the environment may write into its own again."""
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, Mapping):
        return {key: _arrays(part) for key, part in value.items()}
    return tuple(map(_arrays, value)) if isinstance(value, tuple) else to_numpy(value)


def _columns_in(infos: Mapping[str, Any], size: int) -> dict[str, Any]:
    """Return what has a row for each slot. Anything else is about the whole wave."""
    own = {}
    for key, value in infos.items():
        if not isinstance(key, str) or key.lstrip("_") in (_LAST_OBSERVATION, _LAST_INFO):
            continue
        if isinstance(value, Mapping):
            if parts := _columns_in(value, size):
                own[key] = parts
        elif tuple(getattr(value, "shape", ()))[:1] == (size,):
            own[key] = to_numpy(value)
    return own


def _is_mask(key: str, infos: Mapping[str, Any]) -> bool:
    """Return whether this is the `_KEY` that says which slots have `KEY`."""
    return key.startswith("_") and key[1:] in infos


def _is_for_all(infos: Mapping[str, Any]) -> bool:
    return all(
        _is_for_all(value) if type(value) is dict else not _is_mask(key, infos) or value.all()
        for key, value in infos.items()
    )


def _without_masks(infos: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_masks(value) if type(value) is dict else value
        for key, value in infos.items()
        if not _is_mask(key, infos)
    }


def _row_of(infos: Mapping[str, Any], slot: int) -> Info:
    return {
        key: _row_of(value, slot) if type(value) is dict else value[slot]
        for key, value in infos.items()
        if not _is_mask(key, infos) and (f"_{key}" not in infos or infos[f"_{key}"][slot])
    }
