"""A replay buffer."""

from __future__ import annotations

import json
import operator
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.data.trajectories import TrajectoryBatch, Transition
from lanewise_lanes.errors import InputError
from lanewise_lanes.system.files import replacing
from lanewise_lanes.wire.values import NUMERIC_KINDS, to_numpy

FORMAT = 1
# How a value is nested, as JSON: None for a leaf, ["tuple", [part...]] or
# ["dict", [[key, part]...]].
Structure = Any


class ReplayBuffer:
    """Holds the latest `capacity` transitions. Index 0 is the oldest.

    The first transition fixes the shapes, and the arrays are allocated then. One is widened if a
    later value would not fit its dtype.
    """

    def __init__(self, capacity: int, seed: int | None = 0) -> None:
        if not (isinstance(capacity, (int, np.integer)) and capacity > 0):
            raise InputError(f"capacity is {capacity!r}; give a whole number from 1")
        self.capacity = int(capacity)
        self._rng = np.random.default_rng(seed)
        self._structure: Structure = None
        self._columns: list[Any] = []
        self._length = self._next = 0

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Transition:
        if not -self._length <= operator.index(index) < self._length:
            raise IndexError(f"index {index} is outside a buffer that holds {self._length}")
        return self._gather(np.array([index % self._length]))[0]

    def __iter__(self) -> Iterator[Transition]:
        return map(self.__getitem__, range(self._length))

    def push(self, transition: Transition) -> None:
        state, action, reward, next_state, done = transition
        row = state, next_state, action, float(reward), bool(done), False
        for column, value in zip(*self._fitted(row, axes=0), strict=True):
            column[self._next] = value[()]
        self._advance(1)

    def extend(self, transitions: TrajectoryBatch | Iterable[Transition]) -> None:
        if not isinstance(transitions, TrajectoryBatch):
            for transition in transitions:
                self.push(transition)
        elif len(transitions):
            batch = transitions.to_numpy()
            flags = batch.terminated.astype(bool), batch.truncated.astype(bool)
            rows = (
                batch.states,
                batch.next_states,
                batch.actions,
                batch.rewards.astype(float),
                *flags,
            )
            count = min(len(batch), self.capacity)
            positions = (self._next + np.arange(count)) % self.capacity
            for column, values in zip(*self._fitted(rows, axes=1), strict=True):
                column[positions] = values[-count:]
            self._advance(count)

    def sample_indices(self, count: int, seed: Any = None) -> NDArray[np.int64]:
        """Return `count` random indices, with replacement only if the buffer holds fewer.

        `seed` may be a generator. An empty buffer raises `InputError`.
        """
        if not self._length:
            raise InputError("the replay buffer is empty; push transitions before sampling")
        if not (isinstance(count, (int, np.integer)) and count >= 0):
            raise InputError(f"count is {count!r}; give a whole number")
        rng = self._rng if seed is None else np.random.default_rng(seed)
        return rng.choice(self._length, count, replace=count > self._length)

    def sample(self, count: int, seed: Any = None) -> TrajectoryBatch:
        """Return a copy of the transitions that `sample_indices` picks."""
        return self._gather(self.sample_indices(count, seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy archive with no pickle. An existing file is replaced atomically."""
        header = {
            "format": FORMAT,
            "capacity": self.capacity,
            "next": self._next,
            "structure": self._structure,
            "generator": self._rng.bit_generator.state,
        }
        held = [column[: self._length] for column in self._columns]
        arrays = [_text_as_json(each.tolist()) if each.dtype == object else each for each in held]
        try:
            with replacing(path) as file:
                np.savez(file, *arrays, header=_text_as_json(header))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ReplayBuffer:
        """Read a buffer that `save` wrote. Raise `InputError` if it is unreadable or damaged."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(archive["header"].item())
                if header["format"] <= FORMAT:
                    return cls._from(header, [archive[f"arr_{i}"] for i in range(len(archive) - 1)])
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (
            zipfile.BadZipFile,
            LookupError,
            TypeError,
            ValueError,
            StopIteration,
            RecursionError,
            EOFError,
        ):
            raise InputError(f"{path} is damaged, or is not a saved replay buffer") from None
        raise InputError(f"{path} has format {header['format']}; upgrade Lanewise to read it")

    @classmethod
    def _from(cls, header: dict[str, Any], arrays: list[Any]) -> ReplayBuffer:
        buffer = cls(header["capacity"])
        buffer._rng.bit_generator.state = header["generator"]
        if arrays:
            held = (json.loads(a.item()) if a.dtype.kind == "S" else a for a in arrays)
            buffer.extend(TrajectoryBatch(*rebuilt(header["structure"], held)))
            buffer._next = operator.index(header["next"]) % buffer.capacity
        return buffer

    def _advance(self, count: int) -> None:
        self._next = (self._next + count) % self.capacity
        self._length = min(self._length + count, self.capacity)

    def _gather(self, indices: Any) -> TrajectoryBatch:
        positions = (indices + self._next - self._length) % self.capacity
        rows = (c[positions].tolist() if c.dtype == object else c[positions] for c in self._columns)
        return TrajectoryBatch(*rebuilt(self._structure, rows))

    def _fitted(self, fields: tuple[Any, ...], axes: int) -> tuple[list[Any], list[Any]]:
        """Return the columns, widened to fit, and their values. `axes` is 1 for many rows."""
        structure = self._structure or structure_of(fields)
        try:
            values = [_as_array(leaf, axes) for leaf in leaves_of(structure, fields)]
            for column, value in zip(self._columns, values, strict=False):
                if (value.shape[axes:], value.dtype == object) != (
                    column.shape[1:],
                    column.dtype == object,
                ):
                    raise ValueError(
                        f"it has a {value.dtype} of shape {value.shape[axes:]} where the first had "
                        f"a {column.dtype} of shape {column.shape[1:]}"
                    )
        except ValueError as error:
            raise InputError(f"this transition does not fit the buffer: {error}") from None
        if not self._columns:
            self._columns = [np.zeros((self.capacity, *v.shape[axes:]), v.dtype) for v in values]
            self._structure = structure
        for index, (column, value) in enumerate(zip(self._columns, values, strict=True)):
            if column.dtype != value.dtype and not np.can_cast(value.dtype, column.dtype):
                self._columns[index] = column.astype(np.result_type(column.dtype, value.dtype))
        return self._columns, values


def _as_array(leaf: Any, axes: int) -> Any:
    array = leaf if type(leaf) is np.ndarray else to_numpy(leaf)
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if array.dtype.kind == "U" and array.ndim == axes:
        return np.array(leaf, object)
    raise ValueError("it holds something that is neither numbers nor text")


def _text_as_json(value: Any) -> Any:
    return np.array(json.dumps(value).encode())


def structure_of(value: Any) -> Structure:
    if isinstance(value, Mapping):
        return ["dict", [[key, structure_of(part)] for key, part in value.items()]]
    return ["tuple", list(map(structure_of, value))] if isinstance(value, tuple) else None


def leaves_of(structure: Structure, value: Any) -> list[Any]:
    """Return the leaves of `value` in order. Raise ValueError if it has another structure."""
    if structure is None:
        return [value]
    kind, parts = structure
    try:
        if len(value) != len(parts) or isinstance(value, Mapping) != (kind == "dict"):
            raise KeyError
        pairs = parts if kind == "dict" else enumerate(parts)
        return [leaf for key, part in pairs for leaf in leaves_of(part, value[key])]
    except (KeyError, TypeError):
        raise ValueError("its keys or parts differ") from None


def rebuilt(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, parts = structure
    if kind == "dict":
        return {key: rebuilt(part, leaves) for key, part in parts}
    return tuple([rebuilt(part, leaves) for part in parts])
