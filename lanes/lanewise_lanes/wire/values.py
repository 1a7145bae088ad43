"""Copy what users' code hands over into plain values, the same in a lane as across a socket."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

_IMMUTABLE = frozenset({type(None), bool, float, str, bytes})
NUMERIC_KINDS = "biufc"


def plain(value: Any, otherwise: Callable[[Any], Any], depth: int = 20) -> Any:
    """Return a deep copy made of NumPy values, dicts, lists, tuples and built-in scalars.

    `otherwise` decides what becomes of anything else, and of what lies deeper than `depth`.
    """
    kind = type(value)
    if kind is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
        return value.copy()
    if kind in _IMMUTABLE or isinstance(value, (np.number, np.bool_)):
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else otherwise(value)
    for scalar in (float, str):
        if isinstance(value, scalar):
            return scalar(value)
    depth -= 1
    if depth < 0:
        return otherwise(value)
    if isinstance(value, Mapping):
        return {plain(k, otherwise, depth): plain(v, otherwise, depth) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        items = [plain(item, otherwise, depth) for item in value]
        if is_graph(value):
            return make_graph(*items)
        return items if isinstance(value, list) else tuple(items)
    if hasattr(value, "__array__"):
        array = to_numpy(value)
        numeric = array.dtype.kind in NUMERIC_KINDS
        return array if numeric else plain(array.tolist(), otherwise, depth)
    return otherwise(value)


def to_numpy(array: Any) -> Any:
    """Return a NumPy copy of a NumPy, torch or JAX array, whichever device it is on."""
    if isinstance(array, (np.ndarray, np.generic)) and array.dtype.kind in NUMERIC_KINDS:
        return np.array(array, order="C")
    if "bfloat16" in str(getattr(array, "dtype", "")):
        array = array.float() if hasattr(array, "detach") else array.astype("float32")
    if hasattr(array, "detach"):
        array = array.detach().cpu().numpy()
    return np.array(array, order="C")


def is_graph(value: Any) -> bool:
    return type(value).__name__ == "GraphInstance"


def make_graph(nodes: Any, edges: Any, edge_links: Any) -> Any:
    from gymnasium.spaces import GraphInstance

    return GraphInstance(nodes, edges, edge_links)
