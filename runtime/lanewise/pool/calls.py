"""The driver's side of `call` and `set`: their files, and which of them a new lane must redo."""

from __future__ import annotations

import pickle
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle

from lanewise.pool.commands import Command
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.pool.calls import CallResult, EnvCall, call_path, done_path


class MissingAttribute(InputError, AttributeError):
    """An environment lacks an attribute. Libraries that probe one catch it as `AttributeError`."""


class EnvCalls:
    """Passes calls and their results through files, and keeps those that a new lane must redo."""

    def __init__(self, folder: str, job: int, shares: list[range]) -> None:
        self._files = folder, job
        self._shares = shares
        self._numbers = count()
        self._kept: dict[int, tuple[bytes, set[int]]] = {}  # each call, pickled, and its slots
        self._sets: dict[str, list[int]] = {}  # the numbers of those that set each attribute

    def post_kept(self, lane: int) -> str:
        """Write the calls that a new lane must redo, and return the name of their file."""
        Path(call_path(*self._files, name := f"kept-{lane}")).write_bytes(
            pickle.dumps(list(self._kept.values()))
        )
        return name

    def post(self, call: EnvCall) -> list[Command]:
        """Write the call to a file, and return a command for each lane that it concerns."""
        try:
            packed = cloudpickle.dumps(call)
        except Exception as error:  # whatever the user's __reduce__ raises
            raise InputError(f"the values for {call.name} cannot be copied: {error}") from None
        number = next(self._numbers)
        Path(call_path(*self._files, number)).write_bytes(packed)
        return [
            Command(lane, {"type": "steer", "number": number})
            for lane, share in enumerate(self._shares)
            if any(slot in share for slot in call.values)
        ]

    def results(self, call: EnvCall, commands: list[Command]) -> list[Any]:
        """Return a result for each of the call's slots, or raise the first lane's error."""
        number, parts = commands[0].message["number"], []
        for command in commands:
            path = Path(done_path(*self._files, number, self._shares[command.lane].start))
            if command.reply["type"] == "lost":
                parts.append(CallResult({}, [], command.reply["cause"]["message"]))
            else:
                parts.append(pickle.loads(path.read_bytes()))
            path.unlink(missing_ok=True)
        posted = Path(call_path(*self._files, number))
        packed = posted.read_bytes()
        posted.unlink()
        self._keep(number, call, packed, {slot for done in parts for slot in done.kept})
        for done in parts:
            if done.traceback:
                kind = MissingAttribute if done.is_missing else RunError
                raise kind(f"{call.verb} of {call.name!r} failed:\n{done.traceback}")
        by_slot = {slot: result for done in parts for slot, result in done.results.items()}
        return [by_slot[slot] for slot in call.values]

    def close(self) -> None:
        folder, job = self._files
        for path in Path(folder).glob(Path(call_path(folder, job, "*")).name):
            path.unlink()

    def _keep(self, number: int, call: EnvCall, packed: bytes, slots: set[int]) -> None:
        if not slots:
            return
        self._kept[number] = packed, slots
        if call.verb == "set":
            earlier = self._sets.get(call.name, [])
            for each in earlier:
                self._kept[each][1].difference_update(slots)
                if not self._kept[each][1]:
                    del self._kept[each]
            self._sets[call.name] = [each for each in (*earlier, number) if each in self._kept]
