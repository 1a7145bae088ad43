"""The lane's end of its socket."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Generic, TypeVar

import zmq

from lanewise_lanes.wire.channel import Channel
from lanewise_lanes.wire.codec import decode, encode

In = TypeVar("In")
Out = TypeVar("Out", bound=Mapping[str, Any])

_TICK_MS = 200
_EVENTS, _MORE = int(zmq.EVENTS), int(zmq.RCVMORE)
_READABLE, _WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)


def open_socket(context: zmq.Context[Any], wait_ms: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = context.socket(zmq.DEALER)
    # The granted episodes bound the queues.
    socket.sndhwm = socket.rcvhwm = socket.linger = 0
    socket.rcvtimeo = wait_ms
    return socket


def is_readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(socket.get(_EVENTS) & _READABLE)  # type: ignore[operator]


def send_on(socket: zmq.Socket[bytes], frames: list[Any], flags: int = 0) -> None:
    """Send the frames. Large arrays are not copied: leave them unchanged until the answer comes."""
    if len(frames) == 1:
        socket.send(frames[0], flags)
    else:
        socket.send_multipart(frames, flags, copy=False)


def receive_on(socket: zmq.Socket[bytes]) -> Any:
    """Return the next message, or None if the socket's wait times out."""
    try:
        frames: list[Any] = [socket.recv()]
    except zmq.Again:
        return None
    while socket.get(_MORE):
        frames.append(socket.recv(copy=False))
    return decode(frames, local=True)


class JobEnded(BaseException):
    """The driver has said to stop the job, or the pool was closed."""


class Link(Generic[In, Out]):
    """A lane's socket to its driver. A wait raises `KeyboardInterrupt` if the driver has gone."""

    def __init__(self, address: str, driver_lives: Callable[[], bool]) -> None:
        self._driver_lives = driver_lives
        self._context = zmq.Context()
        self._socket = open_socket(self._context, _TICK_MS)
        self._socket.sndtimeo = _TICK_MS  # a send waits while there is no driver to take it
        self._socket.bind(address)

    def send(self, message: Out) -> None:
        frames = encode(message, local=True)
        while True:
            try:
                return send_on(self._socket, frames)
            except zmq.Again:
                self.check_driver()

    def check_driver(self) -> None:
        """End the lane, as Ctrl-C would, if its driver has gone."""
        if not self._driver_lives():
            raise KeyboardInterrupt

    def has_message(self) -> bool:
        return is_readable(self._socket)

    def wait(self, tick: Callable[[], None], channel: Channel) -> bool:
        """Wait for a message here, and return True, or for the channel to be ready."""
        watched: list[Any] = [(self._socket, _READABLE)]
        if channel.is_open:
            watched.append((channel.descriptor, _READABLE | (_WRITABLE if channel.unsent else 0)))
        tick()
        while not (ready := zmq.zmq_poll(watched, _TICK_MS)):
            self.check_driver()
            tick()
        return ready[0][0] is self._socket

    def receive(self, tick: Callable[[], None]) -> In:
        """Wait for the next message, calling `tick` now and then to show that the lane is alive."""
        tick()
        while (message := receive_on(self._socket)) is None:
            self.check_driver()
            tick()
        return message  # type: ignore[no-any-return]

    def close(self) -> None:
        self._context.destroy()
