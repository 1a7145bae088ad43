"""What crosses the channel between a pool and one of its lanes.

The caller is the lane's agent, but speaks first. Each command is `[verb, rows, value]`:

    OPEN      an `Opening`
    CONTROL   new `Controls`; this alone has no reply
    STEP      the actions, as in an answer; or nil, to report the rows of a lane that was lost
    CHOOSE    the parts of a `Choice`
    RESET     the seeds and the options, by row
    STEER     the number of an `EnvCall`, whose arguments and results are in files
    INSPECT

Each reply is `[ask, flags, news]`. The ask is an evaluation's frame of the table, with the
command's `rows`, which are nil for all. In it a seed is -1 if there is none, and a ticket is 0 once
the episode's end has been reported. Only the rows that have ended have flags, and `news` has only
what there is to say, so a plain step carries neither. The rows' `info` dicts go as columns,
since most rows have the same keys, holding numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np

from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.batch.steps import plain_info
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.wire.messages import Failure, Grant

OPEN, CONTROL, STEP, CHOOSE, RESET, STEER, INSPECT = range(7)

Flags = list[Any]  # terminated, truncated, and the fault's code or None
News = dict[str, Any]

# Indices in the reply, keys, and for each key a kind and its values. Numbers are bytes, which cost
# far less to send than arrays; their kind is a dtype's name, after `py` for Python's own.
Block = list[Any]

_PYTHON_KINDS = {bool: "pybool", int: "pyint64", float: "pyfloat64"}


class Controls(TypedDict):
    """What the caller may change between steps."""

    masks: str
    observations: str
    infos: bool
    debug: bool
    timing: bool
    replace: bool
    fault_reward: float | None


class PoolFailure(Failure):
    seed: int | None
    acting: int  # the seat that was acting, or -1


class Opening(TypedDict):
    """Which slots a lane takes over, and where they stand. A row is a slot's index in its lane."""

    slots: list[int]  # the first, and the one after the last
    numbers: Any  # as in `Table`
    stopped: dict[int, Flags]
    lost: dict[int, list[PoolFailure]]  # what it has to report for the lanes before it
    calls: str  # the folder of the `EnvCall`s


def pool_grant(rules: PoolRules, episode: int, seats: int, seed: Any = None) -> Grant:
    """Return the grant for a pool's episode. `seats` is 1 unless an opponent plays."""
    if seed is None and rules.seed is not None:
        seed = derived_seed(rules.seed, episode // seats)
    return {
        "ticket": episode + 1,
        "episode": episode,
        "seed": seed,
        "seat": episode % seats,
        "alone": False,
    }


def pack_infos(infos: Sequence[Any]) -> list[Block]:
    """Return a block for each set of rows with the same keys and types, in order of first row."""
    alike: dict[Any, list[int]] = {}
    for index, info in enumerate(infos):
        if info:
            alike.setdefault((*info, *map(type, info.values())), []).append(index)
    blocks = []
    for indices in alike.values():
        keys = list(infos[indices[0]])
        packed = map(_column, zip(*[infos[index].values() for index in indices]))
        blocks.append([indices, keys, *map(list, zip(*packed))])
    return blocks


def _column(values: tuple[Any, ...]) -> tuple[str, Any]:
    kind = type(values[0])
    if kind in _PYTHON_KINDS or issubclass(kind, np.number):
        name = _PYTHON_KINDS.get(kind) or kind.__name__
        with suppress(OverflowError):
            return name, np.array(values, name.removeprefix("py")).tobytes()
    return "", [plain_info(value) for value in values]


def columns_of(block: Block) -> Iterator[tuple[Any, Any, bool]]:
    """Yield each key, its values as an array or a list, and whether they were Python numbers."""
    for key, kind, values in zip(*block[1:]):
        column = np.frombuffer(values, kind.removeprefix("py")) if kind else values
        yield key, column, kind.startswith("py")


def unpack_infos(blocks: list[Block]) -> Iterator[tuple[int, dict[Any, Any]]]:
    """Yield each row's index in the reply, with its info."""
    for block in blocks:
        values = [column.tolist() if python else column for _, column, python in columns_of(block)]
        for index, row in zip(block[0], zip(*values)):
            yield index, dict(zip(block[1], row))
