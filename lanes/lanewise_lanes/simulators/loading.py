"""Build the slice that an environment calls for."""

from __future__ import annotations

from functools import partial

from lanewise_lanes import plugins
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import as_input_error
from lanewise_lanes.job import EnvRecipe
from lanewise_lanes.simulators.arrays import ArrayAdapter, ArraySlice
from lanewise_lanes.simulators.custom import CustomSlice, Slice
from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
from lanewise_lanes.simulators.gymnasium_names import defines, maker, register
from lanewise_lanes.simulators.interface import BaseSlice


def load_slice(recipe: EnvRecipe, slots: int) -> BaseSlice:
    register(recipe.registry)
    plugin, name = plugins.simulator_for(recipe.env)
    if plugin is None or defines(plugin.name, name):
        make = maker(recipe.env)
    else:
        find = plugin.load()
        with as_input_error(f"finding {recipe.env}"), plugin.explaining_imports():
            make = maker(find(name))
    built = make.func if isinstance(make, partial) else make
    bases = built.__mro__ if isinstance(built, type) else ()
    if not {BaseSlice, Slice, ArraySlice}.intersection(bases):
        return GymnasiumSlice(recipe, make)
    if recipe.reset is not None:
        raise InputError("--reset needs a Gymnasium environment")
    if recipe.wrappers and not (BaseSlice in bases and built.takes_wrappers):  # type: ignore[attr-defined]
        raise InputError("a batched simulator takes no --wrapper; use --env-arg or --adapter")
    if BaseSlice in bases:
        return make(slots, recipe)  # type: ignore[no-any-return]
    return (ArrayAdapter if ArraySlice in bases else CustomSlice)(make, slots, recipe)
