"""Call an agent on a table and turn whatever happens into a reply, wherever the agent runs."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Generator, Mapping
from contextlib import nullcontext
from typing import Any, Callable, NoReturn

import numpy as np

from lanewise_lanes.agents.batch import AttemptState, Batch
from lanewise_lanes.agents.choices import Choice, choose, parts_of
from lanewise_lanes.agents.columns import UNSTACKED
from lanewise_lanes.agents.inspection import has_row_state, is_ours, may_hide_state
from lanewise_lanes.agents.loading import claims
from lanewise_lanes.agents.probing import Prober, Verdict, with_one_row
from lanewise_lanes.agents.surroundings import Draws, Networks
from lanewise_lanes.agents.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import USER_ERRORS, BadValue, as_input_error, cause, cause_of
from lanewise_lanes.findings import cannot_repeat
from lanewise_lanes.generators import (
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
from lanewise_lanes.wire.messages import Cause, Refused, Reply, Space
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import NUMERIC_KINDS, plain, to_numpy

Calls = Generator[Table, Reply, Reply]  # yields the tables to call an agent on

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


def refuse_moving_rows(row_state: bool, any_row: bool | None) -> None:
    if row_state and any_row:
        raise InputError(
            "an agent that has row_state, or reads batch.first and not batch.memory, needs fixed "
            "rows; leave any_row and --any-row out"
        )


def is_per_observation(agent: Any) -> bool:
    return not callable(getattr(agent, "act", None))


def refuse(rows: list[int], why: Cause) -> Refused:
    """Return a refusal of `rows`. An episode is blamed only if it was alone in the failed call."""
    return {"rows": list(rows), "cause": why, "blame": "batch" if len(rows) > 1 else "episode"}


def timeout_cause(seconds: float, detail: str = "") -> Cause:
    message = f"the agent gave no answer within {seconds:g} s (see --agent-timeout)"
    return cause("agent_timeout", "agent", message, detail=detail)


class AgentRunner:
    """Calls one agent on one task. For an async agent, `setup` and `act` return awaitables."""

    def __init__(
        self,
        agent: Any,
        task: str,
        warn: Callable[[str], None] | None = None,
        self_check: bool | None = None,
    ) -> None:
        """With `warn` it is an evaluation, which state that the agent hides must not change."""
        self.state = AttemptState()
        self.state.warn = warn
        self.per_observation = is_per_observation(agent)
        self.on_extra_call: Callable[[], None] = lambda: None  # each has a deadline of its own
        self._agent = agent
        self._task = task
        self._action_space: Space = {"kind": "Other"}
        self._observation_space: Space = UNSTACKED
        self._warn = warn or (lambda text: None)
        self._self_check = self_check
        self._is_guarded = self._is_new = warn is not None and not is_ours(agent)
        self._has_row_state = self._is_guarded and has_row_state(agent)
        has_said = hasattr(agent, "row_state") or claims(agent, "any_row")
        self._refuses_first = self._is_guarded and not (self._has_row_state or has_said)
        self._networks = Networks()
        self._refusal = ""
        self._several: Calls | None = None  # the calls that the latest `act` is making
        self._has_acted = self._draws = self._mixes_rows = self._program_draws = False

    def setup(self, observation_space: Any, action_space: Any) -> Awaitable[None] | None:
        self._action_space = describe(action_space)
        if self._is_guarded and not self.per_observation:
            self._observation_space = describe(observation_space)
        setup = getattr(self._agent, "setup", None)
        if not callable(setup):
            return None
        with (
            as_input_error("the agent's setup"),
            building() if self._is_guarded else nullcontext(),
        ):
            pending = setup(observation_space, action_space)
        return self._finish_setup(pending) if inspect.isawaitable(pending) else None

    async def _finish_setup(self, pending: Awaitable[Any]) -> None:
        with as_input_error("the agent's setup"):
            await self._awaited(pending, Draws(BUILD_SEED))

    def act(self, table: Table) -> Reply | Awaitable[Reply]:
        if not self._is_guarded:
            return self._act(table)
        self._several = None
        if self._refusal:
            raise InputError(self._refusal)
        if self._is_new:
            self._is_new = False
            return self._drive(self._first_calls(table))
        if self._mixes_rows and len(table.rows) > 1:
            return self._drive(self._each_alone(table))
        return self._guarded(table)

    # Keeping what an agent hides from changing the answer.

    def _drive(self, calls: Calls) -> Reply | Awaitable[Reply]:
        """Make the calls, and return their result: an awaitable, if the agent gives one."""

        def go_on(reply: Any) -> Any:
            while self._several is calls:  # and not after a hung call that was left behind
                try:
                    table = calls.send(reply)
                except StopIteration as end:
                    return end.value
                self.on_extra_call()
                if type(reply := self._guarded(table)) is not list:
                    return reply
            return []

        async def finish(pending: Any) -> Any:
            while type(pending) is not list:
                pending = go_on(await pending)
            return pending

        self._several = calls
        return first if type(first := go_on(None)) is list else finish(first)

    def _first_calls(self, table: Table) -> Calls:
        """Try the agent out, act on what that shows, and make the first real call."""
        if self._networks.find_in(self._agent):
            self._warn(_EVALUATION_MODE)
        is_plain = self.per_observation and not may_hide_state(self._agent)
        self._program_draws = program_draws()
        if self._self_check or (self._self_check is None and not is_plain):
            prober = Prober(table, self._observation_space, bool(self._self_check))
            yield from (
                prober.of_function()
                if self.per_observation
                else prober.of_batches(self._has_row_state)
            )
            for ticket in prober.tickets:
                self.state.forget(ticket)
            self._follow(prober.verdict)
        return (yield from self._each_alone(table)) if self._mixes_rows else (yield table)

    def _follow(self, verdict: Verdict) -> None:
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

    def _each_alone(self, table: Table) -> Calls:
        acted: dict[int, Any] = {}
        refused: Reply = []
        for row in table.rows.copy():
            for part in (yield with_one_row(table, row, self._observation_space)):
                if "cause" in part:
                    refused.append(part)
                else:
                    acted[row] = part["actions"][0]
        return [{"rows": list(acted), "actions": list(acted.values())}, *refused]

    def _guarded(self, table: Table) -> Reply | Awaitable[Reply]:
        """Call the agent. If it turns out to need what it did not get, its episodes start again."""
        before = mark()
        if self._networks.layers:
            with self._networks:
                reply = self._act(table)
        else:
            reply = self._act(table)
        if type(reply) is not list:
            return reply
        is_spoiled = not (self._draws or self._program_draws) and has_drawn_since(before)
        if is_spoiled and draws_each_time(lambda: self._act_afresh(table)):
            self._note_draws(table)
        elif is_spoiled:
            self._program_draws = True
        if not self._has_acted:  # it may have built a network only now
            self._has_acted = True
            if self._networks.find_in(self._agent):
                self._warn(_EVALUATION_MODE)
                is_spoiled = True
        if is_spoiled:
            return [
                {"rows": table.rows.copy(), "cause": start_again("agent").cause, "blame": "nobody"}
            ]
        return reply

    def _act_afresh(self, table: Table) -> None:
        for ticket in table.tickets:
            self.state.forget(ticket)
        with self._networks:
            self._act(table)

    def _note_draws(self, table: Table) -> None:
        self._draws = True
        if table.size > 1 and not self.per_observation:
            self._warn(_DRAWS_FOR_ALL)

    def _awaited(self, pending: Awaitable[Any], draws: Draws) -> Awaitable[Any]:
        draws.is_off = self._program_draws
        return draws.wait_for(pending, self._networks) if self._is_guarded else pending

    # One call.

    def _act(self, table: Table) -> Reply | Awaitable[Reply]:
        rows = table.rows.copy()
        if self.per_observation:
            return self._act_on_each(rows, table)
        table.pad()
        refs: list[weakref.ref[Any]] = []
        try:
            if self._draws:
                result = Draws.of_batch(table).call(self._agent.act, self._batch(table, refs))
            else:
                result = self._agent.act(self._batch(table, refs))
            if type(result) is not np.ndarray and inspect.isawaitable(result):
                return self._finish_batch(rows, table, result, refs)
            reply = self._reply(result, rows, table)
            del result  # which may be a view of the observations
        except USER_ERRORS as error:
            reply = [refuse(rows, cause_of(error, "agent_error", "agent"))]
        self._after_call(table, refs)
        return reply

    async def _finish_batch(
        self, rows: list[int], table: Table, pending: Awaitable[Any], refs: list[weakref.ref[Any]]
    ) -> Reply:
        draws = Draws.of_batch(table)
        try:
            reply = self._reply(await self._awaited(pending, draws), rows, table)
        except USER_ERRORS as error:
            reply = [refuse(rows, cause_of(error, "agent_error", "agent"))]
        if draws.has_drawn and not self._draws:
            self._note_draws(table)
        self._after_call(table, refs)
        return reply

    def _batch(self, table: Table, refs: list[weakref.ref[Any]]) -> Batch:
        batch = Batch(self._task, table, self.state, refs)
        refs.append(weakref.ref(batch))
        return batch

    def _after_call(self, table: Table, refs: list[weakref.ref[Any]]) -> None:
        """Protect what the agent kept. `refs` has the arrays it was given, and last the batch."""
        for each in refs:
            if each() is not None:
                if (batch := refs[-1]()) is not None:
                    batch._detach()
                table.give_up_observations()
                break
        state = self.state
        if (
            state.has_read_first
            and self._refuses_first
            and not state.has_read_memory
            and any(table.steps)
        ):
            self._refuse_agent(_READS_FIRST)

    def _reply(self, result: Any, rows: list[int], table: Table) -> Reply:
        if type(result) is Choice:
            result = self._choose(result, table, slice(None), table.size)
        actions = split_actions(result, rows, table.size, self._action_space)
        return [{"rows": rows, "actions": actions}]

    def _choose(self, choice: Choice, table: Table, rows: slice, count: int | None) -> list[Any]:
        try:
            parts = parts_of(choice, self._action_space, count)
        except InputError as error:
            raise BadValue("action_shape", str(error)) from None
        keys = table.seeds[rows], table.seats[rows], table.steps[rows]
        masks = None if table.masks is None else table.masks[rows]
        return choose(self._action_space, parts, masks, keys)[0]

    def _one_action(self, result: Any, table: Table, row: int) -> Any:
        if type(result) is Choice:
            return self._choose(result, table, slice(row, row + 1), None)[0]
        return plain(result, _not_an_action)

    def _act_on_each(self, rows: list[int], table: Table) -> Reply | Awaitable[Reply]:
        observations = table.observations
        actions: dict[int, Any] = {}
        pending: dict[int, Awaitable[Any]] = {}
        refused: Reply = []
        draws: dict[int, Draws] = {}
        for row in rows:
            try:
                if self._draws:
                    draws[row] = Draws.of_row(table, row)
                    action = draws[row].call(self._agent, observations[row])
                else:
                    action = self._agent(observations[row])
                if type(action) is int and abs(action) < 2**63:
                    actions[row] = action
                elif inspect.isawaitable(action):
                    pending[row] = action
                else:
                    actions[row] = self._one_action(action, table, row)
            except USER_ERRORS as error:
                refused.append(refuse([row], cause_of(error, "agent_error", "agent")))

        def reply() -> Reply:
            for row, own in draws.items():
                if own.has_drawn and row in actions:
                    actions[row] = {ACTION_KEY: actions[row], STATE_KEY: own.state}
            return [{"rows": list(actions), "actions": list(actions.values())}, *refused]

        async def finish(row: int) -> None:
            try:
                own = draws.setdefault(row, Draws.of_row(table, row))
                actions[row] = self._one_action(await self._awaited(pending[row], own), table, row)
            except USER_ERRORS as error:
                refused.append(refuse([row], cause_of(error, "agent_error", "agent")))

        async def finish_all() -> Reply:
            import asyncio  # imported late, as it would take a seventh of a lane's start-up

            await asyncio.gather(*map(finish, pending))
            return reply()

        return finish_all() if pending else reply()


def split_actions(result: Any, rows: list[int], size: int, space: Space) -> Any:
    """Return a copy of the actions for `rows`, as an array with a row axis or as a list."""
    parts = space.get("spaces")
    if isinstance(result, Mapping):
        known = parts if isinstance(parts, dict) else {}
        by_key = [
            split_actions(column, rows, size, known.get(key, {"kind": "Other"}))
            for key, column in result.items()
        ]
        return [dict(zip(result, action)) for action in zip(*by_key)] or [{}] * len(rows)
    if isinstance(result, tuple) and space["kind"] == "Tuple" and len(result) == len(parts or ()):
        return list(zip(*(split_actions(c, rows, size, p) for c, p in zip(result, parts or ()))))
    if type(result) is not np.ndarray and hasattr(result, "__array__"):
        result = to_numpy(result)
    is_array = isinstance(result, np.ndarray) and result.ndim > 0
    count = len(result) if is_array or isinstance(result, (list, tuple)) else None
    if count != size:
        found = f"{count} actions" if count is not None else f"one {type(result).__name__}"
        raise BadValue(
            "action_shape",
            f"agent returned {found} for a batch of {size} rows; "
            "return one per row, padding included",
        )
    if is_array and result.dtype.kind in NUMERIC_KINDS:
        return result.copy() if len(rows) == size else result[rows]
    # Row by row, so that one row's dtype never depends on its neighbours'.
    return [plain(result[row], _not_an_action) for row in rows]


def _not_an_action(value: Any) -> NoReturn:
    raise BadValue(
        "action_shape",
        f"agent returned a {type(value).__name__} as an action; "
        "return numbers, lists, or NumPy, torch or JAX arrays",
    )
