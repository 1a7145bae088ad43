"""The environments of gymnax: `gymnax:ID`."""

from __future__ import annotations

from functools import partial
from typing import Any

import gymnax
from gymnax.environments.spaces import gymnax_space_to_gym_space

from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.jax.slice import JaxSlice, PureEnv

_REPEATED = ("terminated", "truncated", "final_observation")  # in its info


def find(name: str) -> Any:
    if name not in gymnax.registered_envs:
        hint = suggest(name, gymnax.registered_envs)
        raise InputError(f"gymnax has no environment {name!r}.{hint}")
    return partial(JaxSlice, _describe, name)


def _describe(name: str, /, **arguments: Any) -> PureEnv:
    """Arguments that name a field of the environment's parameters set it; others go to `make`."""
    fields = vars(gymnax.make(name)[1])
    try:
        env, params = gymnax.make(name, **{k: v for k, v in arguments.items() if k not in fields})
    except TypeError as error:
        hint = "".join(suggest(each, fields) for each in arguments if each not in fields)
        raise InputError(f"gymnax:{name}: {error}.{hint} Check --env-arg.") from None
    params = params.replace(**{k: v for k, v in arguments.items() if k in fields})

    def reset(key: Any) -> tuple[Any, Any, Any]:
        observation, state = env.reset(key, params)
        return state, observation, {}

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        # At an episode's end, the observation that it returns is already the next episode's.
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        own = {key: value for key, value in info.items() if key not in _REPEATED}
        return state, info["final_observation"], reward.reshape(()), terminated, truncated, own

    return PureEnv(
        reset,
        step,
        gymnax_space_to_gym_space(env.action_space(params)),
        gymnax_space_to_gym_space(env.observation_space(params)),
        max_episode_steps=int(params.max_steps_in_episode),
        limit_argument="max_steps_in_episode",
    )
