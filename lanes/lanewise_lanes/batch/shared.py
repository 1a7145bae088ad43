"""Large observations, in memory that a lane shares with the driver that started it.

In a lane's ask, a handle stands in for each such column, and the driver reads the rows from
the lane's own table. That table stays as it is until the driver has answered.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import msgpack
import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.wire.codec import array_over
from lanewise_lanes.wire.tree import map_leaves


class SharedWriter:
    """Allocates one job's arrays in the memory of `descriptor`, or privately if that is None."""

    def __init__(self, descriptor: int | None, in_pool: bool) -> None:
        self._descriptor = descriptor
        self._in_pool = in_pool
        self._used = 0
        self._handles: dict[int, bytes] = {}  # by the id of a table's array
        self._arrays: list[Any] = []  # kept, so that no other array can get one's id
        self._mappings: list[mmap.mmap] = []

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        length = math.prod(shape) * dtype.itemsize
        rows = 1 if self._in_pool else shape[0]  # a pool reads all its rows in one copy
        if self._descriptor is None or length < rows * columns.LARGE_ROW_BYTES:
            return columns.aligned_zeros(shape, dtype)
        try:
            # It never shrinks, as the driver may still be reading for a job that was cancelled.
            size = max(self._used + length, os.fstat(self._descriptor).st_size)
            os.ftruncate(self._descriptor, size)
            self._mappings.append(mmap.mmap(self._descriptor, length, offset=self._used))
        except OSError:  # a limit on the size or number of files
            return columns.aligned_zeros(shape, dtype)
        array = np.frombuffer(self._mappings[-1], dtype).reshape(shape)
        self._arrays.append(array)
        self._handles[id(array)] = msgpack.packb([self._used, length, dtype.str, shape])
        self._used += length + -length % mmap.ALLOCATIONGRANULARITY
        return array

    def handle_of(self, array: Any) -> bytes | None:
        """Return the handle by which the driver finds this array, if it is shared."""
        return self._handles.get(id(array))

    def close(self) -> None:
        """Give the memory back, so that a warm lane does not hold it."""
        for mapping in self._mappings:
            mapping.madvise(mmap.MADV_REMOVE)


class SharedReader:
    """Reads one lane's shared arrays in the driver. With no descriptor, nothing is shared."""

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor
        self._memory = memoryview(b"")
        self._array = lru_cache(1024)(self._map)
        self._private: dict[bytes, tuple[mmap.mmap, Any]] = {}

    def copy(self) -> SharedReader:
        """Return a reader of the same memory, which another thread may use and close."""
        return SharedReader(None if self.descriptor is None else os.dup(self.descriptor))

    def borrow(self, observations: Any, rows: Sequence[int]) -> Any:
        """Return the observations with each handle replaced by `rows` of its shared array."""

        def pick(leaf: Any) -> Any:
            if type(leaf) is not bytes:
                return leaf
            return columns.Picked(self._array(leaf), rows, partial(self._copy_on_write, leaf))

        return map_leaves(observations, pick)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def _copy_on_write(self, handle: bytes) -> columns.Mapped:
        if self.descriptor is None:  # the lane has gone
            return columns.Mapped(self._array(handle).copy(), lambda: None)
        if handle not in self._private:
            self._private[handle] = self._map_privately(handle)
        mapping, array = self._private[handle]
        mapping.madvise(mmap.MADV_DONTNEED)  # drops what was written the last time

        def keep() -> None:
            np.frombuffer(mapping, np.uint8)[:: mmap.PAGESIZE] += 0  # a write copies its page
            self._private.pop(handle, None)

        return columns.Mapped(array, keep)

    def _map_privately(self, handle: bytes) -> tuple[mmap.mmap, Any]:
        start, length, dtype, shape = msgpack.unpackb(handle)
        assert self.descriptor is not None
        mapping = mmap.mmap(self.descriptor, length, access=mmap.ACCESS_COPY, offset=start)
        return mapping, array_over(dtype, shape, mapping)

    def _map(self, handle: bytes) -> Any:
        start, length, dtype, shape = msgpack.unpackb(handle)
        if start + length > len(self._memory):
            assert self.descriptor is not None
            self._memory = memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))
        return array_over(dtype, shape, self._memory[start : start + length])
