"""What `act` is given."""

from __future__ import annotations

import logging
from functools import cached_property
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

from lanewise_lanes.batch.table import EPISODE, REWARD, SEAT, SEED, STEP, TICKET, Table
from lanewise_lanes.batch.tensors import as_tensors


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


class Shown:
    """All that a table holds but its observations, for one round of calls."""

    def __init__(self, task: str, table: Table, state: AttemptState) -> None:
        self.task = task
        self.numbers, self.on_device = table.numbers, table.on_device
        self.masks = None if table.masks is None else table.masks.copy()
        self.infos = table.infos.copy()
        self.state = state

    def outlive_round(self) -> None:
        """Let go of the table, so that a batch which the agent has kept never changes."""
        self.numbers, self.on_device = self.numbers.copy(), None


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

    def __init__(self, shown: Shown, span: slice, observations: Any) -> None:
        self.task = shown.task
        self.observations = observations
        self.masks = None if shown.masks is None else shown.masks[span]
        self._shown = shown
        self._span = span

    def __len__(self) -> int:
        return self._span.stop - self._span.start  # type: ignore[no-any-return]

    def tensors(self, device: Any = "cpu") -> Any:
        """Return `observations` as new torch tensors on this device. Call it before changing those.

        If the agent is in the lane of a simulator that has them there, they are gathered there.
        """
        return as_tensors(nearest_observations(self, device), device)

    def _column(self, which: int) -> Any:
        return self._shown.numbers[which, self._span].copy()

    @cached_property
    def live(self) -> NDArray[np.bool_]:
        """Whether the row holds an episode."""
        return self._column(TICKET) != 0  # type: ignore[no-any-return]

    @cached_property
    def first(self) -> NDArray[np.bool_]:
        """Whether this is an attempt's first observation. False in padding."""
        self._shown.state.has_read_first = True
        return (self._column(TICKET) != 0) & (self._column(STEP) == 0)  # type: ignore[no-any-return]

    @cached_property
    def episodes(self) -> NDArray[np.int64]:
        """The episode's number, from 0; -1 in padding."""
        return self._column(EPISODE)  # type: ignore[no-any-return]

    @cached_property
    def seeds(self) -> NDArray[np.int64]:
        """The episode's seed; 0 in padding."""
        return self._column(SEED)  # type: ignore[no-any-return]

    @cached_property
    def seats(self) -> NDArray[np.int64]:
        """The seat that is to act; 0 with one player."""
        return self._column(SEAT)  # type: ignore[no-any-return]

    @cached_property
    def steps(self) -> NDArray[np.int64]:
        """The number of steps that the attempt has taken so far."""
        return self._column(STEP)  # type: ignore[no-any-return]

    @cached_property
    def rewards(self) -> NDArray[np.float64]:
        """The reward that came with this observation; 0 with the first."""
        return self._column(REWARD).view(np.float64)  # type: ignore[no-any-return]

    @cached_property
    def infos(self) -> list[dict[str, Any]]:
        """The keys named by `--info` that came with this observation."""
        return [self._shown.infos.get(row, {}) for row in range(self._span.start, self._span.stop)]

    @cached_property
    def memory(self) -> list[dict[Any, Any]]:
        """A dict that is empty when an attempt starts and dropped when it ends."""
        memories, self._shown.state.has_read_memory = self._shown.state.memories, True
        return [memories.setdefault(t, {}) if t else {} for t in self._column(TICKET).tolist()]

    @cached_property
    def rngs(self) -> list[np.random.Generator]:
        """The attempt's own `default_rng([seed, 1 + seat])`. Padding shares a spare one."""
        generators = self._shown.state.generators
        tickets, _, seeds, seats = self._shown.numbers[:STEP, self._span].tolist()
        for ticket, seed, seat in zip(tickets, seeds, seats):
            if ticket not in generators:
                generators[ticket] = np.random.default_rng([seed, 1 + seat])
        return [generators[ticket] for ticket in tickets]


def nearest_observations(batch: Batch, device: Any) -> Any:
    """Return the observations, with a tensor for each part that the simulator has on the device."""
    shown = batch._shown
    if shown.on_device is None:
        return batch.observations
    return shown.on_device.gathered(shown.numbers[TICKET], batch._span, batch.observations, device)


def warn_user(batch: Batch, text: str) -> None:
    """Add a warning to the run's summary, from one of Lanewise's own agents."""
    (batch._shown.state.warn or logging.getLogger("lanewise").warning)(text)
