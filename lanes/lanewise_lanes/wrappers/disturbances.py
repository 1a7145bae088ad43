"""Disturb what the agent sees and does. docs/suites.md specifies how, so that it repeats exactly.

Each disturbance draws from a generator of the episode's own, the same amount at every step. So two
agents meet the same disturbances, and turning one on does not change another.
"""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, Callable

import numpy as np

from lanewise_lanes.adapters.chain import infer_space
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.masks import parts_of
from lanewise_lanes.batch.steps import MASK_KEY, Steps
from lanewise_lanes.errors import Halt, InputError
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.wire.conditions import AMOUNTS, IMAGE_SETTINGS
from lanewise_lanes.wire.messages import Grant, Space
from lanewise_lanes.wire.spaces import STACKED_KINDS, describe
from lanewise_lanes.wire.values import plain
from lanewise_lanes.wrappers import images

Path = tuple[Any, ...]  # the keys that lead to a part of an observation

_NAMES = (*AMOUNTS, "instruction")
_OF_ACTIONS = frozenset({"action_delay", "sticky_actions", "action_noise"})
# An agent's generator is `[seed, 1 + seat]`, and an environment's is `[seed, 0]`.
_STREAMS = {
    "observation_noise": 1, "action_noise": 2, "sticky_actions": 3, "image_shift": 4,
    "image_patch": 5, "image_drop": 6, "instruction": 7,
}  # fmt: skip
_INSTRUCTION_KEY = re.compile("instruction|prompt|task|mission|language", re.IGNORECASE)


def disturbances_on(settings: Mapping[str, Any]) -> list[str]:
    """Return the names of those that the task gives, or that are drawn for each episode."""
    return [name for name in _NAMES if settings.get(name) or name in (settings.get("sample") or ())]


class _Disturbed:
    """One attempt's disturbances, with all that they remember of it."""

    def __init__(self, seed: int | None, given: dict[str, Any]) -> None:
        """`given` has the disturbances that are on in this episode."""
        self._given = given
        self._draws = {
            name: np.random.default_rng(None if seed is None else [seed, 0, _STREAMS[name]])
            for name in given.keys() & _STREAMS.keys()
        }
        self.steps = -1  # counted only if observations are disturbed, so that a reset makes it 0
        self._actions: deque[Any] = deque(maxlen=given.get("action_delay", 0) + 1)
        self._observations: deque[Any] = deque(maxlen=given.get("observation_delay", 0) + 1)
        self._previous_action: Any = None
        self._cameras: dict[Path, Callable[[Any], Any]] = {}
        self._frames: dict[Path, Any] = {}  # the latest that were not dropped
        self._instruction: tuple[Path, str] | None = None

    def played(self, action: Any, space: Space) -> Any:
        self._actions.append(action)
        action = self._actions[0]  # the first action is held until the second is due
        if chance := self._given.get("sticky_actions"):
            sticks = self._draws["sticky_actions"].random() < chance
            if sticks and self._previous_action is not None:
                action = self._previous_action
            self._previous_action = action
        action = plain(action, copy.copy)  # a simulator may write into it
        if "action_noise" not in self._given:
            return action

        def with_noise(part: Any, box: Space) -> Any:
            noisy = part + self._noise("action_noise", box["shape"])
            return np.asarray(np.clip(noisy, box["low"], box["high"]), part.dtype)

        return _map_floats(space, action, with_noise)

    def seen(self, observation: Any, space: Space) -> Any:
        if not self.steps:
            self._begin(observation, space)
        if self._cameras:
            chance = self._given.get("image_drop")
            is_dropped = chance and self._draws["image_drop"].random() < chance
            for path, camera in self._cameras.items():
                if not (is_dropped and self.steps):
                    self._frames[path] = camera(np.array(reduce(getitem, path, observation)))
                observation = _with_part(observation, path, self._frames[path])
        if self._instruction is not None:
            path, wording = self._instruction
            usual = reduce(getitem, path, observation)
            texts = [wording.replace("{instruction}", each) for each in _as_texts(usual)]
            worded = texts[0] if isinstance(usual, str) else type(usual)(texts)
            observation = _with_part(observation, path, worded)
        if "observation_noise" in self._given:
            observation = _map_floats(space, observation, self._with_noise)
        return self._delayed(observation) if "observation_delay" in self._given else observation

    def _begin(self, observation: Any, space: Space) -> None:
        """Find the images and the instruction, and draw what holds for the whole episode."""
        if names := [name for name in IMAGE_SETTINGS if name in self._given]:
            for path, part in _leaves(space):
                if part["kind"] == "Other":  # an undeclared space may still hold images
                    found = _leaves(infer_space(reduce(getitem, path, observation)), path)
                else:
                    found = iter([(path, part)])
                for own_path, box in found:
                    if form := images.Format.of(box):
                        self._cameras[own_path] = self._camera(form, box["dtype"])
            if not self._cameras:
                raise Halt(_no_image(names[0]))
        if wordings := _as_texts(self._given.get("instruction")):
            chosen = wordings[int(self._draws["instruction"].integers(len(wordings)))]
            self._instruction = _instruction_in(observation), chosen

    def _camera(self, form: images.Format, dtype: str) -> Callable[[Any], Any]:
        shift, blur, brightness, patch, _ = map(self._given.get, IMAGE_SETTINGS)
        turn = self._draws["image_shift"].random() if shift else 0.0
        top, left = self._draws["image_patch"].random(2) if patch else (0.0, 0.0)

        def disturbed(image: Any) -> Any:
            if shift:
                image = images.shifted(image, form, shift, turn)
            if blur:
                image = images.blurred(image, form, blur)
            if brightness:
                image = images.brightened(image, form, brightness)
            if patch:
                image = images.covered(image, form, patch, (top, left))
            return images.rounded(image, dtype)

        return disturbed

    def _noise(self, name: str, shape: Any) -> Any:
        return self._given[name] * self._draws[name].standard_normal(shape)

    def _with_noise(self, part: Any, box: Space) -> Any:
        noise = self._noise("observation_noise", np.shape(part))
        return np.asarray(np.asarray(part) + noise, box["dtype"])

    def _delayed(self, observation: Any) -> Any:
        self._observations.append(plain(observation, copy.deepcopy))
        old = plain(self._observations[0], copy.deepcopy)  # an adapter may write into it
        has_mask = isinstance(observation, Mapping) and MASK_KEY in observation
        return {**old, MASK_KEY: observation[MASK_KEY]} if has_mask else old


