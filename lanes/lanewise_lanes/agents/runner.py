"""Call an agent on a table and turn whatever happens into a reply, wherever the agent runs."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Mapping
from typing import Any, Callable, NoReturn

import numpy as np

from lanewise_lanes.agents.batch import AttemptState, Batch
from lanewise_lanes.agents.choices import Choice, choose, parts_of
from lanewise_lanes.agents.loading import claims
from lanewise_lanes.agents.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import USER_ERRORS, BadValue, as_input_error, cause, cause_of
from lanewise_lanes.wire.messages import Cause, Refused, Reply, Space
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.values import NUMERIC_KINDS, plain, to_numpy

_SHARED_ROWS = (
    "the agent reads batch.first and never batch.memory. If it keeps state by row, its score is "
    "wrong, since several episodes share a row: set row_state = True on it, or use batch.memory"
)


def refuse_moving_rows(row_state: bool, any_row: bool | None) -> None:
    if row_state and any_row:
        raise InputError(
            "an agent with row_state needs fixed rows; leave any_row and --any-row out"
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

    def __init__(self, agent: Any, task: str, warn: Callable[[str], None] | None = None) -> None:
        """Give `warn` if episodes may share a row, to warn an agent that keeps state by row."""
        self._warn = None if claims(agent, "row_state") else warn
        self.state = AttemptState()
        self.state.warn = warn
        self.per_observation = is_per_observation(agent)
        self._agent = agent
        self._task = task
        self._action_space: Space = {"kind": "Other"}

    def setup(self, observation_space: Any, action_space: Any) -> Awaitable[None] | None:
        self._action_space = describe(action_space)
        setup = getattr(self._agent, "setup", None)
        if not callable(setup):
            return None
        with as_input_error("the agent's setup"):
            pending = setup(observation_space, action_space)
        return self._finish_setup(pending) if inspect.isawaitable(pending) else None

    async def _finish_setup(self, pending: Awaitable[Any]) -> None:
        with as_input_error("the agent's setup"):
            await pending

    def act(self, table: Table) -> Reply | Awaitable[Reply]:
        rows = table.rows.copy()
        if self.per_observation:
            return self._act_on_each(rows, table)
        table.pad()
        refs: list[weakref.ref[Any]] = []
        try:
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
        try:
            reply = self._reply(await pending, rows, table)
        except USER_ERRORS as error:
            reply = [refuse(rows, cause_of(error, "agent_error", "agent"))]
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
        if state.has_read_first and self._warn and not state.has_read_memory and any(table.steps):
            self._warn(_SHARED_ROWS)
            self._warn = None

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
        for row in rows:
            try:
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
            return [{"rows": list(actions), "actions": list(actions.values())}, *refused]

        async def finish(row: int) -> None:
            try:
                actions[row] = self._one_action(await pending[row], table, row)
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
