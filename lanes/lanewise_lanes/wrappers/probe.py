"""Keep the first steps of the episodes that the driver names, for `lanewise explain`.

docs/explaining.md has the format. An order may hold a script, which is another run's trace: the
simulator then gets that run's actions, and the agent its observations, while the new trace holds
what each of them gave in return.
"""

from __future__ import annotations

import glob
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.steps import Steps
from lanewise_lanes.simulators.interface import BaseSlice, SliceWrapper
from lanewise_lanes.system.faults import USER_ERRORS
from lanewise_lanes.wire.codec import decode, encode
from lanewise_lanes.wire.messages import Grant, Report
from lanewise_lanes.wire.traces import ProbeOrder, SentTrace
from lanewise_lanes.wire.tree import has_parts, map_leaves, parts_of
from lanewise_lanes.wire.values import to_numpy

MOST_KEYS, _BYTES_FOR_A_KEY = 256, 256
_HASHED_FOR_A_STEP, _FEWEST_HASHED = 10_000, 8  # so a large image is hashed for fewer steps
_MOST_CHANNELS = 4


class WithProbe(SliceWrapper):
    """The outermost slice. While it keeps no episode, `step` is the inner slice's own."""

    reads_by_row = True

    def __init__(self, inner: BaseSlice) -> None:
        super().__init__(inner)
        self.orders: Sequence[ProbeOrder] = ()
        self._keeping: dict[int, _Trace] = {}  # by slot
        self._unsent: dict[int, _Trace] = {}  # by ticket
        self._choose_step()

    def reset(self, slots: Any, grants: Sequence[Grant], options: Sequence[Any]) -> Steps:
        if not (self.orders or self._keeping):
            return self.inner.reset(slots, grants, options)
        orders = {order["episode"]: order for order in self.orders}
        for slot, grant in zip(slots.tolist(), grants):
            self._keeping.pop(slot, None)
            if (order := orders.get(grant["episode"])) and not grant.get("stands_in"):
                self._keeping[slot] = self._unsent[grant["ticket"]] = _Trace(order)
        own = self._kept_among(slots)
        return self._take_in(self.inner.reset(slots, grants, options), own, slots)

    def step(self, slots: Any, actions: Any) -> Steps:
        own = self._kept_among(slots)
        for slot, index in own.items():
            trace = self._keeping[slot]
            trace.add(trace.actions, actions[index])
            if trace.script:
                actions = columns.as_list(actions)
                actions[index] = trace.scripted("actions", actions[index])
        return self._take_in(self.inner.step(slots, actions), own, slots)

    def add_to(self, report: Report) -> None:
        """Add the traces of the attempts that have ended."""
        if not self._unsent:
            return
        for ending in (*report["outcomes"], *report["failures"]):
            if trace := self._unsent.pop(ending["ticket"], None):
                if self._keeping.get(ending["env_index"]) is trace:
                    del self._keeping[ending["env_index"]]
                if frames := trace.frames(ending.get("digest")):
                    sent: SentTrace = {"ticket": ending["ticket"], "frames": frames}
                    report.setdefault("traces", []).append(sent)
        self._choose_step()

    def _kept_among(self, slots: Any) -> dict[int, int]:
        """Return the index of each slot whose episode is being kept."""
        listed = slots.tolist()
        return {slot: listed.index(slot) for slot in self._keeping if slot in listed}

    def _take_in(self, steps: Steps, own: dict[int, int], slots: Any) -> Steps:
        for slot, index in (own if steps.slots is slots else self._kept_among(steps.slots)).items():
            trace, observation = self._keeping[slot], steps.observation(index)
            trace.add(trace.observations, observation)
            trace.rewards.append(steps.rewards.item(index))
            is_full = len(trace.rewards) > trace.steps
            if steps.terminated.item(index) or steps.truncated.item(index):
                trace.end = "terminated" if steps.terminated.item(index) else "truncated"
            if trace.script:
                steps.observations = columns.rows_of(steps.observations, len(steps))
                steps.observations[index] = trace.scripted("observations", observation)
                steps.truncated = steps.truncated | ((steps.slots == slot) & is_full)
            if is_full or trace.end:
                del self._keeping[slot]
        self._choose_step()
        return steps

    def _choose_step(self) -> None:
        if self._keeping:
            vars(self).pop("step", None)
        else:
            vars(self)["step"] = self.inner.step


