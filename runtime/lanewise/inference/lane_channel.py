"""The driver's end of a lane's channel: its asks as requests, and their answers."""

from __future__ import annotations

import socket
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from lanewise.inference.batching import ActionRequest
from lanewise_lanes.batch.asks import AskReader, pack_answer
from lanewise_lanes.batch.shared import SharedReader
from lanewise_lanes.wire.channel import Channel
from lanewise_lanes.wire.messages import Reply


class Loop(Protocol):
    """An event loop, or an `AgentThread`."""

    def call_soon_threadsafe(self, callback: Callable[[], object], /) -> Any: ...
    def add_reader(self, descriptor: int, callback: Callable[[], object], /) -> Any: ...
    def add_writer(self, descriptor: int, callback: Callable[[], object], /) -> Any: ...
    def remove_reader(self, descriptor: int, /) -> Any: ...
    def remove_writer(self, descriptor: int, /) -> Any: ...


class LaneChannel:
    """Reads one lane's asks. Once it is watched, only the loop's own thread may use it."""

    def __init__(self, connected: socket.socket, shared: SharedReader) -> None:
        self.hints: list[Any] = [False, 0]  # each answer has them as they then are
        self._channel = Channel(connected)
        self._shared = shared
        self._reader: AskReader | None = None
        self._loop: Loop | None = None

    def watch(self, loop: Loop, lane: int, take: Callable[[ActionRequest], object]) -> None:
        """Call `take` with each request, from now until the channel is closed."""
        self._loop = loop
        loop.add_reader(self._channel.descriptor, partial(self._read, lane, take))

    def close(self) -> None:
        self._unwatch()
        self._channel.close()
        self._shared.close()

    def _read(self, lane: int, take: Callable[[ActionRequest], object]) -> None:
        for message in self._channel.receive():
            if self._reader is None:
                self._reader = AskReader(*message, self._shared)  # type: ignore[call-arg]
                continue
            group, batches, alone, part = self._reader.read(message)
            send = partial(self._answer, group, part.rows)
            take(ActionRequest(lane, group, batches, self._reader.size, alone, part, send))
        if not self._channel.is_open:
            self._unwatch()

    def _answer(self, group: int, asked: list[int], reply: Reply) -> None:
        if self._loop is not None:
            self._channel.send(pack_answer(group, asked, reply, self.hints))
            if self._channel.unsent:  # a lane that does not read must hold up no other
                self._loop.add_writer(self._channel.descriptor, self._flush)

    def _flush(self) -> None:
        self._channel.flush()
        if self._loop is not None and not self._channel.unsent:
            self._loop.remove_writer(self._channel.descriptor)

    def _unwatch(self) -> None:
        if self._loop is not None:
            self._loop.remove_writer(self._channel.descriptor)
            self._loop.remove_reader(self._channel.descriptor)
            self._loop = None
