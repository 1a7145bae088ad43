"""EnvPool's native environments: `envpool:ID`.

A pool is seeded only as it is built, so each wave of episodes gets a pool of its own. Its
environments are then built once for each episode, and building must be cheap.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import envpool
import numpy as np

from lanewise_lanes.batch.steps import Steps, join
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.interface import Simulator, Traits, seeds_of
from lanewise_lanes.simulators.step_limit import ARGUMENT, LIFTED, should_lift
from lanewise_lanes.system.progress import Progress
from lanewise_lanes.wire.messages import Grant

_RESERVED_ARGUMENTS = frozenset({"seed", "num_envs", "batch_size", "num_threads", "env_seed"})
_NO_LIMIT = 2**31 - 1
_POOL_KEYS = frozenset({"env_id", "players"})  # info that would depend on the wave
_MODELS = "mujoco/assets_gym"  # under `base_path`
_LOOKS = frozenset({"texture", "material", "light", "camera", "visual"})
_MODEL_ARGUMENTS = frozenset({"base_path", "xml_file", "from_pixels"})


def find(name: str) -> Any:
    return partial(EnvPoolSlice, name)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide Gymnasium's warnings about the precision of EnvPool's bounds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _without_looks(config: Mapping[str, Any]) -> ElementTree.ElementTree | None:
    """Return one of Gymnasium's MuJoCo models without its looks, or None for any other.

    Textures, materials, lights and cameras are most of a build's work, and only a picture has them.
    """
    usual = Path(config["base_path"], _MODELS, config.get("xml_file", ""))
    patched = usual.with_name(f"{usual.stem}_envpool.xml")  # which EnvPool prefers
    if not (source := patched if patched.is_file() else usual).is_file():
        return None
    model = ElementTree.parse(source)
    if model.find(".//*[@file]") is not None:  # a copy elsewhere would not find those files
        return None
    for element in model.iter():
        element[:] = [each for each in element if each.tag not in _LOOKS]
        element.attrib.pop("material", None)
    return model  # type: ignore[return-value]


class _Wave:
    """One EnvPool pool, for episodes that start together."""

    def __init__(self, pool: Any, slots: Any) -> None:
        self.pool = pool
        self.slots = slots  # by the pool's env id

    def steps(self, observations: Any, info: dict[str, Any], *ends: Any) -> Steps:
        own = {key: column for key, column in info.items() if key not in _POOL_KEYS}
        return Steps(self.slots[info["env_id"]], observations, own, *ends)


class EnvPoolSlice(Simulator):
    def __init__(self, name: str, slots: int, recipe: EnvRecipe) -> None:
        arguments = recipe.arguments
        if name not in (known := envpool.list_all_envs()):
            raise InputError(f"EnvPool has no environment {name!r}.{suggest(name, known)}")
        if taken := _RESERVED_ARGUMENTS & arguments.keys():
            raise InputError(f"Lanewise sets EnvPool's {min(taken)} itself; leave it out")
        if any(recipe.options):
            raise InputError("EnvPool takes no reset options; leave --options out")
        self._name, self._arguments = name, arguments
        self._waves: dict[int, _Wave] = {}  # by number
        self._wave_numbers = np.full(slots, -1)  # by slot, as are the env ids
        self._env_ids = np.zeros(slots, np.int32)
        try:
            pool = self._pool([0])
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"envpool:{name} cannot be built: {error}. Check --env-arg.") from None
        if pool.config["max_num_players"] > 1:
            raise InputError(f"envpool:{name} has several players, which is not supported")
        with _without_warnings():
            spaces = pool.observation_space, pool.action_space
        self._model = None if _MODEL_ARGUMENTS & arguments.keys() else _without_looks(pool.config)
        self._model_name = pool.config.get("xml_file", "")
        limit = pool.config[ARGUMENT]
        is_lifted = limit < _NO_LIMIT and should_lift(limit, recipe)
        if is_lifted:
            self._arguments = {**arguments, ARGUMENT: min(recipe.max_steps or 0, _NO_LIMIT)}
        self.traits = Traits(
            slots,
            *spaces,
            has_step_limit=limit < _NO_LIMIT,
            own_limit=None if is_lifted else limit,
            resets_in_waves=True,
            masks_are_rules=False,
            facts={LIFTED: limit} if is_lifted else {},
        )

    def watch(self, progress: Progress) -> None:
        super().watch(progress)
        if self._model is not None:
            models = Path(base := f"{progress.path}.envpool", _MODELS)
            models.mkdir(parents=True, exist_ok=True)
            self._model.write(models / self._model_name)
            self._arguments = {**self._arguments, "base_path": base}

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        wave, number = _Wave(self._pool(seeds_of(grants)), slots), max(self._waves, default=0) + 1
        self._waves[number], self._env_ids[slots] = wave, np.arange(len(slots))
        self._move(slots, number)
        with _without_warnings():
            return wave.steps(*wave.pool.reset())

    def step(self, slots: Any, actions: Any) -> Steps:
        actions = np.asarray(actions, self.traits.action_space.dtype)
        numbers, env_ids, asked = self._wave_numbers[slots], self._env_ids[slots], []
        # All are sent before any is awaited, as each wait for a pool's thread starts by spinning.
        for number, wave in self._waves.items():
            if len(own := (numbers == number).nonzero()[0]):
                wave.pool.send(actions.take(own, 0), env_ids[own])
                asked.append(wave)
        parts = []
        for wave in asked:
            seen, rewards, *ends, info = wave.pool.recv()
            parts.append(wave.steps(seen, info, rewards.astype(np.float64), *ends))
        return join(parts, {})

    def close(self, slot: int) -> None:
        self._move(slot, -1)

    def _move(self, slots: Any, number: int) -> None:
        """Put the slots in this wave, and drop the waves that are left with none."""
        self._wave_numbers[slots] = number
        in_use = set(self._wave_numbers.tolist())
        self._waves = {each: wave for each, wave in self._waves.items() if each in in_use}

    def _pool(self, seeds: list[int]) -> Any:
        return envpool.make_gymnasium(
            self._name, num_envs=len(seeds), num_threads=1, seed=seeds, **self._arguments
        )
