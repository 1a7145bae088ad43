"""The bytes of an episode's digest. docs/run-folder.md specifies them, and they never change."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.wire.values import NUMERIC_KINDS, to_numpy

_HELD_STEPS, _HELD_BYTES = 100, 1 << 22  # for each slot, and for all of them
_HASHED_AS_THEY_ARE = {np.dtype(f"<{code}") for code in "?bhiqBHIQefd"}


class Digests:
    """The digest of each slot's attempt. Steps wait in columns, to be hashed many at a time.

    A step is its action and then its reward. Both are noted by slot, so their orders may differ.
    The slots are an array, or a slice.
    """

    def __init__(self, slots: int) -> None:
        self._hashes: list[Any] = [None] * slots
        self._every_slot = np.arange(slots)
        self._first = np.zeros(slots, np.int64)  # each slot's first row in `_words`
        self._next = np.zeros(slots, np.int64)
        self._words: Any = None  # a row for each step that is held
        self._is_holding = False
        self._room = self._steps = 0

    def begin(self, slot: int, first_observation: Any) -> None:
        self._hashes[slot] = hashlib.blake2b(value_bytes(first_observation), digest_size=16)
        self._next[slot] = self._first[slot]

    def add_actions(self, slots: Any, actions: Any) -> None:
        self._is_holding = type(actions) is np.ndarray
        if not self._is_holding:
            for slot, action in zip(self._every_slot[slots].tolist(), actions):
                self._hash(slot).update(value_bytes(action, widen=True))
            return
        if not self._room:
            self._make_room(actions[0].size)
        self._room -= 1
        words = self._actions if actions.dtype.kind == "f" else self._whole_actions
        words[self._next[slots]] = actions.reshape(len(actions), *words.shape[1:])

    def add_rewards(self, slots: Any, rewards: Any) -> None:
        if self._is_holding:
            rows = self._next[slots]
            self._rewards[rows] = rewards
            self._next[slots] = rows + 1
        else:
            for slot, reward in zip(self._every_slot[slots].tolist(), rewards.astype("<f8")):
                self._hashes[slot].update(reward.tobytes())

    def so_far(self, slot: int) -> bytes:
        return self._hash(slot).digest() if self._hashes[slot] else b""

    def end(self, slot: int, last_observation: Any) -> str:
        (own := self._hash(slot)).update(value_bytes(last_observation))
        return own.hexdigest()  # type: ignore[no-any-return]

    def _hash(self, slot: int) -> Any:
        """Return the slot's hash, with the steps that were held added to it."""
        first, end = self._first.item(slot), self._next.item(slot)
        if end > first and self._hashes[slot]:
            self._hashes[slot].update(self._words[first:end])
        self._next[slot] = first
        return self._hashes[slot]

    def _make_room(self, numbers: int) -> None:
        if self._words is None:
            slots = len(self._hashes)
            self._steps = min(_HELD_STEPS, 1 + _HELD_BYTES // (8 * (numbers + 1) * slots))
            self._words = np.empty((slots * self._steps, numbers + 1), "<f8")
            part = 0 if numbers == 1 else slice(-1)  # one axis is written several times as fast
            self._actions, self._rewards = self._words[:, part], self._words[:, -1]
            self._whole_actions = self._words.view("<i8")[:, part]
            self._first = self._every_slot * self._steps
            self._next = self._first.copy()
        for own, first, end in zip(self._hashes, self._first.tolist(), self._next.tolist()):
            if end > first and own:
                own.update(self._words[first:end])
        self._next[:] = self._first
        self._room = self._steps


def value_bytes(value: Any, widen: bool = False) -> bytes:
    """Return the bytes to hash. With `widen`, as for actions, each number takes 8 bytes."""
    if type(value) is np.ndarray:
        if not widen and value.dtype in _HASHED_AS_THEY_ARE:
            return value.tobytes()
    else:
        if isinstance(value, Mapping):
            return b"".join(value_bytes(value[key], widen) for key in sorted(value, key=str))
        if isinstance(value, (list, tuple)):
            return b"".join(value_bytes(item, widen) for item in value)
        if isinstance(value, str):
            return value.encode("utf-8", "surrogatepass")
        if isinstance(value, bytes):
            return value
        if not isinstance(value, (int, float)) and not hasattr(value, "__array__"):
            return b""
        value = to_numpy(value)
    if value.dtype.kind not in NUMERIC_KINDS:
        return b"".join(value_bytes(item) for item in value.ravel().tolist() if type(item) is str)
    wide = "<f8" if value.dtype.kind == "f" else "<i8"
    dtype = wide if widen else value.dtype.newbyteorder("<")
    return value.astype(dtype, copy=False).tobytes()  # type: ignore[no-any-return]
