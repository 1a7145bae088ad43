"""Let `--max-steps` replace a lower limit that Gymnasium's `TimeLimit` keeps."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.old_gym import layers

ARGUMENT = "max_episode_steps"
LIFTED = "limit_lifted_from"
"""A fact of the simulator. It sets a run apart from one in which the lower limit held."""
FACTS = "lanewise_facts"
"""An attribute of a plug-in's factory: what else its environments' results depend on."""

_LIMIT = "_max_episode_steps"


def should_lift(limit: int | None, recipe: EnvRecipe, argument: str = ARGUMENT) -> bool:
    """Return whether the limit is below `--max-steps`, and the user's `argument` did not set it."""
    return bool(limit and limit < (recipe.max_steps or 0) and argument not in recipe.arguments)


def lift(env: Any, recipe: EnvRecipe) -> list[Any]:
    """Raise the lower `TimeLimit`s of a new environment to `--max-steps`, and return them."""
    low = [each for each in layers(env) if should_lift(_limit_of(each), recipe)]
    if not all(map(is_time_limit, low)):  # the environment's own code would still end it
        return []
    for layer in low:
        setattr(layer, _LIMIT, recipe.max_steps)
        layer._cached_spec = None  # wrappers that tell the agent the time read the limit there
    return low


def switch_off(time_limit: Any) -> None:
    setattr(time_limit, _LIMIT, sys.maxsize)


def is_time_limit(layer: Any) -> bool:
    return any(base.__name__ == "TimeLimit" for base in type(layer).__mro__)


def facts_for(make: Any, recipe: EnvRecipe) -> dict[str, Any]:
    """Return the facts that are known before an environment is built."""
    facts = dict(getattr(make, "__dict__", {}).get(FACTS, {}))
    for library in filter(None, map(sys.modules.get, ("gymnasium", "gym"))):
        if recipe.max_steps and getattr(make, "func", None) is library.make:
            with suppress(library.error.Error):  # building it will say what is wrong
                spec = library.spec(env) if isinstance(env := make.args[0], str) else env
                if should_lift(spec.max_episode_steps, recipe):
                    facts[LIFTED] = spec.max_episode_steps
    return facts


def _limit_of(layer: Any) -> int | None:
    limit = getattr(layer, "__dict__", {}).get(_LIMIT)
    return limit if type(limit) is int else None
