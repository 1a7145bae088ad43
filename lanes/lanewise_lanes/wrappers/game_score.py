"""Keep the score of games."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise_lanes.attempt import GAME_KEY, not_finite
from lanewise_lanes.simulators.interface import (
    REWARDS_KEY,
    SEAT_KEY,
    WINNER_KEY,
    BaseSlice,
    Info,
    SliceWrapper,
    StepResult,
)
from lanewise_lanes.wire.messages import Score


class WithScore(SliceWrapper):
    """Adds the score to `info`. The highest total wins, unless the simulator names a winner."""

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        self._scores: dict[int, Score] = {}

    def reset(self, slot: int, seed: int | None, options: Any) -> tuple[Any, Info]:
        observation, info = self.inner.reset(slot, seed, options)
        everyone = list(range(self.inner.seats))
        score: Score = {
            "first": info[SEAT_KEY],
            "totals": [0.0 for _ in everyone],
            "best": everyone,
        }
        self._scores[slot] = score
        return observation, {**info, GAME_KEY: score}

    def step(self, slots: Sequence[int], actions: Sequence[Any]) -> Iterator[StepResult]:
        results = self.inner.step(slots, actions)
        # Unlike a generator, `map` goes on after an exception.
        return map(lambda slot: self._count(self._scores[slot], next(results)), slots)  # noqa: C417

    def _count(self, score: Score, result: StepResult) -> StepResult:
        observation, reward, terminated, truncated, info = result
        totals = score["totals"]
        for seat, seat_reward in enumerate(info[REWARDS_KEY]):
            totals[seat] += float(seat_reward)
            if not math.isfinite(totals[seat]):
                raise not_finite(seat_reward)
        if terminated or truncated:
            if WINNER_KEY not in info:
                score["best"] = [seat for seat, total in enumerate(totals) if total == max(totals)]
            elif info[WINNER_KEY] is not None:
                score["best"] = [int(info[WINNER_KEY])]
        return observation, reward, terminated, truncated, {**info, GAME_KEY: score}
