"""Which kind of slice an environment calls for."""

from __future__ import annotations

import importlib.util
from typing import Any

from lanewise_lanes.errors import InputError
from lanewise_lanes.job import EnvRecipe
from lanewise_lanes.simulators.custom import CustomSlice, is_custom
from lanewise_lanes.simulators.interface import BaseSlice

_MODULES = {"weiss": "weiss_sim", "envpool": "envpool", "pettingzoo": "pettingzoo"}


def split_scheme(env: Any) -> tuple[str, str]:
    """`weiss`, `envpool` or `pettingzoo`, and the rest of the name. Else both are empty."""
    scheme, colon, rest = env.partition(":") if isinstance(env, str) else ("", "", "")
    return (scheme, rest) if colon and scheme in _MODULES else ("", "")


def load_slice(recipe: EnvRecipe, slots: int) -> BaseSlice:
    scheme, name = split_scheme(recipe.env)
    if not scheme:
        from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
        from lanewise_lanes.simulators.gymnasium_names import maker, register

        register(recipe.registry)
        make = maker(recipe.env)
        if not is_custom(make):
            return GymnasiumSlice(recipe, make)
    elif importlib.util.find_spec(_MODULES[scheme]) is None:
        package = _MODULES[scheme].replace("_", "-")
        raise InputError(f"environment {recipe.env!r} needs a package: pip install {package}")
    if recipe.reset is not None:
        raise InputError("--reset needs a Gymnasium environment")
    if scheme == "pettingzoo":
        from lanewise_lanes.simulators.pettingzoo import PettingZooSlice

        return PettingZooSlice(name, recipe)
    if recipe.wrappers:
        raise InputError("a batched simulator takes no --wrapper; use --env-arg or --adapter")
    if scheme == "weiss":
        from lanewise_lanes.simulators.weiss import WeissSlice

        return WeissSlice(name, slots, recipe.arguments)
    if scheme == "envpool":
        from lanewise_lanes.simulators.envpool import EnvPoolSlice

        return EnvPoolSlice(name, recipe.arguments)
    return CustomSlice(make, slots, recipe)
