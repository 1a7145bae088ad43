"""The bytes of an episode's digest. docs/run-folder.md specifies them, and they never change."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise_lanes.wire.values import NUMERIC_KINDS, to_numpy

reward_bytes = struct.Struct("<d").pack
discrete_bytes = struct.Struct("<q").pack


def start_digest(first_observation: Any) -> hashlib.blake2b:
    return hashlib.blake2b(value_bytes(first_observation), digest_size=16)


def value_bytes(value: Any, widen: bool = False) -> bytes:
    """Return the bytes to hash. With `widen`, as for actions, each number takes 8 bytes."""
    if type(value) is not np.ndarray:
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
    dtype = wide_dtype(value) if widen else value.dtype.newbyteorder("<")
    return value.astype(dtype, copy=False).tobytes()  # type: ignore[no-any-return]


def wide_dtype(array: Any) -> str:
    return "<f8" if array.dtype.kind == "f" else "<i8"
