"""Open a trace of a probe, which may be a stranger's, and line it up with another."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from lanewise_lanes.wire.codec import WireError, decode
from lanewise_lanes.wrappers.probe import MOST_KEYS, kept_of, positions

_Length = Annotated[int, Meta(ge=0, le=1 << 24)]


class Column(msgspec.Struct):
    """One key of a trace's observations or actions, with a row for each step."""

    dtype: str
    shape: Annotated[tuple[_Length, ...], Meta(max_length=16)]
    side: _Length  # to which the values are thinned out, or 0
    checksums: Any
    values: Any  # of the first rows

    def __post_init__(self) -> None:
        values, side = self.values, self.side
        if self.is_text:
            is_sound = isinstance(values, list) and all(type(each) is str for each in values)
            is_sound &= not (self.shape or side)
        else:
            is_sound = (
                _is_array(values, "biuf", 1 + len(self.shape))
                and values.dtype.str == self.dtype
                and (side != 1 and not side & (side - 1))
                and values.shape[1:] == tuple(kept_of(each, side) for each in self.shape)
            )
        if not (is_sound and _is_array(self.checksums, "u") and len(values) <= len(self.checksums)):
            raise ValueError("a column's parts do not fit together")

    @property
    def is_text(self) -> bool:
        return self.dtype == "text"

    @property
    def layout(self) -> tuple[str, tuple[int, ...]]:
        return self.dtype, self.shape

    @property
    def whole_rows(self) -> int:
        return 0 if self.side else len(self.values)

    def thinned_to(self, side: int) -> Any:
        """Return the values as they would have been kept with this side, which is no larger."""
        values = self.values
        for axis, length in enumerate(self.shape if side != self.side else (), 1):
            values = values.take(
                positions(length, self.side).searchsorted(positions(length, side)), axis
            )
        return values

    def differs_from(self, other: Column) -> Any:
        """Return whether each row differs, as far as both columns reach."""
        rows = min(len(self.checksums), len(other.checksums))
        return (self.checksums[:rows] != other.checksums[:rows]) | (self.layout != other.layout)


_Columns = Annotated[dict[str, Column], Meta(max_length=MOST_KEYS)]


class Trace(msgspec.Struct):
    """An episode's first steps. Row 0 is the reset's; action `t` answers observation `t`."""

    digest: str | None  # of the attempt, which ties the trace to its record
    machine: Annotated[dict[str, str], Meta(max_length=16)]
    end: Literal["terminated", "truncated"] | None  # at the last row
    rewards: Any
    observations: _Columns
    actions: _Columns

    def __post_init__(self) -> None:
        if not (_is_array(self.rewards, "f") and len(self.rewards)):
            raise ValueError("it has no rewards")
        for columns in (self.observations, self.actions):
            for key in [key for key, own in columns.items() if not math.prod(own.shape)]:
                del columns[key]

    @property
    def steps(self) -> int:
        return len(self.rewards) - 1

    @property
    def playable_steps(self) -> int:
        """How many of its actions are there in full."""
        return min(self.steps, min((own.whole_rows for own in self.actions.values()), default=0))


def open_trace(frames: list[bytes]) -> Trace | None:
    """Return the trace, or None if it is damaged."""
    try:
        return msgspec.convert(decode(frames), Trace)
    except (WireError, ValueError, LookupError):
        return None


def common_side(columns: list[Column]) -> int:
    return min((column.side for column in columns if column.side), default=0)


def _is_array(value: Any, kinds: str, axes: int = 1) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.ndim == axes
