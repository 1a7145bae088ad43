"""Give each environment its own arguments, as if it were the only one ever built."""

from __future__ import annotations

import copy
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

from lanewise_lanes.wire.tree import is_container, map_leaves


def own_copy(value: Any) -> Any:
    """Return a deep copy. What cannot be copied, such as a lock or a socket, is shared."""
    with suppress(Exception):  # whatever the user's __reduce__ raises
        return copy.deepcopy(value)
    return (
        map_leaves(value, own_copy, branches=is_container, depth=1)
        if is_container(value)
        else value
    )


def with_own_state(factory: Any) -> Any:
    """Return the factory with copies of the dicts, lists and sets that it closes over or names.

    Other objects stay shared, since one may be a large asset that is meant to be loaded once.
    """
    if isinstance(factory, partial):
        arguments, keywords = copy_containers(factory.args), copy_containers(factory.keywords)
        return partial(with_own_state(factory.func), *arguments, **keywords)
    if type(factory) is not FunctionType:
        return factory
    scope = factory.__globals__
    if "__builtins__" in scope and "__spec__" not in scope:  # cloudpickle's, and not a module's
        scope = {
            name: value if name[:2] == "__" else copy_containers(value)
            for name, value in scope.items()
        }
    cells = tuple(map(_own_cell, factory.__closure__ or ()))
    own = FunctionType(factory.__code__, scope, None, copy_containers(factory.__defaults__), cells)
    own.__kwdefaults__ = copy_containers(factory.__kwdefaults__)
    return own


def _own_cell(cell: CellType) -> CellType:
    with suppress(ValueError):  # it is empty
        if type(cell.cell_contents) in (dict, list, set):
            return CellType(copy_containers(cell.cell_contents))
    return cell


def copy_containers(value: Any) -> Any:
    """Copy nested dicts, lists, tuples and sets, but share every other object in them."""
    return map_leaves(value, lambda leaf: leaf, branches=is_container)
