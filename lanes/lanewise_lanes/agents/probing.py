"""Try an agent on made-up batches before its first real one, to find state that it hides.

The batches follow from the observation space alone, so every lane comes to the same verdict.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any, Callable

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.digest import value_bytes
from lanewise_lanes.batch.table import Part, Table
from lanewise_lanes.value_classes import state_class
from lanewise_lanes.wire.messages import Reply, Space
from lanewise_lanes.wire.tree import map_leaves, parts_of

_ROWS_TRIED, _MOST_ROUNDS, _FUNCTION_CALLS = 32, 8, 16
_SLOWEST_CALL_SECONDS, _SLOWEST_FIRST_CALL_SECONDS = 0.05, 1.0  # a first call may warm up
_LARGE_ROWS_DRAWN = 3  # and then repeated, as drawing a batch of images takes longer than a call
_FIRST_NUMBER = 2**30  # of the made-up episodes, which is beyond any plan


@state_class
class HiddenState:
    is_random: bool = False  # it answers one batch in different ways
    mixes_rows: bool = False
    keeps_rows: bool = False  # an episode's answer depends on what its row held in between


class _NoFurther(Exception):
    """The agent is not cheap enough to try further, or cannot play made-up observations."""


class Prober:
    """Makes up the calls for one agent, and judges its answers."""

    def __init__(
        self, act: Callable[[Table], Reply], like: Table, space: Space, is_asked: bool
    ) -> None:
        """`like` is the first real table. With `is_asked`, time is no object."""
        self.verdict = HiddenState()
        self.tickets: list[int] = []  # below zero, where no real attempt has one
        self._act = act
        self._like = like
        self._space = space
        self._tables: dict[bool, Table] = defaultdict(partial(Table, like.size, space))
        self._rng = np.random.default_rng(0)
        self._quickest = math.inf
        self._calls = 0
        self._is_asked = is_asked

    def of_function(self) -> None:
        """Call a function again and again on one real observation."""
        row, seen = self._like.rows[0], set()
        with suppress(_NoFurther):
            for _ in range(_FUNCTION_CALLS):
                table = Table(1, columns.UNSTACKED)
                table.write(0, self._like.observations[row])
                table.fill(0, [-1, _FIRST_NUMBER, _FIRST_NUMBER, 0, 0], 0.0)
                seen.add(self._call(table)[0])
        self.verdict.is_random = len(seen) > 1

    def of_batches(self, has_row_state: bool) -> None:
        size = self._like.size
        with suppress(_NoFurther):
            for turn in range(min(_MOST_ROUNDS, max(2, _ROWS_TRIED // size))):
                self._round(turn, has_row_state)
                if self.verdict != HiddenState():
                    break

    def _round(self, turn: int, has_row_state: bool) -> None:
        size, verdict, is_odd = self._like.size, self.verdict, turn % 2
        own, later, other = map(self._observations, (0, 0, -2 if is_odd else 2))
        start = (_FIRST_NUMBER // size + 2 * turn) * size
        first = self._call(table := self._new_episodes(own, start))
        second = self._call(_next_step(table, later))
        if first != self._call(table := self._new_episodes(own, start)):
            verdict.is_random = True
            return
        if not has_row_state:
            self._call(self._new_episodes(other, start + size, is_other=True))
        if second != self._call(_next_step(table, later)):
            # The other episodes are to blame only if it goes well without them.
            self._call(table := self._new_episodes(own, start))
            verdict.keeps_rows = second == self._call(_next_step(table, later))
            verdict.is_random = not verdict.keeps_rows
        elif size > 1:
            kept = list(range(is_odd, size, 2))
            table = self._new_episodes(other, start)
            columns.put(table.observations, kept, columns.take(own, kept))
            beside = self._call(table)
            alone = with_one_row(self._new_episodes(own, start), kept[-1], self._space)
            is_same_alone = self._call(alone) == [first[kept[-1]]]
            verdict.mixes_rows = not is_same_alone or any(first[row] != beside[row] for row in kept)

    def _call(self, table: Table) -> list[bytes]:
        """Return each row's action as bytes."""
        started = time.monotonic()
        reply: Any = self._act(table)
        if reply[0].get("blame") == "nobody":  # it has been found to draw, and is now seeded
            reply = self._act(table)
        self._calls += 1
        self._quickest = min(self._quickest, time.monotonic() - started)
        limit = _SLOWEST_CALL_SECONDS if self._calls > 1 else _SLOWEST_FIRST_CALL_SECONDS
        if (self._quickest > limit and not self._is_asked) or any("cause" in p for p in reply):
            raise _NoFurther
        if type(actions := reply[0]["actions"]) is np.ndarray:
            whole, size = actions.tobytes(), actions[0].nbytes
            return [whole[row * size : (row + 1) * size] for row in range(len(actions))]
        return list(map(value_bytes, actions))

    def _new_episodes(self, observations: Any, first_number: int, is_other: bool = False) -> Table:
        like, source = self._like, self._like.rows[0]
        table = self._tables[is_other]
        columns.put(table.observations, range(like.size), observations)
        rows = np.arange(like.size)
        tickets, numbers = -1 - len(self.tickets) - rows, first_number + rows
        self.tickets += tickets.tolist()
        table.fill(rows, [tickets, numbers, numbers, 0 * rows, 0 * rows], 0.0)
        if like.masks is not None:
            for row in table.every_row:
                table.write_mask(row, like.masks[source])
        if source in like.infos:
            table.infos = dict.fromkeys(table.every_row, like.infos[source])
        return table

    def _observations(self, shift: float) -> Any:
        like = self._like
        count = min(like.size, _LARGE_ROWS_DRAWN) if like.has_large_rows else like.size
        made = self._fill(
            columns.allocate(self._space, count), self._space, like.observations, shift
        )
        rows = [row % count for row in range(like.size)]

        def repeated(leaf: Any) -> Any:
            return columns.take(leaf, rows) if type(leaf) is list else columns.Picked(leaf, rows)

        return map_leaves(made, repeated)

    def _fill(self, column: Any, space: Space, real: Any, shift: float) -> Any:
        """Draw a column's values. `shift` moves their mean, which an agent may subtract."""
        kind, rng = space["kind"], self._rng
        if kind in ("Dict", "Tuple"):
            for key, part in parts_of(column):
                self._fill(part, space["spaces"][key], real[key], shift)
        elif type(column) is list:
            column[:] = [real[self._like.rows[0]]] * len(column)
        elif kind == "Box" and column.dtype.kind == "f":
            low, high = np.asarray(space["low"], float), np.asarray(space["high"], float)
            normal = rng.normal(shift, 1, column.shape)
            with np.errstate(all="ignore"):
                within = low + (high - low) / (1 + np.exp(-normal))
                column[:] = np.where(high - low < 1e3, within, np.clip(normal, low, high))
        elif kind == "Box" and column.dtype == np.uint8:  # an image, for which floats are slow
            drawn = rng.integers(256, size=column.shape, dtype=np.uint8)
            count: Any = np.asarray(space["high"], np.uint16) - space["low"] + 1
            column[:] = space["low"] + (drawn * count >> 8)
        elif kind == "Box":
            low = np.maximum(np.asarray(space["low"], float), -255)
            high = np.minimum(np.asarray(space["high"], float), low + 510)
            drawn = low + rng.random(column.shape, np.float32) * (high - low + 1)
            column[:] = np.clip(np.floor(drawn), space["low"], space["high"])
        else:
            count = space.get("n", space.get("nvec", 2))
            column[:] = space.get("start", 0) + rng.integers(count, size=column.shape)
        return column


def with_one_row(table: Table, row: int, space: Space) -> Table:
    """Return one batch, in which this row of the table is the only live one."""
    alone, own = Table(table.size, space), row % table.size
    masks = None if table.masks is None else table.masks[[row]]
    observations, infos = columns.take(table.observations, [row]), [table.infos.get(row, {})]
    alone.load([Part([own], table.numbers[:, [row]], observations, masks, infos)], copy=True)
    return alone


def _next_step(table: Table, observations: Any) -> Table:
    columns.put(table.observations, range(len(table)), observations)
    table.steps += 1
    return table
