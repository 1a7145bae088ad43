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

from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS
from lanewise_lanes.wire.tree import has_parts, map_leaves, parts_of
from lanewise_lanes.wire.values import plain

UNSTACKED: Space = {"kind": "Other"}
LARGE_ROW_BYTES = 4096  # from here on, it pays to spare an observation a copy
_ALIGNMENT = 64
_LARGE_BYTES = 1 << 16
_COUNTING = np.arange(1 << 13).tobytes()

NewArray = Callable[[tuple[int, ...], Any], Any]


@dataclass(eq=False, repr=False)
class Mapped:
    """A copy-on-write view of a lane's array. It is valid until the lane steps again."""

    array: Any
    keep: Callable[[], object]  # makes it stay valid after that


@dataclass(eq=False, repr=False)
class Picked:
    """Some rows of a large array, which are not copied until they reach their destination."""

    array: Any
    rows: Sequence[int]
    whole: Callable[[], Mapped] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.array[self.rows[index]]

    def mapped_as(self, rows: list[int], size: int) -> Mapped | None:
        """Return a view of `size` rows in which these are `rows`, if the array has one."""
        start = self.rows[0] - rows[0]
        if not self.whole or start % size or [row - start for row in self.rows] != rows:
            return None
        if start < 0 or start + size > len(self.array) or self.array[:start].nbytes % _ALIGNMENT:
            return None
        whole = self.whole()
        return Mapped(whole.array[start : start + size], whole.keep)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return zeros at a fixed alignment, since some BLAS kernels' sums depend on alignment."""
    length = math.prod(shape) * dtype.itemsize
    memory = np.zeros(length + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + length].view(dtype).reshape(shape)


def is_aligned(array: Any) -> bool:
    return not len(array) or not array.ctypes.data % _ALIGNMENT


def aligned_copy(leaf: Any) -> Any:
    if type(leaf) is not np.ndarray:
        return leaf
    aligned = aligned_zeros(leaf.shape, leaf.dtype)
    aligned[...] = leaf
    return aligned


def allocate(space: Space, size: int, new_array: NewArray = aligned_zeros) -> Any:
    kind = space["kind"]
    if kind == "Dict":
        return {key: allocate(part, size, new_array) for key, part in space["spaces"].items()}
    if kind == "Tuple":
        return tuple(allocate(part, size, new_array) for part in space["spaces"])
    if kind not in STACKED_KINDS:
        return [None] * size
    return new_array((size, *space["shape"]), np.dtype(space["dtype"]))


def writer(column: Any, where: str = "the observation") -> Callable[[int, Any], None]:
    """Return a function that copies an observation into a row, or raises `BadValue` if unfit."""
    if isinstance(column, np.ndarray):
        return _array_writer(column, where)
    if isinstance(column, list):
        return lambda row, value: column.__setitem__(row, plain(value, copy.deepcopy))
    parts = [(key, writer(part, f"{where}[{key!r}]")) for key, part in parts_of(column)]

    def write_parts(row: int, value: Any) -> None:
        for key, write in parts:
            try:
                item = value[key]
            except (LookupError, TypeError):
                problem = f"{where} has no part {key!r}, but its space has"
                raise BadValue("bad_observation", problem) from None
            write(row, item)

    return write_parts


def _array_writer(column: Any, where: str) -> Callable[[int, Any], None]:
    shape, dtype, ndarray = column.shape[1:], column.dtype, np.ndarray
    takes_int = not shape and dtype == np.int64

    def write(row: int, value: Any) -> None:
        if type(value) is ndarray:
            if value.dtype is not dtype or value.shape != shape:
                _check_fit(value, shape, dtype, where)
        elif not (takes_int and type(value) is int):
            value = _check_fit(value, shape, dtype, where)
        column[row] = value

    return write


def _check_fit(value: Any, shape: tuple[int, ...], dtype: Any, where: str) -> Any:
    """Raise `BadValue` if writing would broadcast, cut or wrap. A float may lose precision."""
    try:
        given = np.asarray(value)
    except ValueError:  # its parts differ in length
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        found = f"is not numbers, but its space says {dtype} of shape {shape}"
    elif given.shape != shape:
        found = f"has shape {given.shape}, but its space says {shape}"
    elif not _can_hold(dtype, given):
        found = f"holds {given.dtype}, but its space says {dtype}, which cannot hold those values"
    else:
        return given
    raise BadValue("bad_observation", f"{where} {found}; correct observation_space")


def _can_hold(dtype: Any, given: Any) -> bool:
    if given.dtype == dtype or (dtype == np.float64 and given.dtype.itemsize <= 8):
        return True
    if dtype == np.float32 and (given.dtype.kind != "f" or float(np.vdot(given, given)) < 1e76):
        return True  # the usual mismatch, seen quickly
    with np.errstate(all="ignore"):
        held = given.astype(dtype)
    same = np.isinf(held) == np.isinf(given) if dtype.kind == "f" else held == given
    return bool(same.all())


def as_span(indices: Any) -> Any:
    """Return a slice for indices that count up, as it is many times faster; else the indices."""
    first = indices.item(0) if len(indices) else 0
    counts_up = _COUNTING.startswith(indices.tobytes(), first * indices.itemsize)
    return slice(first, first + len(indices)) if counts_up else indices


