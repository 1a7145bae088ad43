"""A message as frames: a msgpack header, then the raw bytes of each array.

docs/servers.md specifies the format. Nothing here unpickles, and every limit is checked before
the memory that it guards is allocated.

Between a driver and the lanes that it started, messages are `local`: a small array lies in the
header, since a frame costs more than the copy.

A journal is a file of entries that are written one by one, each a msgpack list of such frames.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import msgpack
import numpy as np

from lanewise_lanes.errors import LanewiseError
from lanewise_lanes.wire.values import is_graph, make_graph

MESSAGE_BYTES = 1 << 30
HEADER_BYTES = 16 << 20
NESTING = 32

_ARRAY, _SCALAR, _TUPLE, _GRAPH, _SMALL_ARRAY = 1, 2, 3, 4, 5
_SMALL_BYTES = 8192
_MARK_START = b"\xc7\x00"  # of an empty extension
_TUPLE_MARK = msgpack.ExtType(_TUPLE, b"")
_GRAPH_MARK = msgpack.ExtType(_GRAPH, b"")
_DTYPES = {np.dtype(code).str: np.dtype(np.dtype(code).name) for code in "?bhiqBHIQefdFD"}

# msgpack's parser has a fixed stack of 1,024 levels and no setting for it. With all but NESTING
# of them used up by one-element arrays, it finds a deeper header without building anything.
_USE_UP_STACK = b"\x91" * (1024 - NESTING)
_NOT_CONTAINERS = bytes(b for b in range(256) if not (0x80 <= b <= 0x9F or 0xDC <= b <= 0xDF))

_pack = partial(msgpack.packb, buf_size=1024)  # it grows; by default each call allocates 256 KiB


class WireError(LanewiseError):
    """A value cannot be sent, or a message is malformed."""


def encode(message: Any, local: bool = False) -> list[Any]:
    """Return the frames of `message`. They share memory with its contiguous arrays."""
    frames: list[Any] = [b""]
    room = HEADER_BYTES // 16 if local else -1

    def extend(value: Any) -> Any:
        nonlocal room
        is_small = type(value) is np.ndarray and value.nbytes <= min(room, _SMALL_BYTES)
        if is_small and (layout := _packed_layout(value.dtype, value.shape)):
            room -= value.nbytes
            return msgpack.ExtType(_SMALL_ARRAY, layout + value.tobytes())
        if isinstance(value, (np.ndarray, np.generic)):
            array = np.asarray(value, value.dtype.newbyteorder("="), order="C")
            if array.dtype.str not in _DTYPES:
                raise WireError(f"an array of dtype {array.dtype} cannot be sent")
            if isinstance(value, np.generic):
                return msgpack.ExtType(_SCALAR, _pack([array.dtype.str, array.tobytes()]))
            frames.append(array.reshape(-1).view(np.uint8).data)
            return msgpack.ExtType(_ARRAY, _pack([array.dtype.str, array.shape, len(frames) - 1]))
        if isinstance(value, tuple):
            return [_GRAPH_MARK if is_graph(value) else _TUPLE_MARK, *value]
        raise WireError(f"a value of type {type(value).__name__} cannot be sent")

    try:
        frames[0] = _pack(
            message, default=extend, strict_types=True, unicode_errors="surrogatepass"
        )
    except (ValueError, OverflowError) as error:
        raise WireError(f"a value cannot be sent: {error}") from None
    if not local or len(frames) > 1 or len(frames[0]) > _SMALL_BYTES:
        _check_limits(frames)
    return frames


def decode(frames: Sequence[Any], local: bool = False) -> Any:
    """Return the message in `frames`. Its arrays share memory with them."""
    if not local:
        _check_limits(frames)
    unused = set(range(1, len(frames)))

    def extension(code: int, data: bytes) -> Any:
        if code == _SMALL_ARRAY and local:
            start = data[0] + 1
            return np.ndarray(*_layout(data[1:start]), bytearray(data[start:]))
        if code == _ARRAY:
            dtype, shape, frame = _unpack_small(data)
            if frame not in unused:
                raise WireError("an array names a frame that is missing or already used")
            unused.remove(frame)
            return array_over(dtype, shape, frames[frame])
        if code == _SCALAR:
            dtype, raw = _unpack_small(data)
            return array_over(dtype, [], raw)[()]
        if code in (_TUPLE, _GRAPH):
            return _TUPLE_MARK if code == _TUPLE else _GRAPH_MARK
        raise WireError(f"unknown extension type {code}")

    try:
        return msgpack.unpackb(
            memoryview(frames[0]),
            ext_hook=extension,
            list_hook=None if local and _MARK_START not in frames[0] else _restore_tuple,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise WireError(f"malformed message: {error}") from None


def check_msgpack(packed: Any) -> None:
    """Raise `WireError` if the msgpack is too large, too deep or cut short, without decoding."""
    if len(packed) > HEADER_BYTES:
        raise WireError(f"a message may hold {HEADER_BYTES >> 20} MiB of msgpack at most")
    if len(packed) < 4096 and len(bytes(packed).translate(None, _NOT_CONTAINERS)) <= NESTING:
        return  # too few bytes could open a list or a map; decoding finds any other flaw
    size = len(_USE_UP_STACK) + len(packed)
    parser = msgpack.Unpacker(max_buffer_size=size, read_size=size)
    parser.feed(_USE_UP_STACK)
    parser.feed(memoryview(packed))
    try:
        parser.skip()
    except msgpack.StackError:
        raise WireError(f"a message may nest {NESTING} levels deep at most") from None
    except (ValueError, msgpack.OutOfData):
        raise WireError("malformed message: it is not msgpack") from None


def _check_limits(frames: Sequence[Any]) -> None:
    if not frames:
        raise WireError("malformed message: it is empty")
    if sum(map(len, frames)) > MESSAGE_BYTES:
        raise WireError(f"a message may hold {MESSAGE_BYTES >> 30} GiB at most")
    check_msgpack(frames[0])


@lru_cache(1024)
def _packed_layout(dtype: Any, shape: tuple[int, ...]) -> bytes | None:
    layout = _pack([dtype.str, shape])
    return bytes([len(layout)]) + layout if dtype.str in _DTYPES else None


@lru_cache(1024)
def _layout(packed: bytes) -> tuple[tuple[int, ...], Any]:
    dtype, shape = msgpack.unpackb(packed)
    return tuple(shape), _DTYPES[dtype]


def _unpack_small(data: bytes) -> Any:
    if len(data) > 512:
        raise WireError("malformed message: an array's description is too long")
    return msgpack.unpackb(data)


def array_over(dtype_name: Any, shape: Any, buffer: Any) -> Any:
    """Return an array over `buffer`. Raise `WireError` unless it is numeric and the shape fits."""
    dtype = _DTYPES.get(dtype_name)
    if dtype is None:
        raise WireError(f"dtype {dtype_name!r:.40} is refused; arrays are numeric, little-endian")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise WireError("an array's shape must be a list of sizes")
    if math.prod(shape) * dtype.itemsize != len(buffer):
        raise WireError(f"an array of shape {shape} and dtype {dtype} has {len(buffer)} bytes")
    return np.frombuffer(buffer, dtype).reshape(shape)


def _restore_tuple(items: list[Any]) -> Any:
    if items:
        if items[0] is _TUPLE_MARK:
            return tuple(items[1:])
        if items[0] is _GRAPH_MARK:
            return make_graph(*items[1:])
    return items


def entry_bytes(entry: dict[str, Any]) -> bytes:
    return msgpack.packb(encode(entry))  # type: ignore[no-any-return]


def read_entries(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield each entry, skipping a last one that was cut off. Raise `WireError` if malformed."""
    with open(path, "rb") as file:
        try:
            for frames in msgpack.Unpacker(
                file, max_buffer_size=MESSAGE_BYTES, max_array_len=2**20
            ):
                entry = decode(frames)
                if not isinstance(entry, dict):
                    raise WireError("an entry is not a map")
                yield entry
        except (ValueError, TypeError, LookupError, msgpack.BufferFull):
            raise WireError("it is not a list of entries") from None
