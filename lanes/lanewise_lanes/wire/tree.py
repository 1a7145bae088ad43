"""Walk a nested value: an observation's parts, a batch's columns, or an argument's items."""

from __future__ import annotations

from typing import Any, Callable

_DEEPEST = 20  # anything deeper is one leaf, so the walk ends on a value that holds itself


def has_parts(value: Any) -> bool:
    """Return whether a space's value is a dict or tuple. A list is one column, and so a leaf."""
    return isinstance(value, (dict, tuple))


def is_container(value: Any) -> bool:
    """Return whether an argument is a dict, list, tuple or set. A subclass does not count."""
    return type(value) in (dict, list, tuple, set)


def parts_of(tree: Any) -> Any:
    """Return each part paired with its key or index."""
    return tree.items() if isinstance(tree, dict) else enumerate(tree)


def map_leaves(
    tree: Any,
    change: Callable[..., Any],
    *others: Any,
    branches: Callable[[Any], bool] = has_parts,
    depth: int = _DEEPEST,
) -> Any:
    """Return a tree of the same shape, with `change(leaf, *the others' leaves)` for each leaf."""
    if not (depth and branches(tree)):
        return change(tree, *others)
    changed = {
        key: map_leaves(
            part, change, *[each[key] for each in others], branches=branches, depth=depth - 1
        )
        for key, part in parts_of(tree)
    }
    if isinstance(tree, dict):
        return changed
    return (tuple if isinstance(tree, tuple) else type(tree))(changed.values())


def leaves(tree: Any, branches: Callable[[Any], bool] = has_parts) -> list[Any]:
    found: list[Any] = []
    map_leaves(tree, found.append, branches=branches)
    return found
