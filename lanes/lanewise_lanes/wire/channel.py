"""A socket between a lane and the thread that answers it, on one machine. It never blocks.

It is a plain stream socket, since ZeroMQ would wake a thread of its own on each side for each
message. A message is a list. If msgpack cannot hold it as it is, the codec's frames go in a map.
"""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from typing import Any, Callable

import msgpack

from lanewise_lanes.wire.codec import MESSAGE_BYTES, decode, encode

_READ_BYTES = 1 << 18


def packer() -> Callable[[list[Any]], bytes]:
    """Return a function that gives a message's bytes, or raises `WireError`."""
    plain = msgpack.Packer(strict_types=True).pack

    def pack(message: list[Any]) -> Any:
        try:
            return plain(message)
        except (TypeError, ValueError, OverflowError):
            return plain({"frames": encode(message, local=True)})

    return pack


class Channel:
    """One end of the socket. Once the other has gone, nothing more is sent or received."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        with suppress(OSError):
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
        self.descriptor = connected.fileno()
        self.is_open = True
        self.unsent = bytearray()  # `flush` sends more, once the socket can be written to
        self._socket = connected
        self._pack = packer()
        self._poll = select.poll()
        self._poll.register(self.descriptor, select.POLLIN)
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=2 * MESSAGE_BYTES - 1, strict_map_key=False
        )
        self._buffer = memoryview(bytearray(_READ_BYTES))

    @classmethod
    def connect(cls, path: str) -> Channel:
        channel = cls(socket.socket(socket.AF_UNIX))
        channel.is_open = not channel._socket.connect_ex(path)
        return channel

    def send(self, message: list[Any]) -> None:
        """Send what the socket takes now, and leave the rest in `unsent`."""
        self.unsent += self._pack(message)
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self._socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._lose()

    def wait(self, milliseconds: int) -> bool:
        """Return whether there is something to `receive`, or comes to be in this time."""
        return self.is_open and bool(self._poll.poll(milliseconds))

    def receive(self) -> list[Any]:
        """Return the messages that have come, which may be none."""
        try:
            count = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return []
        except OSError:
            count = 0
        if not count:
            self._lose()
        self._unpacker.feed(self._buffer[:count])
        return [each if type(each) is list else _decode(*each["frames"]) for each in self._unpacker]

    def close(self) -> None:
        self._lose()
        self._socket.close()

    def _lose(self) -> None:
        self.is_open = False
        self.unsent.clear()


def _decode(header: bytes, *arrays: bytes) -> Any:
    return decode([header, *map(bytearray, arrays)], local=True)


def channel_path(progress_path: str) -> str:
    """Return where the driver listens for the channels of the lane with this progress file."""
    return progress_path.rpartition(".")[0] + ".steps"