class _Trace:
    """One attempt's first steps, within the size that was ordered."""

    def __init__(self, order: ProbeOrder) -> None:
        self.steps = order["steps"]
        self._size = order["size"] - 8 * self.steps  # less the rewards
        self.script = decode(order["script"]) if "script" in order else None
        self.observations: dict[str, _Column] = {}
        self.actions: dict[str, _Column] = {}
        self.rewards: list[float] = []  # from the reset's on, so its length is the next row
        self.end: str | None = None
        self._is_sound = True

    def add(self, kept: dict[str, _Column], value: Any) -> None:
        is_action = kept is self.actions
        row = len(self.rewards) - is_action
        try:
            value = map_leaves(value, _widened) if is_action else value
            if not row:
                kept.update(self._columns_for(value, self._size // 8 * (1 if is_action else 7)))
            for key, leaf in _leaves(value):
                if (column := kept.get(key)) and len(column.checksums) == row < column.most_hashed:
                    column.add(leaf)
        except USER_ERRORS:  # the stepper says what is wrong with it
            self._is_sound = False

    def scripted(self, kind: str, value: Any, key: str = "") -> Any:
        """Return the value with the script's parts in place of its own, wherever those fit."""
        assert self.script is not None
        if has_parts(value):
            parts = {k: self.scripted(kind, v, _joined(key, k)) for k, v in parts_of(value)}
            return parts if isinstance(value, dict) else tuple(parts.values())
        row, theirs, own = len(self.rewards) - 1, self.script[kind].get(key), _plain(value)
        if theirs is None or own is None or row >= len(theirs["values"]) or theirs["side"]:
            return value
        given = theirs["values"][row]
        if kind == "observations" and _layout(given) != _layout(own):
            return value
        if isinstance(given, str):
            return given
        return given.item() if type(value) in (bool, int, float) else given.astype(own.dtype)

    def frames(self, digest: Any) -> list[bytes] | None:
        if not (self._is_sound and self.rewards):
            return None
        trace = {
            "digest": digest,
            "machine": _machine(),
            "end": self.end,
            "rewards": np.array(self.rewards),
            "observations": {key: own.as_stored() for key, own in self.observations.items()},
            "actions": {key: own.as_stored() for key, own in self.actions.items()},
        }
        return list(map(bytes, encode(trace)))

    def _columns_for(self, value: Any, size: int) -> dict[str, _Column]:
        """Share the size among the value's keys. What the small ones leave goes to the large."""
        leaves = [(key, own) for key, leaf in _leaves(value) if (own := _plain(leaf)) is not None]
        leaves.sort(key=lambda pair: (len(_as_bytes(pair[1])), pair[0]))
        del leaves[min(MOST_KEYS, size // _BYTES_FOR_A_KEY) :]
        made = {}
        for done, (key, leaf) in enumerate(leaves):
            made[key] = _Column(leaf, self.steps + 1, size // (len(leaves) - done))
            size -= made[key].size
        return made


class _Column:
    """One key's first values, thinned out if not even one fits, and checksums of more of them."""

    def __init__(self, first: Any, rows: int, size: int) -> None:
        self._layout, self._side = _layout(first), 0
        row_bytes = max(len(_as_bytes(first)), 1)
        hashed = max(_FEWEST_HASHED, rows * _HASHED_FOR_A_STEP // row_bytes)
        self.most_hashed = min(rows, hashed, size // 16)
        self.size = min(size, (row_bytes + 4) * self.most_hashed)
        self._room = self.size - 4 * self.most_hashed
        if not isinstance(first, str) and row_bytes > self._room:
            self._side = 1 << max(first.shape, default=1).bit_length()
            while self._side > 2 and 2 * thinned(first, self._side).nbytes > self._room:
                self._side //= 2
        self.checksums: list[int] = []
        self._values: list[Any] = []

    def add(self, leaf: Any) -> None:
        if (value := _plain(leaf)) is None:
            return
        data = _as_bytes(value)
        if len(self._values) == len(self.checksums):
            fits = _layout(value) == self._layout
            kept = thinned(value, self._side).tobytes() if self._side and fits else data
            self._room -= len(kept)
            if fits and self._room >= 0:
                self._values.append(value if isinstance(value, str) else kept)
        self.checksums.append(zlib.crc32(data))

    def as_stored(self) -> dict[str, Any]:
        (dtype, shape), values = self._layout, self._values
        kept = [kept_of(length, self._side) for length in shape]
        return {
            "dtype": dtype,
            "shape": list(shape),
            "side": self._side,
            "checksums": np.array(self.checksums, np.uint32),
            "values": values
            if dtype == "text"
            else np.frombuffer(b"".join(values), dtype).reshape(len(values), *kept),
        }


def kept_of(length: int, side: int) -> int:
    """Return how many `positions` there are."""
    return side if side and length > max(side, _MOST_CHANNELS) else length


def positions(length: int, side: int) -> Any:
    """Return the indices that are kept of an axis, for a `side` that is a power of two, or 0.

    They are symmetric, so a flip or a turn still shows, and they include those of a smaller side.
    """
    if kept_of(length, side) == length:
        return np.arange(length)
    half = np.arange(side // 2) * length // side
    return np.concatenate([half, length - 1 - half[::-1]])


def thinned(value: Any, side: int) -> Any:
    for axis, length in enumerate(value.shape):
        value = value.take(positions(length, side), axis)
    return value


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if has_parts(value):
        for name, part in parts_of(value):
            yield from _leaves(part, _joined(key, name))
    else:
        yield key, value


def _joined(key: str, name: Any) -> str:
    return f"{key}.{name}"[-100:] if key else str(name)[-100:]


def _plain(leaf: Any) -> Any:
    """Return the leaf as text or an array of real numbers, or None if it is neither."""
    if type(leaf) is not np.ndarray:
        if isinstance(leaf, str):
            return str(leaf)
        if isinstance(leaf, list) and len(set(map(np.shape, leaf))) > 1:
            return None
        leaf = to_numpy(leaf)
    return leaf if leaf.dtype.kind in "biuf" and leaf.itemsize <= 8 else None


def _widened(action: Any) -> Any:
    """Return whole numbers in one type, since that of an agent's makes no difference."""
    if isinstance(action, (np.ndarray, np.generic)) and action.dtype.kind in "biu":
        return action.astype(np.int64)
    return action


def _layout(value: Any) -> tuple[str, tuple[int, ...]]:
    if isinstance(value, str):
        return "text", ()
    return value.dtype.str, value.shape


def _as_bytes(value: Any) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else value.tobytes()


@cache
def _machine() -> dict[str, str]:
    """Return what may change a result's last bits, and nothing that names the host."""
    system = os.uname()
    found = {"system": f"{system.sysname} {system.machine}"}
    with suppress(OSError, ValueError):
        found["C library"] = os.confstr("CS_GNU_LIBC_VERSION") or ""
    gpus = sorted(glob.glob("/proc/driver/nvidia/gpus/*/information"))[:1]
    for name, start, paths in (
        ("processor", "model name", ["/proc/cpuinfo"]),
        ("GPU", "Model", gpus),
    ):
        with suppress(OSError, IndexError, StopIteration), open(paths[0]) as lines:
            line = next(each for each in lines if each.startswith(start))
            found[name] = line.partition(":")[2].strip()
    return found
