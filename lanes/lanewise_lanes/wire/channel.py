"""A socket between a lane and the thread that answers it, on one machine. It never blocks.

It is a plain stream socket, since ZeroMQ would wake a thread of its own on each side for each
message. Each message is a msgpack list of its frames.
"""

from __future__ import annotations

import socket
from contextlib import suppress
from typing import Any

import msgpack

from lanewise_lanes.wire.codec import MESSAGE_BYTES, decode, encode

_READ_BYTES = 1 << 18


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
        self._pack = msgpack.Packer().pack
        self._unpacker = msgpack.Unpacker(max_buffer_size=2 * MESSAGE_BYTES - 1)
        self._buffer = memoryview(bytearray(_READ_BYTES))

    @classmethod
    def connect(cls, path: str) -> Channel:
        channel = cls(socket.socket(socket.AF_UNIX))
        channel.is_open = not channel._socket.connect_ex(path)
        return channel

    def send(self, message: Any) -> None:
        """Send what the socket takes now, and leave the rest in `unsent`."""
        self.unsent += self._pack(encode(message, local=True))
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self._socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._lose()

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
        return [
            decode([header, *map(bytearray, arrays)], local=True)
            for header, *arrays in self._unpacker
        ]

    def close(self) -> None:
        self._lose()
        self._socket.close()

    def _lose(self) -> None:
        self.is_open = False
        self.unsent.clear()


def channel_path(progress_path: str) -> str:
    """Return where the driver listens for the channels of the lane with this progress file."""
    return progress_path.rpartition(".")[0] + ".steps"
