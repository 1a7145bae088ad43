"""Ask a checkpoint's plug-in for its recipe, and turn that into a task's ordinary settings.

Nothing after the plan knows of recipes: identity, resuming, replay and remote lanes see settings.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.experiment.agents import Agent
from lanewise.experiment.devices import device_played_on
from lanewise.experiment.names import stored
from lanewise.settings import Settings
from lanewise.settings.kinds import checked_values, flag
from lanewise.settings.merging import merged
from lanewise.store.reading import EPISODES, RUN, read_run
from lanewise.store.schema import Entry
from lanewise_lanes.agents.recipe import Recipe
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading.inputs import signature_of
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.conditions import DISTURBANCES, NEUTRAL

_FEWEST_TRAINING_EPISODES = 10


class RecipeError(InputError):
    """One checkpoint's files do not say how to run it. A sweep goes on without it."""


@value_class
class Followed:
    """A task's environment and settings, with its recipe applied."""

    env: Any
    options: dict[str, Any]
    noted: dict[str, Any] = field(default_factory=dict)  # for the task's entry in run.json
    remarks: tuple[str, ...] = ()


def follow(env: Any, agent: Agent, options: Mapping[str, Any], name: str | None = None) -> Followed:
    """Apply the agent's recipe, if it has one, under the user's own `options`.

    `name` is the task's in its suite. Raises `RecipeError` if the recipe cannot be followed, or
    if no environment is known.
    """
    checked = merged(given=options)
    earlier = _earlier_entry(checked, name)
    against = _reason_against(env, checked, earlier)
    if check := agent.hook("check_settings"):
        try:
            check(agent.path, checked)
        except InputError as error:
            raise RecipeError(str(error)) from None
    try:
        recipe = read_recipe(agent, env)
    except RecipeError:
        if env is None or not against:
            raise
        recipe = Recipe()
    _check_is_enough(recipe, env, agent, checked)
    noted: dict[str, Any] = {}
    if training := _training_figures(recipe, checked):
        noted["training_reward"] = training
    if recipe.training:
        noted["training"] = stored(dict(recipe.training))
    given, remarks = dict(checked), []
    if recipe.source and not against:
        given = merged(recipe=recipe.settings, given=checked)
        remarks.append(describe(recipe if env is None else replace(recipe, env=None)))
        kept = {"source": recipe.source, "env": recipe.env, "settings": dict(recipe.settings)}
        noted["recipe"] = stored({**kept, "notes": list(recipe.notes)})
    elif recipe.source:
        remarks.append(f"the recipe in {recipe.source} is not applied, as {against}")
        if env is None:
            given = merged(recipe={"env_arg": recipe.settings.get("env_arg")}, given=checked)
            remarks.append(f"only its environment, {recipe.env}, is used")
    if earlier is not None and earlier.implied:
        given = merged(recipe=earlier.implied, given=given)
    if earlier is not None and "device" not in (given.get("agent_arg") or {}):
        given = merged(recipe={"device": device_played_on(earlier)}, given=given)
    wrappers = given.get("wrapper", ())
    if wrappers and (called_for := plugins.first_answer("wrapper_called_for", wrappers)):
        wrapper, purpose = called_for
        if earlier is None or wrapper in earlier.wrapper:
            given["wrapper"] = (*wrappers, wrapper)
            remarks.append(f"adding --wrapper {wrapper}, {purpose}")
    return Followed(recipe.env if env is None else env, given, noted, tuple(remarks))


def _check_is_enough(recipe: Recipe, env: Any, agent: Agent, checked: Mapping[str, Any]) -> None:
    if env is None and recipe.env is None:
        if agent.plugin is None:
            raise RecipeError("no environment is given; give either a suite's .toml file or --env")
        agent.check()
        raise RecipeError(f"nothing says which environment {agent.name} is for; give --env")
    if checked.get("recipe") and not recipe.source:
        raise RecipeError("the agent has no recipe; leave --recipe out")


