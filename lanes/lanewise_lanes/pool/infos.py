"""Send many rows' `info` dicts as columns. Most rows have the same keys, holding numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise_lanes.stepping.attempt import plain_info

# Indices in the reply, keys, and for each key a kind and its values. Numbers are bytes, which cost
# far less to send than arrays; their kind is a dtype's name, after `py` for Python's own.
Block = list[Any]

_PYTHON_KINDS = {bool: "pybool", int: "pyint64", float: "pyfloat64"}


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
