"""The tasks of MuJoCo Playground, on its JAX implementation: `playground:NAME`."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from mujoco_playground import registry

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.jax.slice import JaxSlice, PureEnv


def find(name: str) -> Any:
    if name not in registry.ALL_ENVS:
        hint = suggest(name, registry.ALL_ENVS)
        raise InputError(f"MuJoCo Playground has no task {name!r}.{hint}")
    return partial(JaxSlice, _describe, name)


def _describe(name: str, /, **overrides: Any) -> PureEnv:
    """The config's `episode_length` and `action_repeat` apply as in Playground's training."""
    if overrides.setdefault("impl", "jax") != "jax":
        raise InputError("only Playground's JAX implementation is supported; leave impl out")
    config = registry.get_default_config(name).lock()
    try:
        config.update_from_flattened_dict(overrides)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"playground:{name}: {error}. Check --env-arg.") from None
    env, repeat = registry.load(name, config), config.action_repeat

    def reset(key: Any) -> tuple[Any, Any, Any]:
        state = env.reset(key)
        return (state, jnp.int32(0)), state.obs, dict(state.metrics)

    def step(key: Any, counted: Any, action: Any) -> tuple[Any, ...]:
        def once(state: Any, _: None) -> tuple[Any, Any]:
            state = env.step(state, action)
            return state, state.reward

        (state, rewards), steps = jax.lax.scan(once, counted[0], None, repeat), counted[1] + repeat
        ends = state.done != 0, steps >= config.episode_length
        return (state, steps), state.obs, rewards.sum(), *ends, dict(state.metrics)

    actions = spaces.Box(-1, 1, (env.action_size,))
    return PureEnv(
        reset,
        step,
        actions,
        max_episode_steps=-(-config.episode_length // repeat),
        limit_argument="episode_length",
        frames=repeat,
    )