class WithDisturbances(SliceWrapper):
    """Changes what the agent sees and what the simulator gets."""

    def __init__(self, inner: BaseSlice, settings: Mapping[str, Any], is_game: bool) -> None:
        super().__init__(inner)
        self._settings, self._on = settings, disturbances_on(settings)
        replays_actions = not {"sticky_actions", "action_delay"}.isdisjoint(self._on)
        self._changes_actions = not _OF_ACTIONS.isdisjoint(self._on)
        self._changes_observations = not _OF_ACTIONS.issuperset(self._on)
        self._refuses_masks = replays_actions and inner.traits.masks_are_rules
        self._episodes: dict[int, _Disturbed] = {}
        self._seen: Space = {}
        self._actions: Space = {}
        if replays_actions and is_game:
            raise InputError(_OLD_ACTIONS)
        if is_game and not {"observation_delay", "image_drop"}.isdisjoint(self._on):
            raise InputError(
                "--observation-delay and --image-drop show an old observation, which in a game "
                "may be another seat's; leave them out"
            )
        if self.traits.action_space is not None:  # else the first build tells
            self._learn_spaces()

    def build(self, slot: int) -> None:
        self.inner.build(slot)
        if not self._seen:
            self._learn_spaces()

    def _learn_spaces(self) -> None:
        seen, actions = describe(self.traits.observation_space), describe(self.traits.action_space)
        for name, space in (("observation", seen), ("action", actions)):
            if f"{name}_noise" in self._on and not any(_is_float(p) for _, p in _leaves(space)):
                raise InputError(
                    f"--{name}-noise is added to floating-point numbers, and this environment's "
                    f"{name}s have none; leave it out"
                )
        parts = [part for _, part in _leaves(seen)]
        if not any(part["kind"] == "Other" or images.Format.of(part) for part in parts):
            for name in filter(IMAGE_SETTINGS.__contains__, self._on):
                raise InputError(_no_image(name))
        if "instruction" in self._on and all(part["kind"] in STACKED_KINDS for part in parts):
            raise InputError(_NO_TEXT)
        self._seen, self._actions = seen, actions

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        for slot, grant in zip(slots.tolist(), grants):
            drawn = grant.get("condition", {})
            values = {name: drawn.get(name, self._settings.get(name)) for name in self._on}
            self._episodes[slot] = _Disturbed(grant["seed"], {k: v for k, v in values.items() if v})
        return self._as_seen(self.inner.reset(slots, grants, options))

    def step(self, slots: Any, actions: Any) -> Steps:
        if self._changes_actions:
            chosen = zip(slots.tolist(), columns.as_list(actions))
            actions = [self._episodes[slot].played(each, self._actions) for slot, each in chosen]
        return self._as_seen(self.inner.step(slots, actions))

    def _as_seen(self, steps: Steps) -> Steps:
        if self._refuses_masks and steps.column(MASK_KEY) is not None:
            raise Halt(_OLD_ACTIONS)
        if not self._changes_observations:
            return steps
        seen, errors, max_steps = [], {}, self._settings["max_steps"] or 0
        has_ended = steps.terminated | steps.truncated
        for index, slot in enumerate(steps.slots.tolist()):
            seen.append(steps.observation(index))
            episode = self._episodes[slot]
            episode.steps += 1
            if has_ended[index] or 0 < max_steps <= episode.steps:
                continue  # the agent never sees the last observation, which may be None
            try:
                seen[-1] = episode.seen(seen[-1], self._seen)
            except USER_ERRORS as error:
                errors[index] = error
        steps.observations = seen
        return steps.failing(errors, "bad_observation")


