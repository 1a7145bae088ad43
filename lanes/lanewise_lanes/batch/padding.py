"""Give a table's empty rows a valid observation, whatever an agent has written there."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.tree import has_parts, leaves, parts_of


class Padding:
    """Pads one table's own columns. An image may hold any bytes, so its rows are padded once."""

    def __init__(self, column: Any, space: Space) -> None:
        self._leaves = leaves(column)
        # By the id of each column of images, the rows that have been padded.
        self.images = {id(leaf): np.zeros(len(leaf), bool) for leaf in _images(column, space)}

    def spoil(self, row: int) -> None:
        """Note that an episode has left this row, since its last observation may be anything."""
        for is_padded in self.images.values():
            is_padded[row] = False

    def fill(self, shown: Any, source: int, rows: Any) -> None:
        """Copy one row into others, in those of the `shown` columns that are the table's own."""
        for own, leaf in zip(
            self._leaves, (shown,) if type(shown) is np.ndarray else leaves(shown)
        ):
            if leaf is own and (is_padded := self.images.get(id(own))) is not None:
                columns.repeat(own, source, rows[~is_padded[rows]])
                is_padded[rows] = True
            elif leaf is own:
                columns.repeat(own, source, rows)


def _images(column: Any, space: Space) -> list[Any]:
    if has_parts(column):
        parts = space["spaces"]
        return [leaf for key, part in parts_of(column) for leaf in _images(part, parts[key])]
    is_large = space.get("dtype") == "uint8" and column[:1].nbytes >= columns.LARGE_ROW_BYTES
    is_box = is_large and space["kind"] == "Box"
    return [column] if is_box and not np.any(space["low"]) and np.min(space["high"]) == 255 else []
