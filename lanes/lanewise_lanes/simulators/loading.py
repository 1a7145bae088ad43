"""Build the slice that an environment calls for."""

from __future__ import annotations

import time
from contextlib import nullcontext
from functools import partial

from lanewise_lanes.errors import InputError
from lanewise_lanes.loading import entry_points as plugins
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.arrays import ArrayAdapter, ArraySlice
from lanewise_lanes.simulators.custom import Slice, SliceAdapter
from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
from lanewise_lanes.simulators.gymnasium_names import defines, maker, register
from lanewise_lanes.simulators.interface import Simulator
from lanewise_lanes.simulators.one_by_one import OneByOne
from lanewise_lanes.simulators.vector import VectorSimulator, makes_vectors
from lanewise_lanes.system import memory
from lanewise_lanes.system.faults import as_input_error
from lanewise_lanes.system.generators import BUILD_SEED, SlotGenerators, Turn
from lanewise_lanes.system.progress import Progress

# An `ArraySlice` is built again with more slots if that is likely to take less than these.
_LIGHT_SECONDS, _LIGHT_BYTES = 0.1, 1 << 27


def load_slice(recipe: EnvRecipe, slots: int, most_slots: int, progress: Progress) -> Simulator:
    """Return a slice of `most_slots`, or of only `slots` if unused ones would be costly."""
    with Turn(BUILD_SEED) if recipe.is_seeded else nullcontext():
        slice_ = _load(recipe, slots, most_slots)
    slice_.generators = SlotGenerators() if recipe.is_seeded else None
    slice_.watch(progress)
    return slice_


def _load(recipe: EnvRecipe, slots: int, most_slots: int) -> Simulator:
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
    is_slice = bool({Simulator, Slice, ArraySlice}.intersection(bases))
    if not is_slice and plugin is None and makes_vectors(make, recipe):
        make, bases = partial(VectorSimulator, make), VectorSimulator.__mro__
    elif not is_slice:
        kind = GymnasiumSlice
        if recipe.alterations:
            from lanewise_lanes.simulators.altered import AlteredSlice

            kind = AlteredSlice
        envs = kind(make, most_slots, recipe)
        # A plug-in follows its simulator's own protocol, which builds once.
        envs.may_rebuild = envs.traits.can_rebuild and recipe.fresh is not False and plugin is None
        return envs
    for name in (each for each in recipe.alterations if not each.startswith("env_arg.")):
        raise InputError(
            f"{name} needs a Gymnasium environment in each slot, and this simulator holds all its "
            "slots together; give it an argument, with --env-arg or --vary env_arg.KEY"
        )
    if recipe.reset is not None:
        raise InputError("--reset needs a Gymnasium environment")
    if recipe.wrappers and OneByOne not in bases:
        raise InputError("a batched simulator takes no --wrapper; use --env-arg or --adapter")
    if Simulator in bases:
        return make(most_slots, recipe)  # type: ignore[no-any-return]
    if Slice in bases:
        return SliceAdapter(make, slots, recipe)
    started, size = time.perf_counter(), memory.in_use()
    slice_ = ArrayAdapter(make, slots, recipe)
    cost = max(
        (time.perf_counter() - started) / _LIGHT_SECONDS, (memory.in_use() - size) / _LIGHT_BYTES
    )
    if most_slots == slots or slice_.traits.steps_all or cost * most_slots / slots > 1:
        return slice_
    slice_.close_simulator()
    return ArrayAdapter(make, most_slots, recipe)
