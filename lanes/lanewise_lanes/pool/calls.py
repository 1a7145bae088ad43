"""`call` and `set` on a pool's environments, and doing them again after a rebuild.

Arguments and results are any Python objects, so they travel in private files and not on a socket.
"""

from __future__ import annotations

import copy
import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any, Callable

from lanewise_lanes.faults import USER_ERRORS, user_traceback
from lanewise_lanes.simulators.interface import BaseSlice


@dataclass(frozen=True)
class EnvCall:
    verb: str  # has, get, set or call
    name: str
    values: dict[int, Any]  # by slot: what to set, or a call's arguments and keyword arguments
    keep: bool


@dataclass(frozen=True)
class Done:
    results: dict[int, Any]  # by slot
    kept: list[int]  # the slots in which it has changed something that must outlive a rebuild
    traceback: str = ""  # if it failed
    is_missing: bool = False  # it failed with an AttributeError


def order_path(folder: str, job: int, number: int | str) -> str:
    return os.path.join(folder, f"order-{job}-{number}")


def done_path(folder: str, job: int, number: int, first_slot: int) -> str:
    return f"{order_path(folder, job, number)}-{first_slot}"


class CallRunner:
    def __init__(self, slice_: BaseSlice, folder: str, job: int, slots: range) -> None:
        self.kept: list[list[EnvCall]] = [[] for _ in slots]  # by row
        self._slice = slice_
        self._files = folder, job
        self._slots = slots

    def restore(self, file: str) -> None:
        """Take over the orders of the lane that this one replaces, each with its slots."""
        for packed, slots in self._read(file):
            order = pickle.loads(packed)
            for slot in filter(self._slots.__contains__, slots):
                self.kept[slot - self._slots.start].append(order)

    def redo(self, row: int) -> None:
        for order in () if self._slice.remembers(row) else self.kept[row]:
            self._apply(order, row)

    def carry_out(
        self, number: int, build: Callable[[int], None]
    ) -> tuple[EnvCall | None, list[int]]:
        """Returns the order, and the rows that keep it."""
        order, results, kept = None, {}, []
        try:
            order = self._read(number)
            for slot in filter(self._slots.__contains__, order.values):
                build(row := slot - self._slots.start)
                results[slot], changes = self._apply(order, row)
                if changes and order.keep:
                    if order.verb == "set":  # which supersedes those before it
                        own = self.kept[row]
                        own[:] = [old for old in own if (old.verb, old.name) != ("set", order.name)]
                    self.kept[row].append(order)
                    kept.append(slot)
            packed = _dumps(Done(results, kept))
        except USER_ERRORS as error:
            packed = _dumps(Done({}, kept, user_traceback(error), type(error) is AttributeError))
        with open(done_path(*self._files, number, self._slots.start), "wb") as file:
            file.write(packed)
        return order, [slot - self._slots.start for slot in kept]

    def _apply(self, order: EnvCall, row: int) -> tuple[Any, bool]:
        """The result, and whether it did more than read."""
        value = copy.deepcopy(order.values[self._slots[row]])  # slots must share nothing
        if order.verb == "set":
            self._slice.set_attribute(row, order.name, value)
            return None, True
        found = self._slice.attribute(row, order.name)
        if order.verb != "call" or not callable(found):
            return order.verb == "has" or found, False
        return found(*value[0], **value[1]), True

    def _read(self, number: int | str) -> Any:
        with open(order_path(*self._files, number), "rb") as file:
            return pickle.load(file)


def _dumps(done: Done) -> bytes:
    # Only cloudpickle can send back a class from the user's script, and it is loaded if one came.
    return sys.modules.get("cloudpickle", pickle).dumps(done)  # type: ignore[no-any-return]
