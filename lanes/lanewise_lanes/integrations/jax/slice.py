"""What the JAX simulators share: fixed shapes, so that a lane compiles each function once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.arrays import ArrayAdapter, ArraySlice
from lanewise_lanes.simulators.step_limit import LIFTED, should_lift

# The last bits of a result depend on how many are computed at once, so that never follows `slots`.
_LEAST_BLOCK = 16
# A step's key is folded in from here on, clear of the keys that a reset splits off.
_FIRST_STEP = 2**31
_MOST_COMPILED = 8
_MOST_STEPS = 2**31 - 1  # JAX counts in 32 bits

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
    max_episode_steps: int | None = None
    limit_argument: str = ""  # the argument that sets that limit
    frames: int = 1  # how many of that argument's units make a step


class JaxSlice(ArrayAdapter):
    """A JAX simulator, in blocks of the batch size. A block that has no episode costs nothing."""

    def __init__(
        self, describe: Callable[..., PureEnv], name: str, count: int, recipe: EnvRecipe
    ) -> None:
        size = max(_LEAST_BLOCK, recipe.batch_size or 0)
        make = partial(_Blocks, describe, name, size)
        super().__init__(make, count, recipe)
        env: PureEnv = self._own.env
        if env.limit_argument and should_lift(env.max_episode_steps, recipe, env.limit_argument):
            limit = min((recipe.max_steps or 0) * env.frames, _MOST_STEPS)
            arguments = {**recipe.arguments, env.limit_argument: limit}
            super().__init__(make, count, replace(recipe, arguments=arguments))
            self.traits = replace(self.traits, facts={LIFTED: env.max_episode_steps})


class _Blocks(ArraySlice):
    """Computes whole blocks. The slots of a block that were not asked for keep their old state."""

    def __init__(
        self,
        describe: Callable[..., PureEnv],
        name: str,
        size: int,
        slots: int,
        /,
        **arguments: Any,
    ) -> None:
        # An array's repr leaves out its middle, so only plain values can tell two tasks apart.
        is_plain = all(type(each) in (bool, int, float, str) for each in arguments.values())
        key = describe, name, size, repr(arguments) if is_plain else object()
        if key not in _compiled:  # a warm lane may play the task again
            if len(_compiled) == _MOST_COMPILED:
                del _compiled[next(iter(_compiled))]
            _compiled[key] = _compile(describe(name, **arguments), size)
        self.env, self._start, self._step, states, seen = _compiled[key]
        self.max_episode_steps = self.env.max_episode_steps
        self.action_space = self.env.action_space
        self.observation_space = space_of(seen, self.env.observation_space)
        self._size = size
        self._states = [states] * -(-slots // size)  # by block
        self._no_actions = _idle_actions(self.env, len(self._states) * size)

    def reset(self, slots: Any, seeds: Any, options: Sequence[Any]) -> Any:
        if any(options):
            raise ValueError("this simulator takes no reset options; leave --options out")
        return self._call(self._start, slots, seeds, np.zeros(len(self._no_actions), np.uint32))

    def step(self, slots: Any, actions: Any) -> Any:
        return self._call(self._step, slots, actions, self._no_actions.copy())

    def close(self) -> None:
        self._states.clear()

    def _call(self, function: Any, slots: Any, values: Any, given: Any) -> Any:
        """Call `function` on each block that has some of the slots, and return the slots' rows."""
        size, is_asked = self._size, np.zeros(len(given), bool)
        given[slots], is_asked[slots] = values, True
        is_used = np.bincount(blocks := slots // size).astype(bool)
        results = []
        for block in is_used.nonzero()[0].tolist():
            own = slice(block * size, (block + 1) * size)
            self._states[block], result = function(self._states[block], given[own], is_asked[own])
            results.append(result)
        rows = slots - size * (~is_used).cumsum()[blocks]  # in the used blocks, end to end
        return jax.tree.map(lambda *parts: np.concatenate(parts).take(rows, 0), *results)


def _compile(env: PureEnv, size: int) -> tuple[Any, ...]:
    """Return the environment, its compiled reset and step, a block's states and an observation."""

    def start(seed: Any) -> tuple[Any, Any]:
        state, *result = env.reset(key := jax.random.key(seed))
        return (first_keys(key), state), tuple(result)

    def step(old: Any, action: Any) -> tuple[Any, Any]:
        key, keys = next_key(old[0])
        state, *result = env.step(key, old[1], action)
        return (keys, state), tuple(result)

    shapes, (seen, _) = jax.eval_shape(start, np.uint32(0))
    # States are passed as a flat list, which JAX takes in far faster than the simulator's classes.
    leaves, structure = jax.tree.flatten(shapes)
    states = [jnp.zeros((size, *leaf.shape), leaf.dtype) for leaf in leaves]
    everyone, seeds = np.ones(size, bool), np.zeros(size, np.uint32)

    def for_a_block(change: Callable[[Any, Any], tuple[Any, Any]], example: Any) -> Any:
        def if_asked(old: list[Any], value: Any, is_asked: Any) -> tuple[Any, Any]:
            new, result = change(jax.tree.unflatten(structure, old), value)
            return [jnp.where(is_asked, a, b) for a, b in zip(jax.tree.leaves(new), old)], result

        return jax.jit(jax.vmap(if_asked)).lower(states, example, everyone).compile()

    compiled_start = for_a_block(lambda _, seed: start(seed), seeds)
    compiled_step = for_a_block(step, _idle_actions(env, size))
    # A slot that has no episode is computed too, so it gets a state that is sound.
    return env, compiled_start, compiled_step, compiled_start(states, seeds, everyone)[0], seen


def first_keys(key: Any) -> tuple[Any, Any]:
    """Return what an episode keeps to make its steps' keys, given the key of its reset."""
    return jax.random.key_data(key), jnp.uint32(_FIRST_STEP)


def next_key(keys: tuple[Any, Any]) -> tuple[Any, tuple[Any, Any]]:
    """Return the key for a step, and what the episode keeps for the next."""
    key, number = keys
    return jax.random.fold_in(jax.random.wrap_key_data(key), number), (key, number + 1)


def _idle_actions(env: PureEnv, slots: int) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(env.action_space.dtype)
    return np.zeros((slots, *env.action_space.shape), dtype)


def space_of(seen: Any, declared: Any) -> Any:
    if isinstance(seen, dict):
        return spaces.Dict({key: space_of(part, None) for key, part in seen.items()})
    if declared is not None and (declared.shape, declared.dtype) == (seen.shape, seen.dtype):
        return declared
    low, high = (0, 1) if seen.dtype == bool else (-np.inf, np.inf)
    if seen.dtype.kind in "iu":
        low, high = np.iinfo(seen.dtype).min, np.iinfo(seen.dtype).max
    return spaces.Box(low, high, seen.shape, seen.dtype)
