"""Notice a simulator whose episodes depend on what it played before.

The lane's first episode is on a new environment. Its actions are kept, and are played again on a
used one when the task ends. That costs no build, and any difference means that records depend on
which slot played them.
"""

from __future__ import annotations

import copy
import sys
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise_lanes import plugins
from lanewise_lanes.agents import columns
from lanewise_lanes.digest import value_bytes
from lanewise_lanes.faults import USER_ERRORS
from lanewise_lanes.job import EnvRecipe
from lanewise_lanes.progress import Phase
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.simulators.steps import Steps
from lanewise_lanes.wire.messages import Grant

_MOST_STEPS = 10_000


def is_simulators_own(recipe: EnvRecipe, users_files: Collection[str]) -> bool:
    """Return whether the environment is a registered id, with none of the user's code in it."""
    name = getattr(recipe.env, "entry_point", recipe.env)
    if not isinstance(name, str) or recipe.wrappers or recipe.reset:
        return False
    *modules, last = words = name.split(":")
    is_function = name is recipe.env and modules and last.isidentifier()
    if is_function and plugins.simulator_for(name)[0] is None:
        return False
    files = [getattr(sys.modules.get(word), "__file__", None) for word in words]
    is_users = any(word.endswith(".py") or word == "__main__" for word in words)
    return not (is_users or any(file in users_files for file in files if file))


class WithSelfCheck(SliceWrapper):
    """Notes the first episode that the slice plays, so that `check` can play it again."""

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        self.grant: Grant | None = None  # of that episode, until it has been played again
        self._slot: int | None = None  # while it lasts
        self._options: Any = None
        self._reset_seconds = 0.0
        self._actions: list[Any] = []
        self._hashes: list[int] = []  # of its reset and each step

    def prepare(self, grants: Mapping[int, Grant]) -> None:
        if not self._hashes:
            self._slot, self.grant = next(iter(grants.items()))
        elif self._slot in grants:
            self._slot = None
        self.inner.prepare(grants)

    def reset(self, slots: Any, seeds: Sequence[int | None], options: Sequence[Any]) -> Steps:
        if self._hashes:
            return self.inner.reset(slots, seeds, options)
        self._options, started = copy.deepcopy(options[0]), time.monotonic()
        steps = self.inner.reset(slots, seeds, options)
        self._reset_seconds = (time.monotonic() - started) / len(slots)
        if (found := _hash_of(steps, slots.item(0))) is not None:
            self._hashes.append(found)
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        if self._slot is None or not len(own := (slots == self._slot).nonzero()[0]):
            return self.inner.step(slots, actions)
        slot, self._slot = self._slot, None  # unless the step goes well
        action = copy.deepcopy(columns.take(actions, own))
        steps = self.inner.step(slots, actions)
        if self._hashes and (found := _hash_of(steps, slot)) is not None:
            self._actions.append(action)
            self._hashes.append(found)
            self._slot = slot if len(self._actions) < _MOST_STEPS else None
        return steps

    def check(self, slot: int, seconds: float) -> str | None:
        """Play as much as the time allows in this used slot. Return a warning if it differs."""
        grant, self.grant, self._slot = self.grant, None, None
        if grant is None or self.fresh or self._reset_seconds > seconds:
            return None
        slots, deadline = np.array([slot]), time.monotonic() + seconds
        # Twice, after two different episodes, since only some may leave anything behind.
        for step, expected in 2 * list(enumerate(self._hashes)):
            self.progress.note_call(Phase.STEPPING_TOGETHER, slots)
            try:
                if step:
                    steps = self.inner.step(slots, self._actions[step - 1])
                else:
                    self.inner.prepare({slot: grant})
                    steps = self.inner.reset(slots, [grant["seed"]], [self._options])
            except USER_ERRORS:
                steps = None
            if steps is None or _hash_of(steps, slot) != expected:
                return (
                    f"the environment does not repeat itself: given the seed and actions of "
                    f"episode {grant['episode']}, a used one differs from a new one "
                    f"{f'at step {step}' if step else 'from its reset on'}. So records may depend "
                    "on lanes and slots. Try --fresh-env; `lanewise verify` finds the cause."
                )
            if time.monotonic() > deadline:
                break
        return None


def _hash_of(steps: Steps, slot: int) -> int | None:
    """Return a checksum of the slot's row, or None if it has failed."""
    for index in (steps.slots == slot).nonzero()[0].tolist():
        ends = steps.rewards[index], steps.terminated[index], steps.truncated[index]
        return zlib.crc32(value_bytes((steps.observation(index), *ends)))
    return None