def take(column: Any, rows: Any) -> Any:
    """Return a copy of these rows or, if `rows` is a slice, a view of them."""
    if isinstance(column, np.ndarray):
        return column[rows] if type(rows) is slice else column.take(rows, 0)
    if isinstance(column, list):
        return column[rows] if type(rows) is slice else [column[row] for row in as_list(rows)]
    if isinstance(column, dict):
        return {key: take(part, rows) for key, part in column.items()}
    if isinstance(column, Picked):
        return Picked(column.array, [column.rows[row] for row in rows], column.whole)
    return tuple(take(part, rows) for part in column)


def row_of(column: Any, row: int) -> Any:
    return map_leaves(column, operator.itemgetter(row)) if has_parts(column) else column[row]


def rows_of(column: Any, count: int) -> list[Any]:
    return [row_of(column, row) for row in range(count)] if has_parts(column) else list(column)


def as_list(values: Any) -> list[Any]:
    """Return a list or an array as a list of its rows. Single numbers become Python's own."""
    return values.tolist() if type(values) is np.ndarray and values.ndim == 1 else list(values)


def stacked(rows: list[Any]) -> Any:
    """Return the rows as one array if they are all integers or arrays of one kind, else None."""
    kinds = set(map(type, rows))
    if kinds == {np.ndarray}:
        is_alike = len({(row.dtype, row.shape) for row in rows}) == 1
    else:
        is_alike = len(kinds) == 1 and issubclass(kinds.pop(), (int, np.integer))
    return np.array(rows) if is_alike else None


def concatenate(parts: Sequence[Any], counts: Sequence[int]) -> Any:
    """Return the columns end to end: as a list of rows, if their layouts differ."""
    first = parts[0]
    if all(type(part) is type(first) for part in parts):
        if type(first) is np.ndarray:
            if len({(part.dtype, part.shape[1:]) for part in parts}) == 1:
                return np.concatenate(parts)
        elif type(first) is dict and all(part.keys() == first.keys() for part in parts):
            return {key: concatenate([part[key] for part in parts], counts) for key in first}
        elif type(first) is tuple and all(len(part) == len(first) for part in parts):
            return tuple(concatenate(each, counts) for each in zip(*parts))
    return [row for part, count in zip(parts, counts) for row in rows_of(part, count)]


def fits(column: Any, values: Any) -> bool:
    """Return whether `put` would write all these rows as `writer` would write each of them."""
    if type(column) is np.ndarray:
        if type(values) is Picked:
            return values.array is column
        return (
            type(values) is np.ndarray
            and values.shape[1:] == column.shape[1:]
            and (
                values.dtype is column.dtype
                or (values.dtype.kind in "biuf" and _can_hold(column.dtype, values))
            )
        )
    if not (has_parts(column) and type(values) is type(column)):
        return False
    given = dict(parts_of(values))
    return all(key in given and fits(part, given[key]) for key, part in parts_of(column))


def tracked_view(column: Any, arrays: list[Any]) -> Any:
    """Return the same data in new arrays, and add those to `arrays`. Each view refers to one."""
    if type(column) is np.ndarray:
        arrays.append(np.asarray(column.data))
        return arrays[-1]
    return (
        column if type(column) is list else map_leaves(column, partial(tracked_view, arrays=arrays))
    )


def put(column: Any, rows: Any, values: Any) -> None:
    """Write `values` into `rows` of the column. This is the reverse of `take`."""
    if type(values) is Picked:
        if values.array is column:  # they were written in place
            return
        if type(rows) is range:  # in this mode, `take` needs no buffer
            values.array.take(values.rows, 0, column[rows.start : rows.stop], "clip")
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
        map_leaves(column, lambda leaf, own: put(leaf, rows, own), values)


def is_usable_whole(values: Any) -> bool:
    """Return whether an agent may be given this column as it is, to spare a large copy."""
    is_large = type(values) is np.ndarray and values.nbytes >= _LARGE_BYTES
    # Floats need aligning.
    return is_large and values.flags.writeable and values.dtype.kind in "biu"


def join(parts: Sequence[Any], buffer: Any) -> Any:
    """Return the columns end to end, copied into the first rows of `buffer` only if needed."""
    if has_parts(buffer):
        return map_leaves(buffer, lambda own, *leaves: join(leaves, own), *parts)
    first = parts[0]
    if len(parts) == 1 and not isinstance(first, Picked):
        return first
    if len(parts) == 1 and len(first) == len(first.array):
        return first.array
    end = 0
    for part in parts:
        start, end = end, end + len(part)
        put(buffer, list(range(start, end)), part)
    return buffer[:end]


def is_like(column: Any, values: Any, count: int) -> bool:
    """Return whether `values` could have been taken from `count` rows of `column`."""
    if type(values) is not type(column):
        return False
    if isinstance(column, np.ndarray):
        return bool(values.shape == (count, *column.shape[1:]) and values.dtype == column.dtype)
    if isinstance(column, list):
        return len(values) == count
    own, given = dict(parts_of(column)), dict(parts_of(values))
    return own.keys() == given.keys() and all(is_like(own[k], given[k], count) for k in own)


def repeat(column: Any, source: int, rows: Any) -> None:
    """Copy one row into others."""
    if isinstance(column, np.ndarray):
        column[rows] = column[source]
    else:
        put(column, rows, [plain(column[source], copy.deepcopy)] * len(rows))
