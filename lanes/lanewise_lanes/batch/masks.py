"""Action masks as agents get them: one row of booleans, with the masks of all parts end to end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.tree import leaves


def choices_in(space: Space) -> list[int]:
    """Return how many mask entries each discrete choice of the space has. A bit has two."""
    if space["kind"] in ("Dict", "Tuple"):
        return [size for _, part in parts_of(space) for size in choices_in(part)]
    if space["kind"] not in ("Discrete", "MultiDiscrete", "MultiBinary"):
        return []
    counts: Any = space.get("n", space.get("nvec", 2))
    sizes: Any = np.broadcast_to(counts, space["shape"])
    return sizes.ravel().tolist()  # type: ignore[no-any-return]


def parts_of(space: Space) -> list[tuple[Any, Space]]:
    """Return the parts of a Dict or Tuple space, each with its key or index."""
    parts = space["spaces"]
    return list(parts.items() if isinstance(parts, dict) else enumerate(parts))


def flat_mask(space: Space, mask: Any) -> Any:
    """Flatten a mask of the form that `space.sample(mask=)` takes. A flat one is left as it is."""
    if mask is None or space["kind"] == "Discrete":
        return mask
    if not (isinstance(mask, (Mapping, tuple, list)) or _is_bit_mask(space, mask)):
        return mask
    try:
        pieces = list(_pieces(space, mask))
    except (LookupError, TypeError):
        raise BadValue("bad_observation", "the action mask lacks a part of its space") from None
    return np.concatenate(pieces) if pieces else None


def first_legal(masks: Any) -> Any:
    """Return the index of each row's first true entry, or None if some row has none."""
    first = masks.argmax(1)  # 0 is right only in a row whose first entry is true
    return first if np.count_nonzero(first) + np.count_nonzero(masks[:, 0]) == len(first) else None


def indices_of(space: Space, action: Any) -> Iterator[int]:
    """Yield the index of the entry taken, for each discrete choice in a checked action."""
    if space["kind"] in ("Dict", "Tuple"):
        for key, part in parts_of(space):
            yield from indices_of(part, action[key])
    elif choices_in(space):
        yield from np.ravel(action - space.get("start", 0)).tolist()


def _pieces(space: Space, mask: Any) -> Iterator[Any]:
    is_whole = isinstance(mask, np.ndarray) or (isinstance(mask, list) and np.isscalar(mask[0]))
    if mask is None:
        yield np.ones(sum(choices_in(space)), bool)
    elif space["kind"] in ("Dict", "Tuple") and not is_whole:
        for key, part in parts_of(space):
            if choices_in(part):
                yield from _pieces(part, mask[key])
    elif _is_bit_mask(space, mask):
        yield np.stack([mask != 1, mask != 0], axis=-1).ravel()
    else:
        for leaf in leaves(mask, lambda each: isinstance(each, (dict, tuple, list))):
            yield np.ravel(leaf).astype(bool)


def _is_bit_mask(space: Space, mask: Any) -> bool:
    """Return whether it is Gymnasium's MultiBinary mask: 0 and 1 force a bit, and 2 frees it."""
    return (
        space["kind"] == "MultiBinary"
        and isinstance(mask, np.ndarray)
        and (mask.dtype, list(mask.shape)) == (np.int8, space["shape"])
    )
