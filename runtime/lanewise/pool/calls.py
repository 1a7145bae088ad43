"""The driver's side of `call` and `set`: their files, and which of them a new lane must redo."""

from __future__ import annotations

import pickle
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle

from lanewise.pool.commands import Command
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.pool.calls import Done, EnvCall, done_path, order_path


class MissingAttribute(InputError, AttributeError):
    """Libraries that probe an environment catch `AttributeError`."""


class EnvCalls:
    def __init__(self, folder: str, job: int, shares: list[range]) -> None:
        self._files = folder, job
        self._shares = shares
        self._numbers = count()
        self._kept: dict[int, tuple[bytes, set[int]]] = {}  # each order, pickled, and its slots
        self._sets: dict[str, list[int]] = {}  # the numbers of those that set each attribute

    def post_kept(self, lane: int) -> str:
        """Write the orders that a new lane must redo. Returns the name of their file."""
        Path(order_path(*self._files, name := f"kept-{lane}")).write_bytes(
            pickle.dumps(list(self._kept.values()))
        )
        return name

    def post(self, order: EnvCall) -> list[Command]:
        try:
            packed = cloudpickle.dumps(order)
        except Exception as error:  # whatever the user's __reduce__ raises
            raise InputError(f"what {order.name} was given cannot be copied: {error}") from None
        number = next(self._numbers)
        Path(order_path(*self._files, number)).write_bytes(packed)
        return [
            Command(lane, {"type": "steer", "number": number})
            for lane, share in enumerate(self._shares)
            if any(slot in share for slot in order.values)
        ]

    def results(self, order: EnvCall, commands: list[Command]) -> list[Any]:
        """One for each of the order's slots."""
        number, parts = commands[0].message["number"], []
        for command in commands:
            path = Path(done_path(*self._files, number, self._shares[command.lane].start))
            if command.reply["type"] == "lost":
                parts.append(Done({}, [], command.reply["cause"]["message"]))
            else:
                parts.append(pickle.loads(path.read_bytes()))
            path.unlink(missing_ok=True)
        posted = Path(order_path(*self._files, number))
        packed = posted.read_bytes()
        posted.unlink()
        self._keep(number, order, packed, {slot for done in parts for slot in done.kept})
        for done in parts:
            if done.traceback:
                kind = MissingAttribute if done.is_missing else RunError
                raise kind(f"{order.verb} of {order.name!r} failed:\n{done.traceback}")
        by_slot = {slot: result for done in parts for slot, result in done.results.items()}
        return [by_slot[slot] for slot in order.values]

    def close(self) -> None:
        folder, job = self._files
        for path in Path(folder).glob(Path(order_path(folder, job, "*")).name):
            path.unlink()

    def _keep(self, number: int, order: EnvCall, packed: bytes, slots: set[int]) -> None:
        if not slots:
            return
        self._kept[number] = packed, slots
        if order.verb == "set":
            earlier = self._sets.get(order.name, [])
            for each in earlier:
                self._kept[each][1].difference_update(slots)
                if not self._kept[each][1]:
                    del self._kept[each]
            self._sets[order.name] = [each for each in (*earlier, number) if each in self._kept]
