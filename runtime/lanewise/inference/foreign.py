"""Pack and unpack arrays in msgpack, as other projects' policy servers spell them.

Replies are held to the limits of our own protocol. An object array, which `msgpack-numpy` or a
.npy file would hold as a pickle, is refused.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from lanewise_lanes.wire.codec import WireError, array_over, check_msgpack

API_KEY_VARIABLE = "LANEWISE_API_KEY"
_NPY_HEADER_BYTES = 512


def api_key() -> str | None:
    """Return the key from the environment, which keeps it out of commands and run folders."""
    return os.environ.get(API_KEY_VARIABLE) or None


def gr00t_array(array: Any) -> dict[Any, Any]:
    return {
        b"nd": True,
        b"type": array.dtype.str,
        b"kind": b"",
        b"shape": array.shape,
        b"data": array.tobytes(),
    }


def npy_array(array: Any) -> dict[Any, Any]:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


def openpi_array(array: Any) -> dict[Any, Any]:
    return {key.encode(): value for key, value in vla_eval_array(array).items()}


def vla_eval_array(array: Any) -> dict[Any, Any]:
    return {
        "__ndarray__": True,
        "data": array.tobytes(),
        "dtype": array.dtype.str,
        "shape": array.shape,
    }


def pack(value: Any, spell_array: Callable[[Any], dict[Any, Any]]) -> bytes:
    def extend(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            return spell_array(item)
        raise WireError(f"a value of type {type(item).__name__} cannot be sent")

    return msgpack.packb(value, default=extend, unicode_errors="replace")  # type: ignore[no-any-return]


def unpack(data: bytes) -> Any:
    """Decode a message with arrays in any of these spellings. Raise `WireError` if bad."""
    check_msgpack(data)
    try:
        return msgpack.unpackb(data, object_hook=_restore, ext_hook=_refuse, strict_map_key=False)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise WireError(f"malformed message: {error!r}") from None


def as_map(observation: Any) -> dict[Any, Any]:
    """Return the observation as the map that servers need. Any other value goes under "state"."""
    return observation if isinstance(observation, dict) else {"state": observation}


def _restore(entry: dict[Any, Any]) -> Any:
    if b"nd" in entry:
        if entry.get(b"kind"):
            raise WireError("an array of objects or records is refused; arrays are numeric")
        return array_over(entry[b"type"], entry.get(b"shape", ()), entry[b"data"])[()]
    if b"__ndarray__" in entry:
        return array_over(entry[b"dtype"], entry[b"shape"], entry[b"data"])
    if "__ndarray__" in entry:
        return array_over(entry["dtype"], entry["shape"], entry["data"])
    if "__ndarray_class__" in entry:
        return _read_npy(entry["as_npy"])
    return entry[b"data"] if b"__npgeneric__" in entry else entry


def _read_npy(data: bytes) -> Any:
    """Return the array in a .npy file. `np.load` would allocate whatever its header claims."""
    file = io.BytesIO(data)
    try:
        np.lib.format.read_magic(file)
        # NumPy writes later versions only for records, which are refused in any case.
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file, _NPY_HEADER_BYTES)
    except Exception:  # Python's parser reads the header, and raises errors of many kinds
        raise WireError("an array's .npy header is malformed or too long") from None
    array = array_over(dtype.str, shape[::-1] if is_fortran else shape, data[file.tell() :])
    return array.T if is_fortran else array


def _refuse(code: int, data: bytes) -> Any:
    raise WireError(f"unknown extension type {code}")
