"""What the JAX simulators share: fixed shapes, so that a lane compiles each function once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from lanewise_lanes.simulators.arrays import ArraySlice
from lanewise_lanes.tree import map_leaves

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # lanes may share a device

# The last bits of a result depend on how many are computed at once, so that never follows `slots`.
BLOCK = 16
# A step's key is folded in from here on, clear of the keys that a reset splits off.
_FIRST_STEP = 2**31
_MOST_COMPILED = 8

_compiled: dict[Any, Any] = {}


@dataclass(frozen=True)
class PureEnv:
    """One environment as pure functions."""

    reset: Callable[[Any], tuple[Any, Any, Any]]
    """Given a key, it returns the state, the observation and the info."""
    step: Callable[[Any, Any, Any], tuple[Any, ...]]
    """Given a key, a state and an action, it returns the state and then what Gymnasium's does."""
    action_space: Any
    observation_space: Any = None  # as declared; the real observations' shapes overrule it
    seats: int = 1
    max_episode_steps: int | None = None


class JaxSlice(ArraySlice):
    """Steps its slots in blocks. Those of a block that were not asked for keep their old state."""

    def __init__(
        self, describe: Callable[..., PureEnv], name: str, slots: int, /, **arguments: Any
    ) -> None:
        # An array's repr leaves out its middle, so only plain values can tell two tasks apart.
        is_plain = all(type(each) in (bool, int, float, str) for each in arguments.values())
        key = describe, name, repr(arguments) if is_plain else object()
        if key not in _compiled:  # a warm lane may play the task again
            if len(_compiled) == _MOST_COMPILED:
                del _compiled[next(iter(_compiled))]
            _compiled[key] = _compile(describe(name, **arguments))
        self._env, self._start, self._step, states, seen = _compiled[key]
        self.seats, self.max_episode_steps = self._env.seats, self._env.max_episode_steps
        self.action_space = self._env.action_space
        self.observation_space = _space_of(seen, self._env.observation_space)
        self._blocks = [states] * -(-slots // BLOCK)

    def reset(self, slots: Any, seeds: Any, options: Sequence[Any]) -> tuple[Any, Any]:
        if any(options):
            raise ValueError("this simulator takes no reset options; leave --options out")
        results = []
        for slot, seed in zip(slots.tolist(), seeds.astype(np.uint32)):
            block, row = divmod(slot, BLOCK)
            self._blocks[block], result = self._start(self._blocks[block], np.int32(row), seed)
            results.append(result)
        stacked: tuple[Any, Any] = map_leaves(results[0], lambda *x: np.array(x), *results[1:])
        return stacked

    def step(self, slots: Any, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        blocks, positions = np.unique(slots // BLOCK, return_inverse=True)
        rows = positions * BLOCK + slots % BLOCK  # in those blocks, end to end
        given = _idle_actions(self._env, len(blocks) * BLOCK)
        is_asked = np.zeros(len(given), bool)
        given[rows], is_asked[rows] = actions, True
        results = []
        for position, block in enumerate(blocks.tolist()):
            own = slice(position * BLOCK, (position + 1) * BLOCK)
            self._blocks[block], result = self._step(self._blocks[block], given[own], is_asked[own])
            results.append(result)
        return map_leaves(results[0], lambda *x: np.concatenate(x)[rows], *results[1:])  # type: ignore[no-any-return]

    def close(self) -> None:
        self._blocks.clear()


def _compile(env: PureEnv) -> tuple[Any, ...]:
    """Return the environment, its compiled reset and step, a block's states and an observation."""

    def start(seed: Any) -> tuple[Any, Any]:
        state, *result = env.reset(key := jax.random.key(seed))
        return (key, jnp.uint32(_FIRST_STEP), state), tuple(result)

    def start_slot(states: Any, slot: Any, seed: Any) -> tuple[Any, Any]:
        state, result = start(seed)
        return jax.tree.map(lambda old, new: old.at[slot].set(new), states, state), result

    def step(old: Any, action: Any, is_asked: Any) -> tuple[Any, Any]:
        key, number, state = old
        # A copy of the containers, since some environments write into their state's dicts.
        own = jax.tree.map(lambda leaf: leaf, state)
        state, *result = env.step(jax.random.fold_in(key, number), own, action)
        new = key, number + 1, state
        return jax.tree.map(lambda a, b: jnp.where(is_asked, a, b), new, old), tuple(result)

    shapes, (seen, _) = jax.eval_shape(start, np.uint32(0))
    states = jax.tree.map(lambda each: jnp.zeros((BLOCK, *each.shape), each.dtype), shapes)
    compiled_start = jax.jit(start_slot).lower(states, np.int32(0), np.uint32(0)).compile()
    given = states, _idle_actions(env, BLOCK), np.zeros(BLOCK, bool)
    compiled_step = jax.jit(jax.vmap(step)).lower(*given).compile()
    # A slot that has no episode is computed too, so it gets a state that is sound.
    for row in np.arange(BLOCK, dtype=np.int32):
        states, _ = compiled_start(states, row, np.uint32(0))
    return env, compiled_start, compiled_step, states, seen


def _idle_actions(env: PureEnv, slots: int) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(env.action_space.dtype)
    return np.zeros((slots, *env.action_space.shape), dtype)


def _space_of(seen: Any, declared: Any) -> Any:
    if isinstance(seen, dict):
        return spaces.Dict({key: _space_of(part, None) for key, part in seen.items()})
    if declared is not None and (declared.shape, declared.dtype) == (seen.shape, seen.dtype):
        return declared
    low, high = (0, 1) if seen.dtype == bool else (-np.inf, np.inf)
    if seen.dtype.kind in "iu":
        low, high = np.iinfo(seen.dtype).min, np.iinfo(seen.dtype).max
    return spaces.Box(low, high, seen.shape, seen.dtype)
