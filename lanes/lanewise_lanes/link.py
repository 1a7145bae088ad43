"""The lane's end of its socket."""

from __future__ import annotations

import time
from typing import Callable

import zmq

from lanewise_lanes.wire.codec import decode, encode
from lanewise_lanes.wire.messages import FromLane, ToLane

_TICK_MS = 200
_LOOK_SECONDS = 0.001  # a look is a system call, and costs as much as a cheap step
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)


class Link:
    def __init__(self, address: str, driver_lives: Callable[[], bool]) -> None:
        self._driver_lives = driver_lives
        self._next_look = 0.0
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        # The protocol bounds the queues: a lease, and one question for each group.
        self._socket.sndhwm = self._socket.rcvhwm = self._socket.linger = 0
        self._socket.bind(address)

    def send(self, message: FromLane) -> None:
        """Large arrays are not copied, so they must stay as they are until the driver answers."""
        self._socket.send_multipart(encode(message), copy=False)

    def has_message(self) -> bool:
        """It may be up to a millisecond late in saying so."""
        if (now := time.monotonic()) < self._next_look:
            return False
        if self._socket.get(_EVENTS) & _READABLE:  # type: ignore[operator]
            return True
        self._next_look = now + _LOOK_SECONDS
        return False

    def receive(self, tick: Callable[[], None]) -> ToLane:
        """Waits, calling `tick` now and then to show that the lane is alive."""
        tick()
        while not self._socket.poll(_TICK_MS):
            if not self._driver_lives():
                raise KeyboardInterrupt
            tick()
        return decode(self._socket.recv_multipart())  # type: ignore[no-any-return]

    def close(self) -> None:
        self._context.destroy()
