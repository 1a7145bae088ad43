"""The board and card games of Pgx: `pgx:ID`."""

from __future__ import annotations

from functools import partial
from typing import Any

import pgx
from gymnasium import spaces

from lanewise_lanes.batch.steps import MASK_KEY, REWARDS_KEY, SEAT_KEY
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.integrations.jax.slice import JaxSlice, PureEnv


def find(name: str) -> Any:
    if name not in pgx.available_envs():
        raise InputError(f"Pgx has no game {name!r}.{suggest(name, pgx.available_envs())}")
    return partial(JaxSlice, _describe, name)


def _describe(name: Any, /, **arguments: Any) -> PureEnv:
    """Seats are Pgx's player ids. It draws which of them moves first from the episode's key."""
    if arguments:
        raise InputError(f"pgx:{name} takes no arguments; leave --env-arg out")
    env = pgx.make(name)

    def info_of(state: Any) -> dict[str, Any]:
        game = {SEAT_KEY: state.current_player, REWARDS_KEY: state.rewards}
        return {MASK_KEY: state.legal_action_mask, **(game if env.num_players > 1 else {})}

    def reset(key: Any) -> tuple[Any, Any, Any]:
        state = env.init(key)
        return state, state.observation, info_of(state)

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        player, state = state.current_player, env.step(state, action, key)
        ends = state.terminated, state.truncated
        return state, state.observation, state.rewards[player], *ends, info_of(state)

    return PureEnv(reset, step, spaces.Discrete(env.num_actions), seats=env.num_players)
