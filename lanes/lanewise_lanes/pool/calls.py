"""Run `call` and `set` on a pool's environments, and repeat them after a rebuild.

Arguments and results are any Python objects, so they travel in private files and not on a socket.
"""

from __future__ import annotations

import copy
import os
import pickle
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, Callable

from lanewise_lanes.simulators.custom import UsersSimulator
from lanewise_lanes.simulators.interface import Simulator
from lanewise_lanes.system.faults import USER_ERRORS, user_traceback


@dataclass(frozen=True)
class EnvCall:
    """A request to read, set or call an attribute of some slots' environments."""

    verb: str  # has, get, set or call
    name: str
    values: dict[int, Any]  # by slot: what to set, or a call's arguments and keyword arguments
    keep: bool | None  # whether to repeat it after a rebuild; None is "if it returns nothing"


@dataclass(frozen=True)
class CallResult:
    """The results of an `EnvCall` in one lane, or its failure."""

    results: dict[int, Any]  # by slot
    kept: list[int]  # the slots in which it has changed something that must outlive a rebuild
    traceback: str = ""  # if it failed
    is_missing: bool = False  # it failed with an AttributeError


def keeps_call(name: str, args: Any, kwargs: Any) -> bool | None:
    """Return `keep` for a vector environment's call, whose user cannot say whether it steers."""
    return name != "render" and (True if args or kwargs else None)


def keep(kept: dict[Any, Any], call: EnvCall, number: int, value: Any) -> None:
    """Put `value` last among a slot's kept calls. A `set` supersedes those of the same name."""
    key = call.name if call.verb == "set" else number
    kept.pop(key, None)
    kept[key] = value


def call_path(folder: str, *parts: object) -> str:
    """Return the file of a call's number, of that and a lane's first slot, or of its kept calls."""
    return os.path.join(folder, "-".join(map(str, parts)))


class CallRunner:
    """Runs `EnvCall`s on a lane's slots, and keeps those that a rebuild has to repeat."""

    def __init__(self, simulator: Simulator, folder: str, slots: range) -> None:
        self._simulator = simulator
        self._folder = folder
        self._slots = slots
        load = cache(pickle.loads)
        self.kept: list[dict[Any, EnvCall]] = [  # by row; at first, those of a lane that was lost
            {key: load(packed) for key, packed in own.items()}
            for own in self._read("kept", slots.start)
        ]

    def redo(self, row: int) -> None:
        """Repeat the row's kept calls on its newly built environment."""
        if isinstance(self._simulator, UsersSimulator) and self._simulator.remembers(row):
            return
        for call in self.kept[row].values():
            self._apply(call, row)

    def run(self, number: int, build: Callable[[int], None]) -> tuple[EnvCall | None, list[int]]:
        """Run call `number` and write its results. Return the call, and the rows that keep it."""
        call, results, kept = None, {}, []
        try:
            call = self._read(number)
            for slot in filter(self._slots.__contains__, call.values):
                build(row := slot - self._slots.start)
                results[slot], changes = self._apply(call, row)
                if changes and (results[slot] is None if call.keep is None else call.keep):
                    keep(self.kept[row], call, number, call)
                    kept.append(slot)
            packed = _dumps(CallResult(results, kept))
        except USER_ERRORS as error:
            packed = _dumps(
                CallResult({}, kept, user_traceback(error), type(error) is AttributeError)
            )
        with open(call_path(self._folder, number, self._slots.start), "wb") as file:
            file.write(packed)
        return call, [slot - self._slots.start for slot in kept]

    def _apply(self, call: EnvCall, row: int) -> tuple[Any, bool]:
        """Return the call's result in one row, and whether it did more than read."""
        value = copy.deepcopy(call.values[self._slots[row]])  # slots must share nothing
        if call.verb == "set":
            self._simulator.set_attribute(row, call.name, value)
            return None, True
        found = self._simulator.attribute(row, call.name)
        if call.verb != "call" or not callable(found):
            return call.verb == "has" or found, False
        return found(*value[0], **value[1]), True

    def _read(self, *name: object) -> Any:
        with open(call_path(self._folder, *name), "rb") as file:
            return pickle.load(file)


def _dumps(done: CallResult) -> bytes:
    # Only cloudpickle can send back a class from the user's script, and it is loaded if one came.
    return sys.modules.get("cloudpickle", pickle).dumps(done)  # type: ignore[no-any-return]
