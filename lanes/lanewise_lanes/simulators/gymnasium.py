"""A slice of Gymnasium environments, stepped one after another."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from operator import length_hint
from types import FunctionType
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch.steps import MASK_KEY, Info, Steps
from lanewise_lanes.loading.entry_points import first_answer, hooks
from lanewise_lanes.loading.job import EnvRecipe
from lanewise_lanes.loading.sources import top_of
from lanewise_lanes.simulators.gymnasium_names import (
    builder,
    find_function,
    is_instance,
    library_of,
)
from lanewise_lanes.simulators.interface import Renders, Traits
from lanewise_lanes.simulators.old_gym import OldEnv, layers
from lanewise_lanes.simulators.one_by_one import Call, OneByOne, StepResult
from lanewise_lanes.simulators.rendering import focus, focused, prefer_headless_gl, release
from lanewise_lanes.simulators.step_limit import facts_for
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.system.watchdog import MARK
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.spaces import describe

# With the same seed and actions, a used one of these plays differently from a new one.
LEAKS_STATE = frozenset({"BipedalWalker"})
# The modules of environments that are known to play alike, new or used.
_KNOWN_SOUND = "gymnasium.envs.classic_control.", "gymnasium.envs.mujoco."

WRAPPER_CLASSES = "lanewise wrapper classes"  # an attribute that no environment has
EPISODE = "lanewise_episode"  # an environment that has this attribute learns its episode's number

_CHECKERS = frozenset({"PassiveEnvChecker", "OrderEnforcing"})
_MONITORS = frozenset({"RecordEpisodeStatistics", "Monitor"})


def seed_globals(seed: int | None) -> None:
    """Seed the global generators where episodes have no state of their own, as in a pool."""
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002


class GymnasiumSlice(OneByOne, Renders):
    def __init__(self, make: Callable[..., Any], count: int, recipe: EnvRecipe) -> None:
        self._recipe = recipe
        self.traits = Traits(
            count,
            is_batched=False,
            can_rebuild=not is_instance(recipe.env),
            masks_are_rules=False,
            facts=facts_for(make, recipe),
        )
        if recipe.video or recipe.arguments.get("render_mode"):
            prefer_headless_gl()
        self._reset = recipe.reset and find_function(recipe.reset)
        self._build = builder(recipe, make)
        self._is_as_registered = library_of(make) == "gymnasium" and not (
            recipe.wrappers or recipe.reset
        )
        self._envs: dict[int, Any] = {}
        self._action_spaces: dict[int, Any] = {}  # as each was built
        self._steps: dict[int, Iterator[Call]] = {}  # the function for each step to come
        self._uncounted: dict[int, Iterator[Call]] = {}  # what is left of `_bare_steps`
        self._is_plain = False
        self._start_profiler: Callable[[], None] | None = None  # once all are closed
        self._monitor: str | None = None
        self._doubt: str | None = None

    def build_one(self, slot: int) -> None:
        env = self._envs[slot] = self._build()
        self._action_spaces[slot] = env.action_space
        if self.traits.action_space is None:
            self._learn_from(env)
            recipe = self._recipe  # a pool's caller, or an alteration, may change one of them
            if self._is_plain and recipe.is_seeded and not (recipe.alterations or self.fresh):
                self._build = first_answer("twins_of", list(layers(env))) or self._build
        if self.traits.is_known_sound:
            _skip_checkers(env)
            # A pool's caller may read the times, and so may a program with a lane in its thread.
            if self._recipe.is_seeded and MARK in os.environ:
                undo = first_answer("stop_profiler", env.unwrapped)
                self._start_profiler = self._start_profiler or undo

    def _learn_from(self, env: Any) -> None:
        classes = {base.__name__ for layer in layers(env) for base in type(layer).__mro__}
        limits = (
            vars(layer).get("_max_episode_steps")
            for layer in layers(env)
            if hasattr(layer, "__dict__")
        )
        self.traits = replace(
            self.traits,
            observation_space=env.observation_space,
            action_space=env.action_space,
            has_step_limit=bool(classes & {"TimeLimit", *hooks("class_with_step_limit")}),
            own_limit=min((each for each in limits if type(each) is int), default=None),
            is_known_sound=self._is_as_registered and _is_known_sound(env),
        )
        self._is_plain = self.traits.is_known_sound and not env.render_mode
        leaks = bool(classes & LEAKS_STATE) and self.traits.can_rebuild
        self.fresh = leaks if self._recipe.fresh is None else self._recipe.fresh
        if "RawScore" not in classes:  # which scores the bare environment
            self._monitor = min(classes & _MONITORS, default=None)
        self._doubt = first_answer("doubt_of_wrappers", classes)

    def reset_one(self, slot: int, grant: Grant, options: Any) -> tuple[Any, Info]:
        env, seed = self._envs[slot], grant["seed"]
        if self.generators is None:
            seed_globals(seed)
        if self._is_plain:  # all the rest is for what it is known not to do
            self._steps[slot] = self._bare_steps(slot, env)
            return env.reset(seed=seed, options=options)  # type: ignore[no-any-return]
        focus(env)
        if hasattr(bare := getattr(env, "unwrapped", env), EPISODE):
            setattr(bare, EPISODE, grant["episode"])
        if self._reset:
            result = self._reset(env, grant["episode"], seed)
        else:
            result = env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise BadValue("reset_error", "reset must return an observation and an info dict")
        observation, info = result
        if self.generators and (space := env.action_space) is not self._action_spaces[slot]:
            _check_is_unchanged(self._action_spaces[slot], space)
            self._action_spaces[slot] = space
        step = focused(env, env.step)
        looks = self._recipe.masks and MASK_KEY not in info
        read_mask = _mask_reader(env, observation) if looks else None
        if read_mask is not None:
            step, info = _with_mask(step, read_mask), {**info, MASK_KEY: read_mask(observation)}
        self._steps[slot] = repeat(step)
        return observation, info

    def _bare_steps(self, slot: int, env: Any) -> Iterator[Call]:
        """Return an episode's steps. All but the last pass over `TimeLimit`, which only counts."""
        if type(env).__name__ != "TimeLimit":
            return repeat(env.step)

        def last(action: Any) -> StepResult:
            self._count_steps(slot)
            return env.step(action)  # type: ignore[no-any-return]

        self._uncounted[slot] = repeat(env.env.step, env._max_episode_steps - 1)
        return chain(self._uncounted[slot], [last])

    def _count_steps(self, slot: int) -> None:
        """Tell `TimeLimit` of the steps that passed over it, and leave the rest to it."""
        if (left := self._uncounted.pop(slot, None)) is not None:
            env = self._envs[slot]
            env._elapsed_steps = env._max_episode_steps - 1 - length_hint(left)
            self._steps[slot] = repeat(env.step)

    def step_calls(self, slots: list[int], actions: list[Any]) -> tuple[Iterable[Call], list[Any]]:
        return map(next, map(self._steps.__getitem__, slots)), actions

    def replace_step(self, slot: int, call: Call) -> None:
        """Have the slot's steps make this call instead, until it is reset."""
        self._count_steps(slot)
        self._steps[slot] = repeat(call)

    def remark(self, last: Steps, index: int, total_reward: float, steps: int) -> str | None:
        """Return a warning about the episode that ended in this row, or None."""
        if self._monitor is None:
            return self._doubt
        terminated, info = last.terminated[index], last.info(index)
        inner = info.get("episode")
        if isinstance(inner, Mapping) and "r" in inner and "l" in inner:
            same = math.isclose(inner["r"], total_reward, rel_tol=1e-4, abs_tol=1e-4)
            differs = not same or inner["l"] != steps
        else:
            differs = bool(terminated)
        if not differs:
            return None
        return (
            f"the rewards or episode ends that {self._monitor} sees differ from those of the "
            "wrappers around it. Records hold what the outermost wrapper gave; remove wrappers "
            "that clip rewards or end episodes early to score the inner figures."
        )

    def close(self, slot: int) -> None:
        env = self._envs.pop(slot, None)  # none if building it again has failed
        self._steps.pop(slot, None)
        self._uncounted.pop(slot, None)
        if self._start_profiler and not self._envs:
            self._start_profiler()
        if self.traits.can_rebuild and hasattr(env, "close"):
            release(env)
            env.close()

    def frame(self, slot: int) -> Any:
        focus(self._envs[slot])
        return self._envs[slot].render()

    def attribute(self, slot: int, name: str) -> Any:
        if name == WRAPPER_CLASSES:
            return [
                class_name(b) for layer in layers(self._envs[slot]) for b in type(layer).__mro__
            ]
        focus(self._envs[slot])
        return getattr(self._holder(slot, name), name)

    def set_attribute(self, slot: int, name: str, value: Any) -> None:
        setattr(self._holder(slot, name), name, value)

    def _holder(self, slot: int, name: str) -> Any:
        """Return the outermost layer that has the attribute, else the bare environment."""
        self._count_steps(slot)  # since the user may look at the count, or change the limit
        own = [layer for layer in layers(self._envs[slot]) if not isinstance(layer, OldEnv)]
        return next((layer for layer in own if hasattr(layer, name)), own[-1])


