"""Keep what an agent hides from changing the answer: draws, a network's mode, state by row."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial
from typing import Any, Callable, NoReturn

from lanewise_lanes.agents.inspection import has_row_state, is_ours, may_hide_state
from lanewise_lanes.agents.loading import claims
from lanewise_lanes.agents.probing import HiddenState, Prober, with_one_row
from lanewise_lanes.agents.surroundings import CallDraws, Networks
from lanewise_lanes.batch.batch import Batch
from lanewise_lanes.batch.columns import UNSTACKED
from lanewise_lanes.batch.runner import AgentRunner, BeforeCall, WaitFor
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.generators import (
    ACTION_KEY,
    BUILD_SEED,
    STATE_KEY,
    building,
    draws_each_time,
    has_drawn_since,
    mark,
    program_draws,
    start_again,
)
from lanewise_lanes.wire.messages import Reply, Space, cannot_repeat
from lanewise_lanes.wire.spaces import describe

_KEEPS_ROWS = (
    "the agent {}, but several episodes take turns in a row. Set row_state = True on it, which "
    "gives each episode a row to itself, or keep its state in batch.memory"
)
_READS_FIRST = _KEEPS_ROWS.format("reads batch.first and never batch.memory") + (
    ". If it keeps no state by row, set row_state = False"
)
_MIXES_ROWS = "the agent's action for one row depends on the other rows"
_EVALUATION_MODE = (
    "the agent has a network in training mode, so it is put in evaluation mode for each call"
)
_DRAWS_FOR_ALL = cannot_repeat(
    "the agent draws from a global generator for all rows at once. Draw from batch.rngs, or give "
    "--batch-size 1."
)
_IS_RANDOM = cannot_repeat(
    "the agent answers the same observations in different ways. Draw from batch.rngs or a global "
    "generator, and keep state in batch.memory."
)


def runner_for(
    agent: Any, task: str, wait_for: WaitFor, warn: Callable[[str], None], self_check: bool | None
) -> AgentRunner:
    """Return the runner for an evaluation. Lanewise's own agents hide nothing."""
    if is_ours(agent):
        return AgentRunner(agent, task, wait_for, warn)
    return GuardedRunner(agent, task, wait_for, warn, self_check)


