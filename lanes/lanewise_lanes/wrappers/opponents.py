"""Who plays the other seats: the simulator's own player, or an agent in the lane or the driver."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from lanewise_lanes.agents import loading
from lanewise_lanes.agents.builtin import BUILT_IN, FirstLegal
from lanewise_lanes.agents.guards import runner_for
from lanewise_lanes.agents.inspection import has_row_state
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.masks import first_legal
from lanewise_lanes.batch.runner import AgentRunner
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import AgentRecipe
from lanewise_lanes.simulators.interface import HasHeuristic, Simulator
from lanewise_lanes.wire.messages import Reply, Space
from lanewise_lanes.wire.spaces import describe

HEURISTIC, SELF = "heuristic", "self"
_MAX_SEATS = 1 << 16


def seat_ticket(ticket: Any, seat: Any) -> Any:
    """Return a ticket for one seat of one attempt, so an opponent keeps each one's state apart."""
    return ticket * _MAX_SEATS + seat


def seat_tickets(tickets: list[int], seats: int) -> list[int]:
    """Return every seat's ticket of these attempts or, if `seats` is 0, their own."""
    return [seat_ticket(each, seat) for each in tickets for seat in range(seats)] or tickets


def check_opponent(horizon: int | None, row_state: bool) -> None:
    """Raise `InputError` if an agent with these traits cannot be an opponent."""
    if row_state:
        raise InputError(
            "an --opponent is called only in rows where it is to move, so it cannot have "
            "row_state, or read batch.first without batch.memory; keep its state in batch.memory"
        )
    if horizon is not None:
        raise InputError("an --opponent takes one turn at a time; give one with no horizon")


class Opponent:
    """The player of every seat but the agent's."""

    observation_space: Space = columns.UNSTACKED  # of its table
    needs_rows = True  # if not, its table may have any size, and holds no observations
    is_function = False

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        """Return actions for the table's live rows. `slots` has each row's slot."""
        raise NotImplementedError

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        """Return legal actions, which count from 0, or None if the games must go in a table."""
        return None

    def forget(self, tickets: list[int]) -> None:
        """Drop any state kept for these tickets, whose attempts have ended."""


class Heuristic(Opponent):
    """The simulator's own player as an opponent."""

    needs_rows = False

    def __init__(self, game: Simulator) -> None:
        if not isinstance(game, HasHeuristic):
            raise InputError("this game has no heuristic player; give another --opponent")
        self._game = game

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        return [{"rows": table.rows, "actions": self._game.heuristic(slots[table.rows])}]

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        actions = self._game.heuristic(slots)
        return actions if masks[np.arange(len(slots)), actions].all() else None


class InLane(Opponent):
    """An opponent that is loaded and called in the lane."""

    def __init__(
        self,
        recipe: AgentRecipe,
        task: str,
        game: Simulator,
        warn: Callable[[str], None],
        wait_for: Callable[[Any], Any],
        self_check: bool | None,
    ) -> None:
        agent = loading.load(recipe)
        check_opponent(loading.declared(agent, "horizon"), has_row_state(agent))
        self._runner = (
            runner_for(agent, task, wait_for, warn, self_check)
            if game.generators
            else AgentRunner(agent, task, wait_for, warn)
        )
        self.is_function = self._runner.per_observation
        self._is_first_legal = type(agent) is FirstLegal
        self.needs_rows = type(agent) not in BUILT_IN.values()
        if not self._runner.per_observation:
            self.observation_space = describe(game.traits.observation_space)
        self._runner.setup(game.traits.observation_space, game.traits.action_space)

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        return self._runner.act(table)

    def act_at_once(self, slots: Any, masks: Any) -> Any:
        return first_legal(masks) if self._is_first_legal else None

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            self._runner.state.forget(ticket)


class InDriver(Opponent):
    """An opponent that the driver calls. The lane's reports tell the driver when to forget."""

    def __init__(
        self, game: Simulator, per_observation: bool, ask: Callable[[Table, bool], Reply]
    ) -> None:
        self._ask, self.is_function = ask, per_observation
        if not per_observation:
            self.observation_space = describe(game.traits.observation_space)

    def act(self, table: Table, slots: Any, alone: bool) -> Reply:
        return self._ask(table, alone)
