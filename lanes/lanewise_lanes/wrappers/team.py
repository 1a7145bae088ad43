"""A game in which the agent plays every seat, as one episode with the team's score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.batch.table import Table
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper, Traits
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wrappers.opponents import seat_ticket


class AsTeam(SliceWrapper):
    """Makes each seat's turn a step, whose reward is the sum of all the seats' rewards."""

    def __init__(self, game: BaseSlice) -> None:
        super().__init__(game)
        capacity, self.seats = game.traits.capacity, game.traits.seats
        self.to_act = np.zeros(capacity, np.int64)  # by slot
        self._turns = np.zeros((capacity, self.seats), np.int64)
        self._owed = np.zeros((capacity, self.seats))  # the reward since the seat last acted

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return replace(self.inner.traits, seats=1)

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        steps = self.inner.reset(slots, grants, options)
        self._turns[slots], self._owed[slots], self.to_act[steps.slots] = 0, 0.0, steps.seats
        steps.rewards = sum(steps.dealt_rewards(self.seats).T)
        return steps

    def step(self, slots: Any, actions: Any) -> Steps:
        acting = slots, self.to_act[slots]
        self._turns[acting] += 1
        self._owed[acting] = 0.0
        steps = self.inner.step(slots, actions)
        if len(steps):
            self._owed[steps.slots] += (rewards := steps.seat_rewards)
            # Seat by seat, since the order in which NumPy sums an axis depends on the layout.
            steps.rewards, self.to_act[steps.slots] = sum(rewards.T), steps.seats
        return steps

    def show_seat(self, table: Table, row: int, slot: int, ticket: int) -> None:
        """Make the row look like an attempt of the seat that is to act, with state of its own."""
        table.seats[row] = seat = self.to_act.item(slot)
        table.tickets[row] = seat_ticket(ticket, seat)
        table.steps[row], table.rewards[row] = self._turns[slot, seat], self._owed[slot, seat]
