"""A table and its answer, as they cross a channel.

    lane                                                        agent's thread
    [batch size, the table's space]                          -> once: it fixes the layout
    [group, batches, alone, rows, numbers, leaves, masks, infos] ->
                                                             <- [group, actions, reply, hints]

Only live rows are sent, and `rows` is nil if all are. `numbers` and each leaf of the observations
are raw bytes. A large leaf stays in shared memory, and a list with its handle stands in for it. An
answer has either the `actions` of all rows, or a whole `reply`. The first hint is whether the agent
shares the lanes' cores. It then gains nothing from a second ask in flight, so the lane may ask for
all its rows at once. The second is the id of its thread, if the lane should give that its core.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.shared import SharedReader, SharedWriter
from lanewise_lanes.batch.table import NUMBERS, Part, Table
from lanewise_lanes.wire.messages import Reply, Space
from lanewise_lanes.wire.tree import leaves, map_leaves


def layout_of(table: Table) -> list[Any]:
    return [table.size, table.space]


def pack_ask(
    group: int, table: Table, alone: bool, shared: SharedWriter, chosen: list[int] | None = None
) -> list[Any]:
    """Return the frame of the table's live rows or, in a pool, of those that are `chosen`."""
    rows, live = chosen or table.rows, None
    if rows is not table.every_row:
        live = np.array(chosen) if chosen else table.tickets.nonzero()[0]

    def pack(leaf: Any) -> Any:
        if handle := shared.handle_of(leaf):
            return [handle]
        if type(leaf) is np.ndarray:
            return (leaf if live is None else leaf.take(live, 0)).tobytes()
        items = leaf if live is None else columns.take(leaf, rows)
        # One array crosses many times faster than a list of them.
        is_array = type(items[0]) is np.ndarray and items[0].ndim
        return items if not is_array or (stacked := columns.stacked(items)) is None else stacked

    seen, masks = table.observations, table.masks
    return [
        group,
        table.batches,
        alone,
        None if live is None else rows,
        (table.numbers if live is None else table.numbers.take(live, 1)).tobytes(),
        [pack(seen)] if type(seen) is np.ndarray else list(map(pack, leaves(seen))),
        masks if masks is None or live is None else masks.take(live, 0),
        [table.infos.get(row, {}) for row in rows] if table.infos else None,
    ]


class AskReader:
    """Reads one channel's asks, in the layout that its first message gave."""

    def __init__(self, size: int, space: Space, shared: SharedReader) -> None:
        self.size = size
        self._template = columns.allocate(space, 0)
        self._shared = shared
        self._every_row: list[int] = []

    def read(self, ask: list[Any]) -> tuple[int, int, bool, Part]:
        """Return the ask's group, its number of batches, whether it is alone, and its rows."""
        group, batches, alone, rows, numbers, packed, masks, infos = ask
        if rows is None:
            if len(self._every_row) != batches * self.size:
                self._every_row = list(range(batches * self.size))
            rows = self._every_row
        packed.reverse()

        def unpack(template: Any) -> Any:
            leaf = packed.pop()
            if type(template) is list:
                return leaf if type(leaf) is list else [row.copy() for row in leaf]
            if type(leaf) is list:
                return self._shared.borrow(leaf[0], rows)
            return np.ndarray((len(rows), *template.shape[1:]), template.dtype, leaf)

        numbers = np.ndarray((NUMBERS, len(rows)), np.int64, numbers)
        part = Part(rows, numbers, map_leaves(self._template, unpack), masks, infos)
        return group, batches, alone, part


def pack_answer(group: int, asked: list[int], reply: Reply, hints: list[Any]) -> list[Any]:
    if len(reply) == 1 and "actions" in reply[0] and reply[0]["rows"] == asked:
        return [group, pack_actions(reply[0]["actions"]), None, hints]
    return [group, None, reply, hints]


def read_answer(answer: list[Any], table: Table) -> Reply:
    _, actions, reply = answer
    return reply or [{"rows": table.rows, "actions": read_actions(*actions)}]


def pack_actions(actions: Any) -> list[Any]:
    if type(actions) is np.ndarray and actions.dtype.kind in "biuf":
        dtype = actions.dtype  # whose `str` is made anew, slowly, at each use
        return [actions.tobytes(), dtype.char if dtype.isnative else dtype.str, *actions.shape]
    return [actions]


def read_actions(packed: Any, dtype: str | None = None, *shape: int) -> Any:
    return packed if dtype is None else np.ndarray(shape, dtype, bytearray(packed))
