"""EnvPool's native environments: `envpool:ID`.

A pool is seeded only as it is built, so each wave of episodes gets a pool of its own.
"""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import envpool
import numpy as np

from lanewise_lanes.agents.columns import row_of
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.job import EnvRecipe
from lanewise_lanes.seeds import SEED_LIMIT
from lanewise_lanes.simulators.interface import BaseSlice, Info, StepResult
from lanewise_lanes.wire.messages import Grant

_RESERVED_ARGUMENTS = frozenset({"seed", "num_envs", "batch_size", "num_threads", "env_seed"})
_POOL_KEYS = frozenset({"env_id", "players"})  # info that would depend on the wave


def find(name: str) -> Any:
    return partial(EnvPoolSlice, name)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide Gymnasium's warnings about the precision of EnvPool's bounds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class _Wave:
    """One EnvPool pool, for episodes that start together."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        with _without_warnings():
            self.observations, self.info = pool.reset()


class EnvPoolSlice(BaseSlice):
    resets_in_waves = True
    masks_are_rules = False

    def __init__(self, name: str, slots: int, recipe: EnvRecipe) -> None:
        arguments = recipe.arguments
        if name not in (known := envpool.list_all_envs()):
            raise InputError(f"EnvPool has no environment {name!r}.{suggest(name, known)}")
        if taken := _RESERVED_ARGUMENTS & arguments.keys():
            raise InputError(f"Lanewise sets EnvPool's {min(taken)} itself; leave it out")
        self._name, self._arguments = name, arguments
        self._waves_and_ids: dict[int, tuple[_Wave, int]] = {}
        self._next_wave: dict[int, int | None] = {}
        try:
            pool = self._pool([0])
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"envpool:{name} cannot be built: {error}. Check --env-arg.") from None
        if pool.config["max_num_players"] > 1:
            raise InputError(f"envpool:{name} has several players, which is not supported")
        with _without_warnings():
            self.observation_space, self.action_space = pool.observation_space, pool.action_space
        self.has_step_limit = pool.config["max_episode_steps"] < 2**31 - 1
        self.own_limit = pool.config["max_episode_steps"]

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        self._next_wave = {slot: grant["seed"] for slot, grant in grants.items()}
        for slot in grants:
            self._waves_and_ids.pop(slot, None)

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        if slot not in self._waves_and_ids:
            seeds, self._next_wave = {**self._next_wave, slot: seed}, {}
            wave = _Wave(self._pool(list(seeds.values())))
            self._waves_and_ids.update({each: (wave, env_id) for env_id, each in enumerate(seeds)})
        wave, env_id = self._waves_and_ids[slot]
        row = wave.info["env_id"].tolist().index(env_id)
        return row_of(wave.observations, row), row_of(_without_pool_keys(wave.info), row)

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        waves: dict[_Wave, dict[int, int]] = {}  # env id in the wave: index in `slots`
        for index, slot in enumerate(slots):
            wave, env_id = self._waves_and_ids[slot]
            waves.setdefault(wave, {})[env_id] = index
        results: list[Any] = [None] * len(slots)
        for wave, indices in waves.items():
            own = np.array([actions[index] for index in indices.values()], self.action_space.dtype)
            observations, *flags, info = wave.pool.step(own, np.array(list(indices), np.int32))
            columns = zip(info["env_id"].tolist(), *(each.tolist() for each in flags))
            info = _without_pool_keys(info)
            for row, (env_id, *outcome) in enumerate(columns):
                results[indices[env_id]] = (row_of(observations, row), *outcome, row_of(info, row))
        return iter(results)

    def close(self, slot: int) -> None:
        self._waves_and_ids.pop(slot, None)

    def _pool(self, seeds: list[int | None]) -> Any:
        given = [secrets.randbelow(SEED_LIMIT) if each is None else each for each in seeds]
        return envpool.make_gymnasium(
            self._name, num_envs=len(given), num_threads=1, seed=given, **self._arguments
        )


def _without_pool_keys(info: Info) -> Info:
    return {key: column for key, column in info.items() if key not in _POOL_KEYS}
