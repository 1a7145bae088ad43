"""Observations of many rows, in the structure of their space.

A column is an array with a row axis, a list with an item for each row, or a dict or tuple of
columns. Rows on their way from one table to another may also be `Picked`.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import numpy as np

from lanewise_lanes.causes import Unusable
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS
from lanewise_lanes.wire.values import plain

UNSTACKED: Space = {"kind": "Other"}
_ALIGNMENT = 64
_LARGE_BYTES = 1 << 16
_WHOLE = operator.itemgetter(slice(None))

NewArray = Callable[[tuple[int, ...], Any], Any]


@dataclass(frozen=True)
class Picked:
    """Some rows of a large array, which are not copied until they reach their place."""

    array: Any
    rows: Sequence[int]
    whole: Callable[[], Any] | None = None  # the array, such that writing to it harms nothing

    def __len__(self) -> int:
        return len(self.rows)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Some BLAS kernels sum in another order when their input is aligned otherwise."""
    length = math.prod(shape) * dtype.itemsize
    memory = np.zeros(length + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + length].view(dtype).reshape(shape)


def allocate(space: Space, size: int, new_array: NewArray = aligned_zeros) -> Any:
    kind = space["kind"]
    if kind == "Dict":
        return {key: allocate(part, size, new_array) for key, part in space["spaces"].items()}
    if kind == "Tuple":
        return tuple(allocate(part, size, new_array) for part in space["spaces"])
    if kind not in STACKED_KINDS:
        return [None] * size
    return new_array((size, *space["shape"]), np.dtype(space["dtype"]))


def writer(column: Any) -> Callable[[int, Any], None]:
    """A function that copies one observation into a row."""
    if isinstance(column, np.ndarray):
        return partial(operator.setitem, column)  # quicker than the bound method
    if isinstance(column, list):
        return lambda row, value: column.__setitem__(row, plain(value, copy.deepcopy))
    parts = [(key, writer(part)) for key, part in _parts(column)]

    def write_parts(row: int, value: Any) -> None:
        for key, write in parts:
            write(row, value[key])

    return write_parts


def check_fit(column: Any, value: Any, where: str = "the observation") -> None:
    """Refuse an observation that writing would broadcast or round without a word."""
    if isinstance(column, np.ndarray):
        given = np.asarray(value)
        if given.shape != column.shape[1:]:
            found = f"has shape {given.shape}, but its space says {column.shape[1:]}"
        elif given.dtype.kind not in "biuf" or (
            column.dtype.kind != "f" and (given.astype(column.dtype) != given).any()
        ):
            found = f"holds {given.dtype}, but its space says {column.dtype}"
        else:
            return
        raise Unusable("bad_observation", f"{where} {found}; correct observation_space")
    if not isinstance(column, list):
        for key, part in _parts(column):
            try:
                item = value[key]
            except (LookupError, TypeError):
                problem = f"{where} has no part {key!r}, but its space has"
                raise Unusable("bad_observation", problem) from None
            check_fit(part, item, f"{where}[{key!r}]")


def take(column: Any, rows: list[int]) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    if isinstance(column, np.ndarray):
        return column.take(rows, 0)
    if isinstance(column, Picked):
        return Picked(column.array, [column.rows[row] for row in rows])
    return map_leaves(column, lambda leaf: take(leaf, rows))


def row_of(column: Any, row: int) -> Any:
    return map_leaves(column, operator.itemgetter(row))


def view(column: Any) -> Any:
    """The same data in new containers, which an agent may rearrange as it likes."""
    return map_leaves(column, _WHOLE)


def put(column: Any, rows: Sequence[int], values: Any) -> None:
    """The reverse of `take`."""
    if type(values) is Picked:
        if type(rows) is range and values.rows == range(len(values.array)):
            column[rows.start : rows.stop] = values.array
            return
        for row, source in zip(rows, values.rows):
            column[row] = values.array[source]
    elif type(rows) is range and type(column) in (list, np.ndarray):
        column[rows.start : rows.stop] = values
    elif isinstance(column, np.ndarray):
        column[rows] = values
    elif isinstance(column, list):
        for row, value in zip(rows, values):
            column[row] = value
    else:
        for key, part in _parts(column):
            put(part, rows, values[key])


def take_over(column: Any, values: Any) -> Any:
    """As `column` would be with `values` in all its rows. Large arrays are not copied into it."""
    if isinstance(column, (dict, tuple)):
        parts = {key: take_over(own, values[key]) for key, own in _parts(column)}
        return parts if isinstance(column, dict) else tuple(parts.values())
    if type(values) is Picked and values.whole is not None:
        return values.whole()
    is_large = type(values) is np.ndarray and values.nbytes >= _LARGE_BYTES
    if is_large and values.flags.writeable and values.dtype.kind in "biu":  # floats need aligning
        return values
    put(column, range(len(column)), values)
    return column


def join(parts: list[Any], room: Any) -> Any:
    """Columns end to end, in the first rows of `room` unless they already lie so."""
    first = parts[0]
    if isinstance(room, (dict, tuple)):
        joined = {key: join([part[key] for part in parts], own) for key, own in _parts(room)}
        return joined if isinstance(room, dict) else tuple(joined.values())
    if len(parts) == 1 and not isinstance(first, Picked):
        return first
    if len(parts) == 1 and len(first) == len(first.array):
        return first.array
    end = 0
    for part in parts:
        start, end = end, end + len(part)
        put(room, list(range(start, end)), part)
    return room[:end]


def is_like(column: Any, values: Any, count: int) -> bool:
    """Whether `values` could have been taken from `count` rows of `column`."""
    if type(values) is not type(column):
        return False
    if isinstance(column, np.ndarray):
        return bool(values.shape == (count, *column.shape[1:]) and values.dtype == column.dtype)
    if isinstance(column, list):
        return len(values) == count
    own, given = dict(_parts(column)), dict(_parts(values))
    return own.keys() == given.keys() and all(is_like(own[k], given[k], count) for k in own)


def repeat(column: Any, source: int, rows: list[int]) -> None:
    """Copy one row into others."""
    if isinstance(column, np.ndarray):
        column[rows] = column[source]
    elif isinstance(column, list):
        put(column, rows, [plain(column[source], copy.deepcopy)] * len(rows))
    else:
        for _, part in _parts(column):
            repeat(part, source, rows)


def map_leaves(column: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(column, dict):
        return {key: map_leaves(part, change) for key, part in column.items()}
    if isinstance(column, tuple):
        return tuple(map_leaves(part, change) for part in column)
    return change(column)


def _parts(column: Any) -> Any:
    return column.items() if isinstance(column, dict) else enumerate(column)
