"""Success as a benchmark defines it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lanewise_lanes.attempt import SUCCESS_KEYS, as_flag, as_reward
from lanewise_lanes.rules import SuccessRule
from lanewise_lanes.simulators.interface import BaseSlice, Info, SliceWrapper, StepResult


class WithSuccessRule(SliceWrapper):
    """Judges success by a rule, and puts it under the `info` keys that the stepper reads."""

    def __init__(self, inner: BaseSlice, rule: SuccessRule) -> None:
        super().__init__(inner)
        self._rule = rule
        self._totals: dict[int, float] = {}
        self._succeeded: set[int] = set()

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        observation, info = self.inner.reset(slot, seed, options)
        self._totals[slot] = 0.0
        # A total of 0 before any step would pass every negative threshold.
        success = None if self._rule.reward is not None else self._read(info)
        (self._succeeded.add if success else self._succeeded.discard)(slot)
        return observation, _with(info, success)

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        results = self.inner.step(slots, actions)
        return map(lambda slot: self._judge(slot, next(results)), slots)  # noqa: C417

    def _judge(self, slot: int, result: StepResult) -> StepResult:
        observation, reward, terminated, truncated, info = result
        self._totals[slot] += as_reward(reward)
        threshold = self._rule.reward
        success = self._read(info) if threshold is None else self._totals[slot] >= threshold
        if success is None and self._rule.at_last and slot in self._succeeded:
            success = False  # the environment reports success only while it holds
        if success:
            self._succeeded.add(slot)
        terminated = terminated or (self._rule.stops and bool(success))
        return observation, reward, terminated, truncated, _with(info, success)

    def _read(self, info: Info) -> bool | None:
        keys = SUCCESS_KEYS if self._rule.key is None else (self._rule.key,)
        flags = [flag for key in keys if key in info and (flag := as_flag(info[key])) is not None]
        return any(flags) if flags else None


def _with(info: Info, success: bool | None) -> Info:
    others = {key: value for key, value in info.items() if key not in SUCCESS_KEYS}
    return others if success is None else {**others, **dict.fromkeys(SUCCESS_KEYS, success)}
