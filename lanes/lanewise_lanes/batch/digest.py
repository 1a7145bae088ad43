"""The bytes of an episode's digest. docs/run-folder.md specifies them, and they never change."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.wire.values import NUMERIC_KINDS, to_numpy

_HELD_STEPS, _HELD_BYTES = 100, 1 << 22  # for each row, and for all of them
_HASHED_AS_THEY_ARE = {np.dtype(f"<{code}") for code in "?bhiqBHIQefd"}


class Digests:
    """The digest of the attempt in each row of a table. Steps wait, to be hashed many at a time.

    A step is its action and then its reward. Both are noted by row, so their orders may differ.
    The rows are an array, or a slice.
    """

    def __init__(self, rows: int) -> None:
        self._hashes: dict[int, Any] = {}
        self._starts: dict[int, int] = {}  # of the attempts under way, the first step that is held
        self._rows = np.arange(rows)
        self._words: Any = None  # by step and row, so that a step writes to few lines of the cache
        self._now = self._room = 0
        self._is_holding = False

    def grow(self, rows: int) -> None:
        self._hash_all()
        self._rows, self._words, self._room = np.arange(rows), None, 0

    def begin(self, row: int, first_observation: Any) -> None:
        self._hashes[row] = hashlib.blake2b(value_bytes(first_observation), digest_size=16)
        self._starts[row] = self._now

    def drop(self, row: int) -> None:
        """Forget the row's attempt, unless it has ended."""
        if self._starts.pop(row, None) is not None:
            del self._hashes[row]

    def add_actions(self, rows: Any, actions: Any) -> None:
        self._is_holding = type(actions) is np.ndarray
        if not self._is_holding:
            for row, action in zip(self._rows[rows].tolist(), actions):
                self._hash(row).update(value_bytes(action, widen=True))
            return
        if self._now == self._room:
            self._make_room(actions.shape[1:])
        if len(actions) < len(self._starts):
            for row in self._starts.keys() - self._rows[rows].tolist():  # which sit this step out
                self._hash(row)
                self._starts[row] += 1
        words = self._actions if actions.dtype.kind == "f" else self._whole_actions
        words[self._now, rows] = actions

    def add_rewards(self, rows: Any, rewards: Any) -> None:
        if self._is_holding:
            self._rewards[self._now, rows] = rewards
            self._now += 1
        else:
            for row, reward in zip(self._rows[rows].tolist(), rewards.astype("<f8")):
                self._hashes[row].update(reward.tobytes())

    def so_far(self, row: int) -> bytes:
        own = self._hash(row) if row in self._starts else self._hashes.get(row)
        return own.digest() if own else b""

    def end(self, row: int, last_observation: Any) -> str:
        (own := self._hash(row)).update(value_bytes(last_observation))
        del self._starts[row]
        return own.hexdigest()  # type: ignore[no-any-return]

    def _hash(self, row: int) -> Any:
        """Return the row's hash, with the steps that were held added to it."""
        if (start := self._starts[row]) < self._now:
            self._hashes[row].update(self._steps[start : self._now, row].tobytes())
            self._starts[row] = self._now
        return self._hashes[row]

    def _hash_all(self) -> None:
        if now := self._now:
            by_row = self._steps[:now].T.copy()
            for row, start in self._starts.items():
                self._hashes[row].update(by_row[row, start:])
        self._starts, self._now = dict.fromkeys(self._starts, 0), 0

    def _make_room(self, shape: tuple[int, ...]) -> None:
        self._hash_all()
        if self._words is None:
            # With spare rows, since a power of two would put all steps in one set of the cache.
            rows, numbers = len(self._rows) + 4, math.prod(shape)
            self._room = min(_HELD_STEPS, 1 + _HELD_BYTES // (8 * (numbers + 1) * rows))
            self._words = np.empty((self._room, rows, numbers + 1), "<f8")
            self._steps = self._words.view(f"V{8 * (numbers + 1)}")[..., 0]  # each as one item
            self._rewards = self._words[..., -1]
            self._actions = self._words[..., :-1].reshape(self._room, rows, *shape)  # still a view
            self._whole_actions = self._actions.view("<i8")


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
