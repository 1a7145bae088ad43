"""Success as a benchmark defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch.steps import NO_FLAG, SUCCESS_KEYS, Steps
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.rules import SuccessRule

_MOST_KEYS = 200


class WithSuccessRule(SliceWrapper):
    """Judges success by a rule, whose verdict replaces what `info` says of it."""

    def __init__(
        self,
        inner: BaseSlice,
        rule: SuccessRule,
        tell_keys: Callable[[list[str]], None] | None = None,
    ) -> None:
        """`tell_keys` gets the keys of `info` in episodes' first and last steps, each once.

        They are for the user, if the rule's own key never turns up.
        """
        super().__init__(inner)
        self._tell_keys = tell_keys if rule.key is not None else None
        self._told: set[Any] = set()
        self._rule = rule
        self._totals = np.zeros(inner.traits.capacity)
        self._has_succeeded = np.zeros(inner.traits.capacity, bool)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = self.inner.reset(slots, grants, options)
        self._note_keys([steps.infos] if isinstance(steps.infos, dict) else steps.infos)
        # A total of 0 before any step would pass every negative threshold.
        steps.success = self._read(steps) if self._rule.reward is None else _no_flags(steps)
        self._totals[slots], self._has_succeeded[steps.slots] = 0.0, steps.success > 0
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        steps, rule = self.inner.step(slots, actions), self._rule
        if rule.reward is None:
            success = self._read(steps)
        else:
            self._totals[steps.slots] += steps.rewards
            success = (self._totals[steps.slots] >= rule.reward).view(np.int8)
        if rule.at_last:  # the environment may report success only while it holds
            success[(success == NO_FLAG) & self._has_succeeded[steps.slots]] = 0
            self._has_succeeded[steps.slots] |= success > 0
        if rule.stops:
            steps.terminated = steps.terminated | (success > 0)
        steps.success = success
        return steps

    def remark(self, last: Steps, index: int, total_reward: float, steps: int) -> None:
        """Note the keys of an episode's last `info`."""
        self._note_keys([last.infos if isinstance(last.infos, dict) else last.infos[index]])

    def _note_keys(self, infos: Sequence[Any]) -> None:
        if self._tell_keys is None or len(self._told) > _MOST_KEYS:
            return
        if new := set().union(*infos) - self._told:
            self._told |= new
            names = (str(key)[:100].encode(errors="replace").decode() for key in new)
            self._tell_keys(sorted(names)[:_MOST_KEYS])

    def _read(self, steps: Steps) -> Any:
        flags = steps.flags(SUCCESS_KEYS if self._rule.key is None else [self._rule.key])
        return _no_flags(steps) if flags is None else flags


def _no_flags(steps: Steps) -> Any:
    return np.full(len(steps), NO_FLAG, np.int8)
