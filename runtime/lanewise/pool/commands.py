"""Check what the caller gave, and share it out among the lanes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.store.record import Record
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.asks import pack_actions
from lanewise_lanes.batch.choices import Choice, parts_of
from lanewise_lanes.batch.runner import split_actions
from lanewise_lanes.errors import InputError
from lanewise_lanes.pool.messages import CHOOSE, RESET, STEP
from lanewise_lanes.system.faults import BadValue
from lanewise_lanes.wire.messages import Space
from lanewise_lanes.wire.spaces import STACKED_KINDS
from lanewise_lanes.wire.values import to_numpy


@dataclass(eq=False, slots=True)
class Command:
    """A message for one lane and, once it `is_done`, the lane's reply."""

    lane: int
    message: list[Any]
    slots: Sequence[int] = ()  # the lane's own range, if it is for all of them
    chooses: bool = False
    is_done: bool = False
    part: Any = None  # the rows of the lane's table
    flags: Any = None
    news: Any = None
    records: Sequence[Record] = ()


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
    if slots is None and are_plain(actions, count, space):
        return [
            Command(lane, [STEP, None, pack_actions(actions[share.start : share.stop])], share)
            for lane, share in enumerate(shares)
        ]
    chooses = isinstance(actions, Choice)
    given = parts_of(actions, space, count) if chooses else _by_row(actions, count, space)
    commands = []
    for command, own in _share_out(shares, slots, CHOOSE if chooses else STEP):
        if chooses:
            parts = [None if each is None else each[own] for each in given[1:]]
            command.message[2], command.chooses = [given[0], *parts], True
        else:
            command.message[2] = pack_actions(columns.take(given, own))
        commands.append(command)
    return commands


def reset_commands(
    shares: list[range], seeds: dict[int, int | None], options: dict[int, Any], shown: list[int]
) -> list[Command]:
    commands = [command for command, _ in _share_out(shares, shown, RESET)]
    for command in commands:
        first = shares[command.lane].start
        command.message[2] = [
            {slot - first: given[slot] for slot in command.slots if slot in given}
            for given in (seeds, options)
        ]
    return commands


def _share_out(shares: list[range], slots: list[int] | None, verb: int) -> Iterator[Any]:
    """Yield a command for each lane that has some of the slots, with their places among those."""
    for lane, share in enumerate(shares):
        if slots is None:
            yield Command(lane, [verb, None, None], share), slice(share.start, share.stop)
        elif places := [place for place, slot in enumerate(slots) if slot in share]:
            own = columns.take(slots, places)
            yield Command(lane, [verb, [s - share.start for s in own], None], own), places


def are_plain(actions: Any, count: int, space: Space) -> bool:
    """Return whether the actions are one array of numbers, in the right shape."""
    is_array = type(actions) is np.ndarray and actions.dtype.kind in "biuf"
    return is_array and "shape" in space and actions.shape == (count, *space["shape"])


def _by_row(actions: Any, count: int, space: Space) -> Any:
    if are_plain(actions, count, space):
        return actions
    try:
        by_row = split_actions(actions, list(range(count)), count, space)
    except BadValue:
        found = (
            len(actions) if isinstance(actions, list) or getattr(actions, "ndim", None) else None
        )
        what = f"these are {found}" if found not in (None, count) else "these are not"
        raise InputError(f"a step takes an action for each of {count} slots, and {what}") from None
    if (
        isinstance(by_row, np.ndarray)
        and space["kind"] in STACKED_KINDS
        and by_row.shape != (wanted := (count, *space["shape"]))
    ):
        raise InputError(f"actions have shape {by_row.shape}; give shape {wanted}")
    return by_row
