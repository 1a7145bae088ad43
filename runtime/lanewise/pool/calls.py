"""The driver's side of `call` and `set`: their files, and which of them a new lane must redo."""

from __future__ import annotations

import pickle
import shutil
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle

from lanewise.pool.commands import Command
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.pool.calls import CallResult, EnvCall, call_path, keep
from lanewise_lanes.pool.messages import STEER


class MissingAttribute(InputError, AttributeError):
    """An environment lacks an attribute. Libraries that probe one catch it as `AttributeError`."""


class EnvCalls:
    """Passes calls and their results through files, and keeps those that a new lane must redo."""

    def __init__(self, folder: str, shares: list[range]) -> None:
        self._folder = tempfile.mkdtemp(prefix="calls-", dir=folder)
        self._shares = shares
        self._numbers = count()
        self._kept: list[dict[Any, bytes]] = [{} for _ in range(shares[-1].stop)]  # by slot

    def post_kept(self, lane: int) -> str:
        """Write the calls that a new lane must redo, and return the folder."""
        share = self._shares[lane]
        self._path("kept", share.start).write_bytes(pickle.dumps([self._kept[s] for s in share]))
        return self._folder

    def post(self, call: EnvCall) -> list[Command]:
        """Write the call to a file, and return a command for each lane that it concerns."""
        try:
            packed = cloudpickle.dumps(call)
        except Exception as error:  # whatever the user's __reduce__ raises
            raise InputError(f"the values for {call.name} cannot be copied: {error}") from None
        self._path(number := next(self._numbers)).write_bytes(packed)
        return [
            Command(lane, [STEER, None, number])
            for lane, share in enumerate(self._shares)
            if any(slot in share for slot in call.values)
        ]

    def results(self, call: EnvCall, commands: list[Command]) -> list[Any]:
        """Return a result for each of the call's slots, or raise the first lane's error."""
        number = commands[0].message[2]
        packed = self._take(number)
        parts = [
            CallResult({}, [], command.news["lost"]["message"])
            if "lost" in command.news
            else pickle.loads(self._take(number, self._shares[command.lane].start))
            for command in commands
        ]
        for slot in [slot for done in parts for slot in done.kept]:
            keep(self._kept[slot], call, number, packed)
        for done in parts:
            if done.traceback:
                kind = MissingAttribute if done.is_missing else RunError
                raise kind(f"{call.verb} of {call.name!r} failed:\n{done.traceback}")
        by_slot = {slot: result for done in parts for slot, result in done.results.items()}
        return [by_slot[slot] for slot in call.values]

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, *name: object) -> Path:
        return Path(call_path(self._folder, *name))

    def _take(self, *name: object) -> bytes:
        packed = self._path(*name).read_bytes()
        self._path(*name).unlink()
        return packed
