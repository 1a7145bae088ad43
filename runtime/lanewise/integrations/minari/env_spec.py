"""The Gymnasium spec that rebuilds a stored task's environment."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from lanewise.settings.secrets import secrets_in
from lanewise.store.record import Record
from lanewise.store.schema import Entry
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.gymnasium import seed_globals
from lanewise_lanes.simulators.gymnasium_names import builder, maker
from lanewise_lanes.wire.tree import leaves

_REPLAYED_STEPS = 100


def spec_of(task: Entry, record: Record, entries: list[dict[str, Any]]) -> EnvSpec | None:
    """Return a spec whose environment repeats this recorded episode, or warn and return None."""
    try:
        spec = EnvSpec.from_json(_built_spec(task).to_json())
        options = task.options or [None]
        with closing(gymnasium.make(spec)) as env:
            _replay(env, record.seed, options[record.episode % len(options)], entries)
    except Exception as error:  # the environment and its wrappers may raise anything
        logging.getLogger("lanewise").warning(
            "the dataset has no env_spec, so recover_environment() will not work: %s", error
        )
        return None
    return spec


def _built_spec(task: Entry) -> EnvSpec:
    recipe = EnvRecipe(task.env, task.env_arg or {}, tuple(task.wrapper), max_steps=task.max_steps)
    if secrets_in([task.env, task.env_arg, task.wrapper]):
        raise ValueError("it would hold a key or password")
    with closing(builder(recipe, maker(recipe.env))()) as env:
        spec: EnvSpec | None = getattr(env, "spec", None)
    if spec is None:
        raise ValueError(f"{recipe.env} is not made from a registered Gymnasium id")
    if not (limit := task.max_steps):
        return spec
    if not spec.additional_wrappers:
        return replace(spec, max_episode_steps=min(limit, spec.max_episode_steps or limit))
    # The run's limit counts the outermost steps, and a wrapper may skip frames.
    outer = WrapperSpec("TimeLimit", "gymnasium.wrappers:TimeLimit", {"max_episode_steps": limit})
    return replace(spec, additional_wrappers=(*spec.additional_wrappers, outer))


def _replay(env: Any, seed: int, options: Any, entries: list[dict[str, Any]]) -> None:
    start, *steps = entries[: 1 + _REPLAYED_STEPS]
    seed_globals(seed)
    played = [env.reset(seed=seed, options=options)[0], *(env.step(s["action"])[:2] for s in steps)]
    recorded = [start["observation"], *((s["observation"], s["reward"]) for s in steps)]
    if not np.allclose(_numbers(played), _numbers(recorded), 1e-4, 1e-6, equal_nan=True):
        raise ValueError("the environment that its spec builds plays differently from the run's")


def _numbers(value: Any) -> Any:
    parts = map(np.ravel, leaves(value, lambda each: isinstance(each, (dict, list, tuple))))
    return np.concatenate([part for part in parts if part.dtype.kind in "biuf"], dtype=np.float32)
