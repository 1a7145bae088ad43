"""What surrounds each call of an agent: the global generators' state, and its networks' mode."""

from __future__ import annotations

import inspect
import types
import zlib
from collections.abc import Awaitable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Callable

import numpy as np

from lanewise_lanes.agents.inspection import in_training_mode
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.batch.table import Table
from lanewise_lanes.system.generators import STATE_KEY, State, Turn


class Networks:
    """While it is entered, the agent's networks are in evaluation mode."""

    def __init__(self) -> None:
        self.layers: list[Any] = []

    def find_in(self, agent: Any) -> bool:
        """Note the agent's layers. Return whether any that is new acts on its mode."""
        known = set(map(id, self.layers))
        new = [layer for layer in in_training_mode(agent) if id(layer) not in known]
        self.layers += new
        return any(map(_acts_on_mode, new))

    def __enter__(self) -> None:
        self._set(False)

    def __exit__(self, *error: object) -> None:
        self._set(True)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Give them their own mode back for the length of the block."""
        self._set(True)
        try:
            yield
        finally:
            self._set(False)

    def _set(self, is_training: bool) -> None:
        for layer in self.layers:
            if "training" in (own := vars(layer)):  # a tenth of the cost of torch's `setattr`
                own["training"] = is_training
            else:
                layer.training = is_training


def _acts_on_mode(layer: Any) -> bool:
    if "training" not in vars(layer):  # TorchScript, whose Python is gone
        return "training" in str(getattr(layer, "code", ""))
    forward = inspect.unwrap(getattr(type(layer), "forward", print))
    return "training" in getattr(getattr(forward, "__code__", None), "co_names", ())


class CallDraws:
    """The generators' state for one call. An async call keeps it across its pauses."""

    def __init__(self, seed: int, state: State | None = None) -> None:
        self.seed, self.state, self.has_drawn = seed, state, False
        self.is_off = False  # while the embedding program is drawing too

    @classmethod
    def of_row(cls, table: Table, row: int) -> CallDraws:
        """Go on where the row's episode is. Only a game's first seat starts from its bare seed."""
        seed, seat = int(table.seeds[row]), int(table.seats[row])
        return cls(
            derived_seed(seed, seat) if seat else seed, table.infos.get(row, {}).get(STATE_KEY)
        )

    @classmethod
    def of_batch(cls, seeds: Any, seats: Any, steps: Any) -> CallDraws:
        """Start from a seed that depends on which episodes are in the batch, and where they are."""
        return cls(zlib.crc32(np.array([seeds, seats, steps], np.int64).tobytes()))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.is_off:
            return function(*arguments)
        turn = Turn(self.seed, self.state)
        try:
            with turn:
                return function(*arguments)
        finally:
            self.state, self.has_drawn = turn.state, self.has_drawn or turn.has_drawn

    @types.coroutine
    def wait_for(self, pending: Awaitable[Any], networks: Networks) -> Generator[Any, Any, Any]:
        """Await, with this state and evaluation mode only while the agent's own code runs."""
        parts = pending.__await__() if hasattr(pending, "__await__") else pending
        resume, given = parts.send, None  # type: ignore[union-attr]
        while True:
            try:
                with networks:
                    pause = self.call(resume, given)
            except StopIteration as end:
                return end.value
            try:
                resume, given = parts.send, (yield pause)  # type: ignore[union-attr]
            except BaseException as error:
                resume, given = parts.throw, error  # type: ignore[union-attr]
