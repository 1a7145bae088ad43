"""Transitions, one at a time or as columns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise_lanes.batch.columns import row_of
from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.tree import map_leaves
from lanewise_lanes.wire.values import NUMERIC_KINDS, to_numpy


class Transition(NamedTuple):
    """One step of experience. `done` means terminated, so it is False after a truncation."""

    state: Any
    action: Any
    reward: float
    next_state: Any
    done: bool


@dataclass(frozen=True, eq=False)
class TrajectoryBatch:
    """Transitions as columns, with a row for each. States and actions may be dicts or tuples.

    At an episode's end, `next_states` holds its final observation.
    """

    states: Any
    next_states: Any
    actions: Any
    rewards: Any
    terminated: Any
    truncated: Any

    def __post_init__(self) -> None:
        lengths: dict[str, list[int | None]] = {name: [] for name in vars(self)}
        for name, found in lengths.items():
            map_leaves(getattr(self, name), lambda leaf, found=found: found.append(_length(leaf)))
        if (
            len(distinct := {n for found in lengths.values() for n in found}) > 1
            or None in distinct
        ):
            listed = ", ".join(f"{name} {found}" for name, found in lengths.items())
            raise InputError(f"every field needs one row for each transition; rows are {listed}")

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, index: int) -> Transition:
        row = range(len(self))[operator.index(index)]
        state, action, next_state = row_of((self.states, self.actions, self.next_states), row)
        return Transition(
            state, action, float(self.rewards[row]), next_state, bool(self.terminated[row])
        )

    def __iter__(self) -> Iterator[Transition]:
        return map(self.__getitem__, range(len(self)))

    def to_numpy(self, dtype: Any = None) -> TrajectoryBatch:
        """Return the batch as arrays, with floats as `dtype`. Columns that fit are not copied."""

        def convert(column: Any) -> Any:
            array = _as_array(column)
            is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            return array.astype(dtype, copy=False) if dtype is not None and is_float else array

        return self._converted(convert)

    def to_torch(self, dtype: Any = None, device: Any = None) -> TrajectoryBatch:
        """Return the batch as tensors on `device`, with floats as `dtype`. Text stays a list."""
        import torch

        def convert(column: Any) -> Any:
            if not isinstance(column, torch.Tensor):
                if not isinstance(array := _as_array(column), np.ndarray):
                    return column
                fits = array.flags.writeable and min(array.strides) >= 0
                column = torch.from_numpy(array if fits else array.copy())
            return column.to(device=device, dtype=dtype if column.is_floating_point() else None)

        return self._converted(convert)

    def _converted(self, convert: Callable[[Any], Any]) -> TrajectoryBatch:
        return TrajectoryBatch(**map_leaves(vars(self), convert))


def _length(column: Any) -> int | None:
    return len(column) if isinstance(column, list) or getattr(column, "ndim", None) else None


def _as_array(column: Any) -> Any:
    """Return the column as an array, or as a list if it does not hold numbers."""
    if hasattr(column, "detach"):
        return (
            to_numpy(column) if "bfloat16" in str(column.dtype) else column.detach().cpu().numpy()
        )
    try:
        array = np.asarray(column)
    except ValueError:
        return column
    return array if array.dtype.kind in NUMERIC_KINDS else list(column)