class GuardedRunner(AgentRunner):
    """Tries a user's agent out before its first real call, and watches every call."""

    def __init__(
        self,
        agent: Any,
        task: str,
        wait_for: WaitFor,
        warn: Callable[[str], None],
        self_check: bool | None,
    ) -> None:
        super().__init__(agent, task, wait_for, warn)
        self._observation_space: Space = UNSTACKED
        self._warn = warn
        self._self_check = self_check
        self._has_row_state = has_row_state(agent)
        has_said = hasattr(agent, "row_state") or claims(agent, "any_row")
        self._refuses_first = not (self._has_row_state or has_said)
        self._networks = Networks()
        self._refusal = ""
        self._row_draws: dict[
            int, CallDraws
        ] = {}  # of the rows that a function is being called for
        self._is_new = True
        self._has_acted = self._draws = self._mixes_rows = self._program_draws = False

    def setup(self, observation_space: Any, action_space: Any) -> None:
        if not self.per_observation:
            self._observation_space = describe(observation_space)
        super().setup(observation_space, action_space)

    def act(self, table: Table, before_call: BeforeCall = int) -> Reply:
        if self._refusal:
            raise InputError(self._refusal)
        if self._is_new:
            self._is_new = False
            self._try_out(table, partial(before_call, table.live_batches()[0]))
        if self._mixes_rows and len(table.rows) > 1:
            return self._each_alone(table, before_call)
        return self._watched(table, before_call)

    def _try_out(self, table: Table, before_call: Callable[[], object]) -> None:
        if self._networks.find_in(self._agent):
            self._warn(_EVALUATION_MODE)
        self._program_draws = program_draws()
        is_plain = self.per_observation and not may_hide_state(self._agent)
        if self._self_check is False or (self._self_check is None and is_plain):
            return
        act = partial(self._watched, before_call=lambda _: before_call())
        prober = Prober(act, table, self._observation_space, bool(self._self_check))
        if self.per_observation:
            prober.of_function()
        else:
            prober.of_batches(self._has_row_state)
        for ticket in prober.tickets:
            self.state.forget(ticket)
        self._follow(prober.verdict)

    def _follow(self, verdict: HiddenState) -> None:
        if verdict.is_random:
            self._warn(_IS_RANDOM)
        if verdict.keeps_rows:
            self._refuse_agent(_KEEPS_ROWS.format("keeps state by row from one call to the next"))
        if verdict.mixes_rows and self._has_row_state:
            self._refuse_agent(f"{_MIXES_ROWS}, and it keeps state by row; give --batch-size 1")
        if verdict.mixes_rows and not self._draws:
            self._mixes_rows = True
            self._warn(f"{_MIXES_ROWS}, so it is called for one episode at a time")

    def _refuse_agent(self, why: str) -> NoReturn:
        self._refusal = why  # for every later call too, since a server goes on
        raise InputError(why)

    def _each_alone(self, table: Table, before_call: BeforeCall) -> Reply:
        acted: dict[int, Any] = {}
        refused: Reply = []
        for row in table.rows:
            before_call(row // table.size)
            (part,) = self._watched(with_one_row(table, row, self._observation_space), int)
            if "cause" in part:
                refused.append({**part, "rows": [row]})
            else:
                acted[row] = part["actions"][0]
        self.calls = len(table.rows)
        return [{"rows": list(acted), "actions": list(acted.values())}, *refused]

    def _watched(self, table: Table, before_call: BeforeCall) -> Reply:
        """Call the agent. If it turns out to need what it did not get, its episodes start again."""
        before, state = mark(), self.state
        if self._networks.layers:
            with self._networks:
                reply = super().act(table, before_call)
        else:
            reply = super().act(table, before_call)
        if (
            state.has_read_first
            and self._refuses_first
            and not state.has_read_memory
            and table.steps.any()
        ):
            self._refuse_agent(_READS_FIRST)
        is_spoiled = not (self._draws or self._program_draws) and has_drawn_since(before)
        if is_spoiled and draws_each_time(partial(self._act_afresh, table, before_call)):
            self._note_draws(table)
        elif is_spoiled:
            self._program_draws = True
        if not self._has_acted:  # it may have built a network only now
            self._has_acted = True
            if self._networks.find_in(self._agent):
                self._warn(_EVALUATION_MODE)
                is_spoiled = True
        if is_spoiled:
            return [{"rows": table.rows, "cause": start_again("agent").cause, "blame": "nobody"}]
        return reply

    def _act_afresh(self, table: Table, before_call: BeforeCall) -> None:
        for ticket in table.tickets.tolist():
            self.state.forget(ticket)
        with self._networks:
            super().act(table, before_call)

    def _note_draws(self, table: Table) -> None:
        self._draws, self._act_on_batch = True, self._act_with_draws
        if table.size > 1 and not self.per_observation:
            self._warn(_DRAWS_FOR_ALL)

    # Each call, with the generators in the state that it must have.

    def _call_setup(self, setup: Callable[[], Any]) -> Any:
        with building():
            return setup()

    def _await_setup(self, pending: Awaitable[Any]) -> None:
        self._wait_for(self._surrounded(pending, CallDraws(BUILD_SEED)))

    def _act_with_draws(self, batch: Batch) -> Any:
        return CallDraws.of_batch(batch.seeds, batch.seats, batch.steps).call(
            self._agent.act, batch
        )

    def _await_batch(self, pending: Awaitable[Any], table: Table, span: slice) -> Any:
        draws = CallDraws.of_batch(table.seeds[span], table.seats[span], table.steps[span])
        try:
            return self._wait(self._surrounded(pending, draws))
        finally:
            if draws.has_drawn and not self._draws:
                self._note_draws(table)

    def _wait(self, pending: Awaitable[Any]) -> Any:
        with self._networks.lifted():  # the caller's other tasks run meanwhile, and may train them
            return super()._wait(pending)

    def _act_on_each(self, table: Table, rows: list[int]) -> Reply:
        draws = self._row_draws
        draws.clear()
        reply: Any = super()._act_on_each(table, rows)
        actions = reply[0]["actions"]
        for index, row in enumerate(reply[0]["rows"] if draws else ()):
            if row in draws and draws[row].has_drawn:
                actions[index] = {ACTION_KEY: actions[index], STATE_KEY: draws[row].state}
        return reply  # type: ignore[no-any-return]

    def _call_row(self, table: Table, row: int) -> Any:
        if not self._draws:
            return self._agent(table.observations[row])
        self._row_draws[row] = CallDraws.of_row(table, row)
        return self._row_draws[row].call(self._agent, table.observations[row])

    def _await_row(self, pending: Awaitable[Any], table: Table, row: int) -> Awaitable[Any]:
        own = self._row_draws.setdefault(row, CallDraws.of_row(table, row))
        return self._surrounded(pending, own)

    def _surrounded(self, pending: Awaitable[Any], draws: CallDraws) -> Awaitable[Any]:
        draws.is_off = self._program_draws
        return draws.wait_for(pending, self._networks)
