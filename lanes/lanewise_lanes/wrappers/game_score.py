"""Keep the score of games."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import ABSENT, WINNER_KEY, Steps
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.stepping.attempt import not_finite
from lanewise_lanes.wire.messages import GameScore, Grant


class WithScore(SliceWrapper):
    """Adds up each seat's rewards. The highest total wins, unless the simulator names a winner."""

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        capacity, self._seats = inner.traits.capacity, inner.traits.seats
        self._first = np.zeros(capacity, np.int64)
        self._totals = np.zeros((capacity, self._seats))
        self._best: dict[int, list[int]] = {}  # of the games that have ended

    def score(self, slot: int) -> GameScore:
        best = self._best.get(slot) or list(range(self._seats))
        return {
            "first": self._first.item(slot),
            "totals": self._totals[slot].tolist(),
            "best": best,
        }

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = self.inner.reset(slots, grants, options)
        self._first[steps.slots], self._totals[slots] = steps.seats, 0.0
        for slot in slots.tolist():
            self._best.pop(slot, None)
        return self._add(steps, steps.dealt_rewards(self._seats))

    def step(self, slots: Any, actions: Any) -> Steps:
        steps = self.inner.step(slots, actions)
        return self._add(steps, steps.seat_rewards) if len(steps) else steps

    def _add(self, steps: Steps, rewards: Any) -> Steps:
        if np.count_nonzero(rewards):  # most moves pay nothing
            self._totals[steps.slots] = totals = self._totals.take(steps.slots, 0) + rewards
            if np.count_nonzero(is_finite := np.isfinite(totals)) < totals.size:
                cells = np.argwhere(~is_finite)[::-1].tolist()  # so that a row names its first seat
                errors = {index: not_finite(rewards[index, seat]) for index, seat in cells}
                steps = steps.failing(errors, "")
        if np.count_nonzero(has_ended := steps.terminated | steps.truncated):
            self._decide(steps, has_ended.nonzero()[0])
        return steps

    def _decide(self, steps: Steps, ended: Any) -> None:
        slots, named = steps.slots[ended], steps.column(WINNER_KEY)
        winners = repeat(ABSENT) if named is None else columns.as_list(columns.take(named, ended))
        for slot, totals, winner in zip(slots.tolist(), self._totals[slots].tolist(), winners):
            if winner is ABSENT:
                most = max(totals)
                self._best[slot] = [seat for seat, total in enumerate(totals) if total == most]
            elif winner is not None and int(winner) >= 0:
                self._best[slot] = [int(winner)]
