"""Arrays as GR00T's servers spell them: as .npy files, or in `msgpack-numpy`'s way."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from lanewise.inference import foreign
from lanewise_lanes.wire.codec import WireError, array_over

_NPY_HEADER_BYTES = 512


def raw_array(array: Any) -> dict[Any, Any]:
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


def unpack(data: bytes) -> Any:
    """Decode a message with arrays in either spelling. Raise `WireError` if it is bad."""
    return foreign.unpack(data, _restore)


def _restore(entry: dict[Any, Any]) -> Any:
    if b"nd" in entry:
        if entry.get(b"kind"):
            raise WireError("an array of objects or records is refused; arrays are numeric")
        return array_over(entry[b"type"], entry.get(b"shape", ()), entry[b"data"])[()]
    return _read_npy(entry["as_npy"]) if "__ndarray_class__" in entry else entry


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
