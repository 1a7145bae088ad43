"""Noise, sticky actions and delay. docs/suites.md specifies them, so that they repeat exactly.

Each draws from a generator of the episode's own, the same amount at every step. So two agents meet
the same disturbances, and turning one on does not change another.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.masks import parts_of
from lanewise_lanes.batch.steps import MASK_KEY, Steps
from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Grant, Space
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import plain


@value_class
class Disturbances:
    """The settings of the same names. One that is 0 is off."""

    observation_noise: float
    action_noise: float
    sticky_actions: float
    action_delay: int
    max_steps: int  # no disturbance, but it tells which observation is the last

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Disturbances:
        return cls(*[settings.get(field.name) or 0 for field in fields(cls)])

    def __bool__(self) -> bool:
        return any(value for name, value in vars(self).items() if name != "max_steps")


class _Disturbed:
    """The generators of one attempt, and the actions that it still has to play."""

    def __init__(self, seed: int | None) -> None:
        # An agent's generator is `[seed, 1 + seat]`, and an environment's is `[seed, 0]`.
        self.observations, self.actions, self.sticking = (
            np.random.default_rng(None if seed is None else [seed, 0, number])
            for number in (1, 2, 3)
        )
        self.delayed: deque[Any] = deque()
        self.previous: Any = None
        self.steps = -1  # counted only for observation noise, and so that a reset makes it 0


class WithDisturbances(SliceWrapper):
    """Changes what the agent sees and what the simulator gets: delay, then sticking, then noise."""

    def __init__(self, inner: BaseSlice, disturbances: Disturbances, is_game: bool) -> None:
        super().__init__(inner)
        self._given = disturbances
        self._replays_actions = bool(disturbances.sticky_actions or disturbances.action_delay)
        self._refuses_masks = self._replays_actions and inner.traits.masks_are_rules
        self._episodes: dict[int, _Disturbed] = {}
        self._seen: Space = {}
        self._actions: Space = {}
        if self._replays_actions and is_game:
            raise InputError(_OLD_ACTIONS)
        if self.traits.action_space is not None:  # else the first build tells
            self._learn_spaces()

    def build(self, slot: int) -> None:
        self.inner.build(slot)
        if not self._seen:
            self._learn_spaces()

    def _learn_spaces(self) -> None:
        seen, actions = describe(self.traits.observation_space), describe(self.traits.action_space)
        for name, space in (("observation", seen), ("action", actions)):
            if getattr(self._given, f"{name}_noise") and not _has_floats(space):
                raise InputError(
                    f"--{name}-noise is added to floating-point numbers, and this environment's "
                    f"{name}s have none; leave it out"
                )
        self._seen, self._actions = seen, actions

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        self._episodes.update(zip(slots.tolist(), (_Disturbed(each["seed"]) for each in grants)))
        return self._as_seen(self.inner.reset(slots, grants, options))

    def step(self, slots: Any, actions: Any) -> Steps:
        if self._replays_actions or self._given.action_noise:
            episodes = map(self._episodes.__getitem__, slots.tolist())
            actions = list(map(self._as_played, episodes, columns.as_list(actions)))
        return self._as_seen(self.inner.step(slots, actions))

    def _as_played(self, episode: _Disturbed, action: Any) -> Any:
        given = self._given
        if given.action_delay:  # the first action is held until the second is due
            episode.delayed.append(action)
            is_due = len(episode.delayed) > given.action_delay
            action = episode.delayed.popleft() if is_due else episode.delayed[0]
        if given.sticky_actions:
            if episode.sticking.random() < given.sticky_actions and episode.previous is not None:
                action = episode.previous
            episode.previous = action

        def with_noise(part: Any, box: Space) -> Any:
            noise = given.action_noise * episode.actions.standard_normal(box["shape"])
            return np.asarray(np.clip(part + noise, box["low"], box["high"]), part.dtype)

        action = plain(action, copy.copy)  # a simulator may write into it
        return _map_floats(self._actions, action, with_noise) if given.action_noise else action

    def _as_seen(self, steps: Steps) -> Steps:
        if self._refuses_masks and steps.column(MASK_KEY) is not None:
            raise Halt(_OLD_ACTIONS)
        if not self._given.observation_noise:
            return steps
        seen, errors = [], {}
        has_ended = steps.terminated | steps.truncated
        for index, slot in enumerate(steps.slots.tolist()):
            seen.append(steps.observation(index))
            episode = self._episodes[slot]
            episode.steps += 1
            if has_ended[index] or 0 < self._given.max_steps <= episode.steps:
                continue  # the agent never sees the last observation, which may be None
            try:
                seen[-1] = self._with_noise(episode.observations, seen[-1])
            except USER_ERRORS as error:
                errors[index] = error
        steps.observations = seen
        return steps.failing(errors, "bad_observation")

    def _with_noise(self, generator: np.random.Generator, observation: Any) -> Any:
        def with_noise(part: Any, box: Space) -> Any:
            noise = self._given.observation_noise * generator.standard_normal(np.shape(part))
            return np.asarray(np.asarray(part) + noise, box["dtype"])

        return _map_floats(self._seen, observation, with_noise)


_OLD_ACTIONS = (
    "--sticky-actions and --action-delay play an old action, which may not be legal in a game or "
    "under an action mask; leave them out"
)


def _map_floats(space: Space, value: Any, change: Callable[[Any, Space], Any]) -> Any:
    """Return the value with each Box of floats changed, in the order of the space."""
    if space["kind"] in ("Dict", "Tuple"):
        parts = {key: _map_floats(part, value[key], change) for key, part in _parts_of(space)}
        return {**value, **parts} if space["kind"] == "Dict" else tuple(parts.values())
    return change(value, space) if _has_floats(space) else value


def _parts_of(space: Space) -> list[tuple[Any, Space]]:
    """Return the parts that may get noise. A mask may be made of floats, but is no measurement."""
    return [(key, part) for key, part in parts_of(space) if key != MASK_KEY]


def _has_floats(space: Space) -> bool:
    if space["kind"] in ("Dict", "Tuple"):
        return any(_has_floats(part) for _, part in _parts_of(space))
    return bool(space["kind"] == "Box" and space["dtype"].startswith("float"))
