"""What `act` is given."""

from __future__ import annotations

import copy
import logging
import weakref
from functools import cached_property
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from lanewise_lanes.agents import columns
from lanewise_lanes.agents.table import Table


class AttemptState:
    """The agent's memory and generator for each attempt, made on first use."""

    def __init__(self) -> None:
        self.has_read_first = self.has_read_memory = False
        self.warn: Callable[[str], None] | None = None
        self.memories: dict[int, dict[Any, Any]] = {}
        self.generators: dict[int, np.random.Generator] = {}

    def forget(self, ticket: int) -> None:
        self.memories.pop(ticket, None)
        self.generators.pop(ticket, None)


class Batch:
    """The input of one call to `act`, which always has exactly `batch_size` rows.

    Episode `k` is in row `k % batch_size`, unless `any_row` is set. A row with no episode is
    padding: it holds a valid observation and mask, and its action is dropped. The agent sees every
    observation of an episode except the last. Writing into a batch harms nothing, and whatever the
    agent keeps of it stays as it was.
    """

    task: str
    """The task's name."""
    observations: Any
    """The stacked observations. Dicts and Tuples keep their form; what cannot stack is a list."""
    masks: NDArray[np.bool_] | None
    """The legal actions of each row, or None if the environment gives no masks."""

    def __init__(
        self, task: str, table: Table, state: AttemptState, lent: list[weakref.ref[Any]]
    ) -> None:
        self.task = task
        self.observations = columns.tracked_view(table.observations, lent)
        self.masks = None if table.masks is None else table.masks.copy()
        self._table = table
        self._state = state

    def __len__(self) -> int:
        return self._table.size

    def _detach(self) -> None:
        """Copy the table, so that a batch which the agent has kept does not change later."""
        self._table = table = copy.copy(self._table)
        for name, column in vars(table).items():
            is_copied = type(column) in (list, dict) or name in ("steps", "rewards")
            vars(table)[name] = column.copy() if is_copied else column

    @cached_property
    def live(self) -> NDArray[np.bool_]:
        """Whether the row holds an episode."""
        return np.array(self._table.tickets, bool)

    @cached_property
    def first(self) -> NDArray[np.bool_]:
        """Whether this is an attempt's first observation. False in padding."""
        self._state.has_read_first = True
        return np.logical_and(self._table.tickets, np.logical_not(self._table.steps))  # type: ignore[no-any-return]

    @cached_property
    def episodes(self) -> NDArray[np.int64]:
        """The episode's number, from 0; -1 in padding."""
        return np.array(self._table.episodes, np.int64)

    @cached_property
    def seeds(self) -> NDArray[np.int64]:
        """The episode's seed; 0 in padding."""
        return np.array(self._table.seeds, np.int64)

    @cached_property
    def seats(self) -> NDArray[np.int64]:
        """The seat that is to act; 0 with one player."""
        return np.array(self._table.seats, np.int64)

    @cached_property
    def steps(self) -> NDArray[np.int64]:
        """The number of steps that the attempt has taken so far."""
        return np.array(self._table.steps, np.int64)

    @cached_property
    def rewards(self) -> NDArray[np.float64]:
        """The reward that came with this observation; 0 with the first."""
        return np.array(self._table.rewards, np.float64)

    @cached_property
    def infos(self) -> list[dict[str, Any]]:
        """The keys named by `--info` that came with this observation."""
        return [self._table.infos.get(row, {}) for row in range(len(self))]

    @cached_property
    def memory(self) -> list[dict[Any, Any]]:
        """A dict that is empty when an attempt starts and dropped when it ends."""
        memories, self._state.has_read_memory = self._state.memories, True
        return [memories.setdefault(t, {}) if t else {} for t in self._table.tickets]

    @cached_property
    def rngs(self) -> list[np.random.Generator]:
        """The attempt's own `default_rng([seed, 1 + seat])`. Padding shares a spare one."""
        generators = self._state.generators
        for ticket, seed, seat in zip(self._table.tickets, self._table.seeds, self._table.seats):
            if ticket not in generators:
                generators[ticket] = np.random.default_rng([seed, 1 + seat])
        return [generators[ticket] for ticket in self._table.tickets]


def warn_user(batch: Batch, text: str) -> None:
    """Add a warning to the run's summary, from one of Lanewise's own agents."""
    (batch._state.warn or logging.getLogger("lanewise").warning)(text)
