"""The driver's side of `call` and `set`: their files, and which of them a new lane must redo."""

from __future__ import annotations

import pickle
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle

from lanewise.pool.commands import Command
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.pool.steering import Done, Order, done_path, order_path, supersedes


class MissingAttribute(InputError, AttributeError):
    """Libraries that probe an environment catch `AttributeError`."""


class Orders:
    def __init__(self, folder: str, job: int, shares: list[range]) -> None:
        self._files = folder, job
        self._shares = shares
        self._numbers = count()
        self._kept: dict[int, tuple[Order, set[int]]] = {}

    def kept(self) -> list[tuple[int, list[int]]]:
        return [(number, sorted(slots)) for number, (_, slots) in self._kept.items()]

    def post(self, order: Order) -> list[Command]:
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

    def results(self, order: Order, commands: list[Command]) -> list[Any]:
        """One for each of the order's slots."""
        number, parts = commands[0].message["number"], []
        for command in commands:
            path = Path(done_path(*self._files, number, self._shares[command.lane].start))
            if command.reply["type"] == "lost":
                parts.append(Done({}, [], command.reply["cause"]["message"]))
            else:
                parts.append(pickle.loads(path.read_bytes()))
            path.unlink(missing_ok=True)
        self._keep(number, order, {slot for done in parts for slot in done.kept})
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

    def _keep(self, number: int, order: Order, slots: set[int]) -> None:
        for old, its_slots in self._kept.values():
            if supersedes(order, old):
                its_slots -= slots
        self._kept[number] = Order(order.verb, order.name, {}, True), slots
        for each in [each for each, (_, its_slots) in self._kept.items() if not its_slots]:
            del self._kept[each]
            Path(order_path(*self._files, each)).unlink()
