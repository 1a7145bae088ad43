"""Take nested dicts and tuples apart into their leaves, and put them together again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

# None for a leaf, ["tuple", [part...]], or ["dict", [[key, part]...]]; so it is JSON as it is.
Structure = Any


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
