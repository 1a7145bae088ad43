"""Gymnasium environments that are built with other arguments, attributes or physics than usual.

An environment is only ever altered as it is built. An episode with other values gets a new one, so
nothing has to be undone, and nothing can leak from one episode to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch.steps import Info
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.entry_points import first_answer
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.simulators.attributes import Attribute
from lanewise_lanes.simulators.gymnasium import GymnasiumSlice
from lanewise_lanes.simulators.gymnasium_names import builder
from lanewise_lanes.simulators.old_gym import layers
from lanewise_lanes.simulators.one_by_one import StepResult
from lanewise_lanes.system import garbage
from lanewise_lanes.system.progress import Phase
from lanewise_lanes.wire.conditions import NEUTRAL, SCALES
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.spaces import describe

Check = Callable[[], None]  # raises `Halt` if the environment has undone an alteration


class AlteredSlice(GymnasiumSlice):
    """Follows `recipe.alterations`. The agent is told of the spaces of the usual environment."""

    def __init__(self, make: Callable[..., Any], count: int, recipe: EnvRecipe) -> None:
        super().__init__(make, count, recipe)
        if not self.traits.can_rebuild:
            raise InputError(f"{min(recipe.alterations)} needs an id or a factory, not an instance")
        self.traits = replace(self.traits, alters_builds=True)
        self._make = make
        self._attributes: list[Attribute] | None = None  # until the usual environment is built
        self._wanted = self._values_of({})  # by the next build
        self._built_with: dict[int, dict[str, Any]] = {}
        self._checks: dict[int, list[Check]] = {}
        if None in recipe.alterations.values():
            garbage.before_many_closings()

    def build(self, slot: int) -> None:
        if self._attributes is None:
            super().build(slot)
            try:
                names = _keys_of(self._recipe.alterations, "env_attr")
                self._attributes = [Attribute(self._envs[slot], name) for name in names]
            finally:
                self.close(slot)
        super().build(slot)

    def build_one(self, slot: int) -> None:
        if self._attributes is None:
            return super().build_one(slot)
        values, recipe = self._wanted, self._recipe
        arguments = {**recipe.arguments, **_keys_of(values, "env_arg")}
        self._build = builder(replace(recipe, arguments=arguments), self._make)
        own = _keys_of(values, "env_attr")
        with ExitStack() as stack:
            pins = [stack.enter_context(a.pinned(own.get(a.name))) for a in self._attributes]
            super().build_one(slot)
        env = self._envs[slot]
        self._checks[slot] = [partial(pin.check, pin.settle(env)) for pin in pins]
        if names := [name for name in SCALES if name in recipe.alterations]:
            self._checks[slot].append(_scale(env, {name: values.get(name) for name in names}))
        if _forms_of(env) != _forms_of(self.traits):
            raise InputError(
                f"with {', '.join(f'{k}={v!r:.80}' for k, v in values.items())}, observations or "
                "actions have another shape; play each value as a task, with --vary env_arg.KEY"
            )
        self._built_with[slot] = values

    def _start(self, arguments: tuple[int, Grant, Any]) -> StepResult:
        slot, grant, _ = arguments
        usual, self._wanted = self._wanted, self._values_of(grant.get("condition", {}))
        try:
            # Their texts, since 1, 1.0 and True are equal.
            if not self.rebuilds and repr(self._wanted) != repr(self._built_with.get(slot)):
                self.close(slot)
                garbage.after_closing()
                with self.progress.aside(Phase.BUILDING, slot):
                    self.build(slot)
            return super()._start(arguments)
        finally:
            self._wanted = usual

    def reset_one(self, slot: int, grant: Grant, options: Any) -> tuple[Any, Info]:
        result = super().reset_one(slot, grant, options)
        for check in self._checks[slot]:
            check()
        return result

    def close(self, slot: int) -> None:
        self._built_with.pop(slot, None)
        self._checks.pop(slot, None)
        super().close(slot)

    def _values_of(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """Return the task's values with an episode's own. One that is left out is as usual."""
        given = self._recipe.alterations
        fixed = {name: value for name, value in given.items() if value is not None}
        return {**fixed, **{name: drawn[name] for name in given if name in drawn}}


def _keys_of(values: Mapping[str, Any], setting: str) -> dict[str, Any]:
    parts = ((name.partition("."), value) for name, value in values.items())
    return {key: value for (own, _, key), value in parts if own == setting}


def _scale(env: Any, scales: dict[str, Any]) -> Check:
    scales = {name: NEUTRAL[name] if each is None else each for name, each in scales.items()}
    check: Check | None = first_answer("scale_model", list(layers(env))[-1], scales)
    if check is None:
        raise InputError(
            f"--{min(scales).replace('_', '-')} changes a physics engine's model, and this "
            "environment holds none that Lanewise knows; give --env-attr or --env-arg"
        )
    return check


def _forms_of(holder: Any) -> Any:
    """Return the spaces without their bounds, which may well follow an attribute."""

    def form(part: Any) -> Any:
        if isinstance(part, dict):
            bounds = ("low", "high") if part.get("kind") == "Box" else ()
            return {key: form(each) for key, each in part.items() if key not in bounds}
        if isinstance(part, list):
            return list(map(form, part))
        return part.tolist() if isinstance(part, np.ndarray) else part

    return form([describe(holder.observation_space), describe(holder.action_space)])
