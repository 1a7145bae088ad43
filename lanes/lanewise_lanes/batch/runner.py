"""Call an agent on a table and turn whatever happens into a reply, wherever the agent runs."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any, Callable, NoReturn

import numpy as np

from lanewise_lanes.batch.batch import AttemptState, Batch, Shown
from lanewise_lanes.batch.choices import Choice, choose, parts_of
from lanewise_lanes.batch.columns import aligned_copy, take
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.faults import USER_ERRORS, BadValue, as_input_error, cause_of
from lanewise_lanes.wire.messages import Cause, Refused, Reply, Space
from lanewise_lanes.wire.rules import is_per_observation
from lanewise_lanes.wire.spaces import describe
from lanewise_lanes.wire.tree import map_leaves
from lanewise_lanes.wire.values import NUMERIC_KINDS, plain, to_numpy

WaitFor = Callable[[Awaitable[Any]], Any]
BeforeCall = Callable[[int], object]


def refuse(rows: list[int], why: Cause) -> Refused:
    """Return a refusal of `rows`. An episode is blamed only if it was alone in the failed call."""
    return {"rows": list(rows), "cause": why, "blame": "batch" if len(rows) > 1 else "episode"}


class AgentRunner:
    """Calls one agent on one task. `wait_for` returns the result of what an async agent returns."""

    def __init__(
        self,
        agent: Any,
        task: str,
        wait_for: WaitFor,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        self.state = AttemptState()
        self.state.warn = warn
        self.per_observation = is_per_observation(agent)
        self.calls = 0  # that the last table took
        self._agent = agent
        self._act_on_batch: Callable[[Batch], Any] | None = None  # in place of its own `act`
        self._task = task
        self._wait_for = wait_for
        self._action_space: Space = {"kind": "Other"}
        self._forms: dict[int, Any] = {}  # the shape and dtype of its last result, by batch size

    def setup(self, observation_space: Any, action_space: Any) -> None:
        self._action_space = describe(action_space)
        if callable(setup := getattr(self._agent, "setup", None)):
            with as_input_error("the agent's setup"):
                pending = self._call_setup(partial(setup, observation_space, action_space))
                if inspect.isawaitable(pending):
                    self._await_setup(pending)

    def act(self, table: Table, before_call: BeforeCall = int) -> Reply:
        """Call the agent for each batch that has a live row. `before_call` gets each's number."""
        is_full = table.rows is table.every_row
        self.calls = len(batches := table.every_batch if is_full else table.live_batches())
        reply: Reply = []
        if self.per_observation:
            for number in batches:
                before_call(number)
                reply += self._act_on_each(table, table.rows_in(number))
            return reply
        if not is_full:
            table.pad()
        shown = Shown(self._task, table, self.state)
        reply, kept = self._act_on_batches(table, batches, before_call, shown), weakref.ref(shown)
        del shown
        if (batch := kept()) is not None:  # the agent has kept one
            batch.outlive_round()
        table.take_back_observations()
        return reply

    def _act_on_batches(
        self, table: Table, batches: Sequence[int], before_call: BeforeCall, shown: Shown
    ) -> Reply:
        seen = table.lend_observations()
        is_plain, spans = type(seen) is np.ndarray and table.is_aligned, table.spans
        act = self._act_on_batch or self._agent.act
        others: Reply = []
        # Results that are arrays of one shape and dtype, as they nearly always are, go into one.
        alike: Any = None
        form = self._forms.get(table.size)
        for number in batches:
            span = spans[number]
            before_call(number)
            try:
                result = act(
                    Batch(shown, span, seen[span] if is_plain else _cut(seen, span, table))
                )
                is_alike = type(result) is np.ndarray and (result.shape, result.dtype) == form
                if not is_alike:
                    result = self._settled(result, table, span)
                    if _is_numeric_column(result, table.size):
                        if alike is None:
                            form = self._forms[table.size] = result.shape, result.dtype
                        is_alike = (result.shape, result.dtype) == form
                if is_alike:
                    if table.batches == 1:
                        alike = result.copy()
                    else:
                        alike = _rows_like(result, len(table)) if alike is None else alike
                        alike[span] = result
                    continue
                rows = table.rows_in(number)
                own = [row - span.start for row in rows]
                actions = split_actions(result, own, table.size, self._action_space)
                others.append({"rows": rows, "actions": actions})
            except USER_ERRORS as error:
                others.append(
                    refuse(table.rows_in(number), cause_of(error, "agent_error", "agent"))
                )
        rows = table.rows
        if others:
            answered = {row for part in others for row in part["rows"]}
            if not (rows := [row for row in rows if row not in answered]):
                return others
        elif rows is not table.every_row:
            return [{"rows": rows, "actions": alike[table.index_of_rows()]}]
        return [{"rows": rows, "actions": alike.take(rows, 0) if others else alike}, *others]

    def _settled(self, result: Any, table: Table, span: slice) -> Any:
        """Return a batch's result once it is awaited, chosen, or turned into a NumPy array."""
        if type(result) is not np.ndarray and inspect.isawaitable(result):
            result = self._await_batch(result, table, span)
        if type(result) is Choice:
            return self._choose(result, table, span, table.size)
        is_foreign = type(result) is not np.ndarray and hasattr(result, "__array__")
        return to_numpy(result) if is_foreign and not isinstance(result, Mapping) else result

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

    def _act_on_each(self, table: Table, rows: list[int]) -> Reply:
        actions: dict[int, Any] = {}
        pending: dict[int, Awaitable[Any]] = {}
        refused: Reply = []
        for row in rows:
            try:
                action = self._call_row(table, row)
                if type(action) is int and abs(action) < 2**63:
                    actions[row] = action
                elif inspect.isawaitable(action):
                    pending[row] = action
                else:
                    actions[row] = self._one_action(action, table, row)
            except USER_ERRORS as error:
                refused.append(refuse([row], cause_of(error, "agent_error", "agent")))

        async def finish(row: int) -> None:
            try:
                actions[row] = self._one_action(
                    await self._await_row(pending[row], table, row), table, row
                )
            except USER_ERRORS as error:
                refused.append(refuse([row], cause_of(error, "agent_error", "agent")))

        async def finish_all() -> None:
            import asyncio  # imported late, as it would take a seventh of a lane's start-up

            await asyncio.gather(*map(finish, pending))

        if pending:
            self._wait(finish_all())
        return [{"rows": list(actions), "actions": list(actions.values())}, *refused]

    # Where the agent's own code runs. `GuardedRunner` surrounds each of these.

    def _call_setup(self, setup: Callable[[], Any]) -> Any:
        return setup()

    def _await_setup(self, pending: Awaitable[Any]) -> None:
        self._wait_for(pending)

    def _await_batch(self, pending: Awaitable[Any], table: Table, span: slice) -> Any:
        return self._wait(pending)

    def _call_row(self, table: Table, row: int) -> Any:
        return self._agent(table.observations[row])

    def _await_row(self, pending: Awaitable[Any], table: Table, row: int) -> Awaitable[Any]:
        return pending

    def _wait(self, pending: Awaitable[Any]) -> Any:
        return self._wait_for(pending)


def _cut(observations: Any, span: slice, table: Table) -> Any:
    own = take(observations, span)
    return own if table.is_aligned else map_leaves(own, aligned_copy)


def _rows_like(column: Any, count: int) -> Any:
    return np.empty((count, *column.shape[1:]), column.dtype)


def _is_numeric_column(result: Any, size: int) -> bool:
    is_column = type(result) is np.ndarray and result.shape[:1] == (size,)
    return is_column and result.dtype.kind in NUMERIC_KINDS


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
