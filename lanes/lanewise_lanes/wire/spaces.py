"""Gymnasium spaces as plain descriptions, so that they cross a socket without a pickle."""

from __future__ import annotations

import importlib.util
from collections import OrderedDict
from typing import Any

import numpy as np

from lanewise_lanes.errors import InputError
from lanewise_lanes.wire.messages import Space

STACKED_KINDS = frozenset({"Box", "Discrete", "MultiDiscrete", "MultiBinary"})
_KINDS = STACKED_KINDS | {"Text", "Dict", "Tuple", "Sequence", "Graph", "OneOf"}


def describe(space: Any) -> Space:
    """Return the space as a dict with a `kind`. A custom space has the kind `Other`."""
    names = (base.__name__ for base in type(space).__mro__)
    kind = next((name for name in names if name in _KINDS), "Other")
    described: Space = {"kind": kind}
    if kind in STACKED_KINDS:
        described.update(shape=[int(size) for size in space.shape], dtype=space.dtype.name)
    if kind == "Box":
        described.update(low=space.low, high=space.high)
    elif kind == "Discrete":
        described.update(n=int(space.n), start=int(getattr(space, "start", 0)))
    elif kind == "MultiDiscrete":
        described.update(nvec=space.nvec, start=getattr(space, "start", space.nvec * 0))
    elif kind == "Text":
        described.update(
            min_length=space.min_length, max_length=space.max_length, charset=space.characters
        )
    elif kind == "Dict":
        described.update(spaces={key: describe(part) for key, part in space.spaces.items()})
    elif kind in ("Tuple", "OneOf"):
        described.update(spaces=[describe(part) for part in space.spaces])
    elif kind == "Sequence":
        described.update(feature=describe(space.feature_space), stack=bool(space.stack))
    elif kind == "Graph":
        edges = None if space.edge_space is None else describe(space.edge_space)
        described.update(nodes=describe(space.node_space), edges=edges)
    return described


def spaces_library() -> Any:
    """Return Gymnasium, or `gym` in an interpreter that has only that."""
    for name in ("gymnasium", "gym"):
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise InputError("the lanes' Python has neither Gymnasium nor gym; install one there")


def rebuild(described: Space) -> Any:
    """Return the Gymnasium space that was described. This is the reverse of `describe`."""
    spaces, kind = spaces_library().spaces, described["kind"]
    dtype: Any = np.dtype(described["dtype"]) if kind in STACKED_KINDS else None
    if kind == "Box":
        return spaces.Box(described["low"], described["high"], tuple(described["shape"]), dtype)
    if kind == "Discrete":
        return spaces.Discrete(described["n"], start=described["start"])
    if kind == "MultiDiscrete":
        start = {"start": described["start"]} if np.any(described["start"]) else {}  # gym has none
        return spaces.MultiDiscrete(described["nvec"], dtype, **start)
    if kind == "MultiBinary":
        shape = described["shape"]
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "Text":
        return spaces.Text(
            described["max_length"],
            min_length=described["min_length"],
            charset=described["charset"],
        )
    if kind == "Dict":
        return spaces.Dict(OrderedDict((k, rebuild(v)) for k, v in described["spaces"].items()))
    if kind == "Tuple":
        return spaces.Tuple([rebuild(part) for part in described["spaces"]])
    if kind == "OneOf":
        return spaces.OneOf([rebuild(part) for part in described["spaces"]])
    if kind == "Sequence":
        return spaces.Sequence(rebuild(described["feature"]), stack=described["stack"])
    if kind == "Graph":
        edges = described["edges"] and rebuild(described["edges"])
        return spaces.Graph(rebuild(described["nodes"]), edges)
    return spaces.Space()