def read_recipe(agent: Agent, env: Any) -> Recipe:
    """Return what the agent's plug-in reads from its files, or an empty recipe."""
    if (plugin := agent.plugin) is None or (hook := agent.hook("recipe")) is None:
        return Recipe()
    path = agent.file
    try:
        with as_input_error(f"reading the recipe of {agent.name}"), plugin.explaining_imports():
            recipe = hook(path, env) or Recipe()
            checked_values(Settings, recipe.settings)
    except InputError as error:
        raise RecipeError(
            f"{str(error).rstrip('.')}. To run without the recipe, give --no-recipe, --env and any "
            "--wrapper yourself."
        ) from None
    return recipe


def describe(recipe: Recipe) -> str:
    """Return the recipe in a few lines, as the flags that it stands for."""
    flags = shlex.join(_flags({"env": recipe.env, **recipe.settings}))
    lines = [flags or "it needs no settings", *recipe.notes]
    text = [f"following the recipe in {recipe.source}", *(f"  {line}" for line in lines)]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in text)


def _reason_against(env: Any, checked: Mapping[str, Any], earlier: Entry | None) -> str | None:
    if "recipe" in checked:
        return None if checked["recipe"] else "--no-recipe is given"
    if earlier is not None and not earlier.recipe:
        return f"the run in {checked['out']} began without it"
    if checked.get("wrapper"):
        return "--wrapper is given; add --recipe to have both"
    if env is not None and _is_own_code(env):
        return "your own code builds the environment; add --recipe if that does not wrap it"
    return None


def _is_own_code(env: Any) -> bool:
    """Return whether the environment is a function or an object, and not an id."""
    if not isinstance(env, str):
        return True
    is_name = re.fullmatch(r"[\w.]+", env.rpartition(":")[2])
    return bool(":" in env and is_name and not plugins.simulator_for(env)[0])


def _earlier_entry(checked: Mapping[str, Any], name: str | None) -> Entry | None:
    """Return the task's entry in the run that is to be resumed, if there is one."""
    if not checked.get("out") or checked.get("overwrite"):
        return None
    folder = Path(checked["out"])
    # A damaged folder is refused later, when it is opened.
    with suppress(OSError, ValueError, InputError):
        if os.path.getsize(folder / EPISODES):
            status = os.stat(folder / RUN)
            return _entries_in(folder.absolute(), *signature_of(status)).get(name)
    return None


@lru_cache(maxsize=1)
def _entries_in(folder: Path, *signature: Any) -> dict[str | None, Entry]:
    """Return the entries by name, and the first under None. Each of thousands of tasks asks."""
    entries = read_run(folder).tasks
    return {None: entries[0], **{entry.name: entry for entry in entries}}


def _training_figures(recipe: Recipe, checked: Mapping[str, Any]) -> dict[str, Any] | None:
    """Sum up the training rewards, unless they are few or the run cuts its episodes short."""
    rewards = np.array(recipe.training_rewards, float)
    is_cut = (
        checked.get("stop_on_success") or checked.get("max_steps", np.inf) < recipe.training_steps
    )
    if any(checked.get(name) not in (None, NEUTRAL.get(name)) for name in DISTURBANCES):
        return None  # a disturbed score is expected to be lower
    if len(rewards) < _FEWEST_TRAINING_EPISODES or is_cut or not np.isfinite(rewards).all():
        return None
    return {
        "episodes": len(rewards),
        "mean": float(rewards.mean()),
        "lower_quartile": float(np.percentile(rewards, 25)),
        "lowest": float(rewards.min()),
    }


def _flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif isinstance(value, dict):
            for key, each in value.items():
                text = each if isinstance(each, str) else json.dumps(stored(each))
                yield from (flag(name), f"{key}={text}")
        elif value is not None:
            for each in value if isinstance(value, (list, tuple)) else [value]:
                yield from (flag(name), each if isinstance(each, str) else json.dumps(stored(each)))