_NO_TEXT = (
    "--instruction replaces the text in an observation, and this environment's observations have "
    "none; leave it out, and give an --adapter such as AddText the wording"
)
_OLD_ACTIONS = (
    "--sticky-actions and --action-delay play an old action, which may not be legal in a game or "
    "under an action mask; leave them out"
)


def _no_image(name: str) -> str:
    return (
        f"--{name.replace('_', '-')} changes images, and this environment's observations have "
        "none. An image is a Box of uint8 from 0 to 255, or of floats from 0 to 1 with an axis of "
        "channels. Leave it out, or add one with a --wrapper such as AddRenderObservation"
    )


def _instruction_in(observation: Any) -> Path:
    """Return the path of the observation's only text or, of several, the one named like a task."""
    paths = [path for path, _ in _leaves(infer_space(observation))]
    texts = [path for path in paths if _as_texts(reduce(getitem, path, observation))]
    named = texts if len(texts) == 1 else [p for p in texts if _INSTRUCTION_KEY.search(str(p))]
    if not texts:
        raise Halt(_NO_TEXT)
    if len(named) != 1:
        listed = ", ".join(".".join(map(str, path)) for path in texts)
        raise Halt(
            f"--instruction cannot tell which of these texts to replace ({listed:.300}); "
            "have a --wrapper name just one of them instruction, prompt or task"
        )
    return named[0]


def _as_texts(value: Any) -> Sequence[str]:
    """Return text as a list of one, a list of texts as it is, and anything else as none."""
    values = value if isinstance(value, (list, tuple)) else [value]
    return values if all(isinstance(each, str) for each in values) else ()


def _leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if space["kind"] in ("Dict", "Tuple"):
        for key, part in _parts_of(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _with_part(value: Any, path: Path, part: Any) -> Any:
    """Return the value with this part replaced, and leave the environment's own containers."""
    if not path:
        return part
    own = _with_part(value[path[0]], path[1:], part)
    if isinstance(value, Mapping):
        return {**value, path[0]: own}
    return (*value[: path[0]], own, *value[path[0] + 1 :])


def _map_floats(space: Space, value: Any, change: Callable[[Any, Space], Any]) -> Any:
    """Return the value with each Box of floats changed, in the order of the space."""
    if space["kind"] in ("Dict", "Tuple"):
        parts = {key: _map_floats(part, value[key], change) for key, part in _parts_of(space)}
        return {**value, **parts} if space["kind"] == "Dict" else tuple(parts.values())
    return change(value, space) if _is_float(space) else value


def _parts_of(space: Space) -> list[tuple[Any, Space]]:
    """Return the parts that may be disturbed. A mask may hold floats, but is no measurement."""
    return [(key, part) for key, part in parts_of(space) if key != MASK_KEY]


def _is_float(space: Space) -> bool:
    return bool(space["kind"] == "Box" and space["dtype"].startswith("float"))