def class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_known_sound(env: Any) -> bool:
    """Return whether `make` built a known class, with none but its own three wrappers."""
    *wrappers, bare = layers(env)
    entry_point = getattr(getattr(bare, "spec", None), "entry_point", None)
    sound = (*_KNOWN_SOUND, *hooks("sound_module"))
    is_known = isinstance(entry_point, str) and entry_point.startswith(sound)
    has_no_others = {type(each).__name__ for each in wrappers} <= {"TimeLimit", *_CHECKERS}
    return is_known and has_no_others and not any(map(_is_patched, layers(env)))


def _is_patched(layer: Any) -> bool:
    """Return whether a method of its class has been replaced by another package's."""
    for kind in type(layer).__mro__:
        for member in vars(kind).values():
            origin = member.__globals__.get("__name__") if type(member) is FunctionType else None
            if origin and top_of(origin) != top_of(kind.__module__):
                return True
    return False


def _skip_checkers(env: Any) -> None:
    """Step past the wrappers that look for mistakes in an environment, or in the order of calls.

    They change nothing, and take a twentieth of a cheap step.
    """
    inner = None
    for layer in reversed(list(layers(env))):
        if type(layer).__name__ in _CHECKERS:
            layer.step = inner
        inner = layer.step


def _check_is_unchanged(built: Any, now: Any) -> None:
    if describe(now)["kind"] != "Other" and now != built:
        raise BadValue(
            "reset_error",
            f"reset changed action_space from {built} to {now}, and an agent is told of one space "
            "for all episodes; set it in the constructor, and mask actions that an episode lacks",
        )


def _mask_reader(env: Any, observation: Any) -> Callable[[Any], Any] | None:
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return lambda observation: observation[MASK_KEY]
    for layer in layers(env):
        method = getattr(layer, "action_masks", None)
        if callable(method):
            return lambda _: method()
    return None


def _with_mask(
    step: Callable[[Any], StepResult], read: Callable[[Any], Any]
) -> Callable[[Any], StepResult]:
    def step_with_mask(action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = step(action)
        if not (terminated or truncated):
            info = {MASK_KEY: read(observation), **info}
        return observation, reward, terminated, truncated, info

    return step_with_mask
