"""Check what the caller gave, and share it out among the lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from lanewise.store.record import Record
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.choices import Choice, parts_of
from lanewise_lanes.batch.runner import split_actions
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.messages import Message
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS
from lanewise_lanes.wire.values import to_numpy


@dataclass(eq=False)
class Command:
    """A message for one lane, and its `reply`, which is empty until it comes."""

    lane: int
    message: Message
    slots: Sequence[int] = ()
    reply: Message = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)


def share_slots(size: int, lanes: int) -> list[range]:
    return [range(size * lane // lanes, size * (lane + 1) // lanes) for lane in range(lanes)]


def read_slots(given: Any, size: int) -> list[int]:
    """Return slot numbers from numbers or a boolean for each slot, or raise `InputError`."""
    array = np.atleast_1d(to_numpy(given))
    if array.dtype == bool and array.shape == (size,):
        return np.flatnonzero(array).tolist()
    slots: list[int] = array.tolist()
    if slots and not (
        array.dtype.kind in "iu"
        and array.ndim == 1
        and 0 <= min(slots) <= max(slots) < size
        and len(set(slots)) == len(slots)
    ):
        raise InputError(
            f"slots is {given!r:.80}; give numbers from 0 to {size - 1}, each once, "
            f"or {size} booleans"
        )
    return slots


def read_seeds(given: Any, count: int) -> list[int | None]:
    if given is None:
        return [None] * count
    try:
        seeds = [None if seed is None else operator.index(seed) for seed in given]
        if len(seeds) == count and all(0 <= (seed or 0) < 2**63 for seed in seeds):
            return seeds
    except TypeError:
        pass
    raise InputError(
        f"seeds is {given!r:.80}; give {count} whole numbers from 0, one for each slot to reset"
    )


def step_commands(
    shares: list[range], slots: list[int] | None, actions: Any, space: Space
) -> list[Command]:
    count = shares[-1].stop if slots is None else len(slots)
    is_choice = isinstance(actions, Choice)
    given = parts_of(actions, space, count) if is_choice else _by_row(actions, count, space)
    commands = []
    for lane, share in enumerate(shares):
        own: Sequence[int] = share
        pick: Callable[[Any], Any]
        if slots is None:
            pick = operator.itemgetter(slice(share.start, share.stop))
        else:
            positions = [position for position, slot in enumerate(slots) if slot in share]
            own, pick = columns.take(slots, positions), partial(columns.take, rows=positions)
        if not own:
            continue
        message: Message = {"type": "step", "rows": [slot - share.start for slot in own]}
        if is_choice:
            message["choice"] = [given[0], *(None if a is None else pick(a) for a in given[1:])]
        else:
            message["actions"] = pick(given)
        commands.append(Command(lane, message, own))
    return commands


def reset_commands(
    shares: list[range], seeds: dict[int, int | None], options: dict[int, Any], shown: list[int]
) -> list[Command]:
    commands = []
    for lane, share in enumerate(shares):
        if own := [slot for slot in shown if slot in share]:
            message = {
                "type": "reset",
                "rows": [slot - share.start for slot in own],
                "seeds": {slot - share.start: seeds[slot] for slot in own if slot in seeds},
                "options": {slot - share.start: options[slot] for slot in own if slot in options},
            }
            commands.append(Command(lane, message, own))
    return commands


def _by_row(actions: Any, count: int, space: Space) -> Any:
    try:
        by_row = split_actions(actions, list(range(count)), count, space)
    except BadValue:
        found = (
            len(actions) if isinstance(actions, list) or getattr(actions, "ndim", None) else None
        )
        what = f"these are {found}" if found not in (None, count) else "these are not"
        raise InputError(f"a step takes an action for each of {count} slots, and {what}") from None
    if isinstance(by_row, np.ndarray) and space["kind"] in STACKED_KINDS:
        if by_row.shape != (wanted := (count, *space["shape"])):
            raise InputError(f"actions have shape {by_row.shape}; give shape {wanted}")
        if space["kind"] == "Discrete":
            return by_row.tolist()  # a list needs no frame of its own
    return by_row
