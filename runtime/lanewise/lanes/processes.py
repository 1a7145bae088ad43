"""Start a lane, as a fresh interpreter or as a thread, and hold the driver's end of it."""

from __future__ import annotations

import asyncio
import codecs
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import anyio
import zmq

from lanewise.concurrency import Wakeup
from lanewise.lanes.interface import Death, LaneLost
from lanewise.lanes.spawning import Spawned
from lanewise_lanes.batch.shared import SharedReader
from lanewise_lanes.loading.job import Job, OpponentInDriver
from lanewise_lanes.system.lane_files import STACK_SIGNAL, LaneFiles
from lanewise_lanes.system.progress import ProgressReading
from lanewise_lanes.system.watchdog import kill_marked
from lanewise_lanes.wire.channel import channel_path
from lanewise_lanes.wire.codec import encode
from lanewise_lanes.wire.link import Link, is_readable, open_socket, receive_on, send_on
from lanewise_lanes.wire.messages import FromLane, ToLane

if TYPE_CHECKING:
    from lanewise.inference.lane_channel import LaneChannel

_TAIL_CHARACTERS, _TAIL_LINES = 4_000, 20
_CHUNK_BYTES = 1 << 16
_DONT_WAIT = int(zmq.DONTWAIT)


PostJob = Callable[[Job], AbstractContextManager[int]]


class LocalLane:
    """The driver's end of a lane on this machine. It implements `Lane`.

    The lane binds, so that messages queue here while it starts. The socket is a plain one, which
    the event loop watches, since a send on `zmq.asyncio`'s costs a future.
    """

    def __init__(self, context: zmq.Context[Any], files: LaneFiles, post: PostJob) -> None:
        self.files = files
        self.stays_warm = True
        self.is_hung = False  # once set, the lane's messages are ignored
        self.death: Death | None = None
        self._post = post
        self._job: ExitStack | None = None
        self.shared = SharedReader(None)
        self._changed = Wakeup()
        self._socket = open_socket(context, -1)
        self._socket.reconnect_ivl = 5
        self._socket.connect(files.address)
        asyncio.get_running_loop().add_reader(self._socket.fileno(), self._wake_if_readable)

    def start(self, job: Job) -> None:
        with ExitStack() as posting:
            if job.agent is None or isinstance(job.opponent, OpponentInDriver):
                # A new one for each job, so that no channel of an earlier job is taken.
                self.listener = posting.enter_context(socket.socket(socket.AF_UNIX))
                self.listener.bind(path := channel_path(self.files.path("progress")))
                posting.callback(Path(path).unlink, missing_ok=True)
                self.listener.listen()
            self.send({"type": "start", "job": posting.enter_context(self._post(job))})
            self._job = posting.pop_all()

    def take_channel(self) -> LaneChannel:
        from lanewise.inference.lane_channel import LaneChannel  # most agents are in the lanes

        return LaneChannel(self.listener.accept()[0], self.shared.copy())

    def stop(self) -> bool:
        """Tell the lane to end its job, and return whether it had one."""
        posting, self._job = self._job, None
        if posting is not None:
            posting.close()  # so that a lane which has not read the job yet need not
            self.send({"type": "stop"})
        return posting is not None

    def send(self, message: ToLane) -> None:
        if not self._socket.closed:
            send_on(self._socket, encode(message, local=True), _DONT_WAIT)
            self._wake_if_readable()  # a send may use up the signal that a message has come

    async def receive(self) -> FromLane:
        if is_readable(self._socket):
            await asyncio.sleep(0)  # or a busy lane would starve every other task
        while self.is_hung or not is_readable(self._socket):
            if self.death is not None:
                raise LaneLost(self.death)
            await self._changed.wait()
        return receive_on(self._socket)  # type: ignore[no-any-return]

    def note_death(self, death: Death) -> None:
        self.death = death
        self._changed.wake()

    def is_alive(self) -> bool:
        raise NotImplementedError

    def read_progress(self) -> ProgressReading:
        return ProgressReading.take(self.files.path("progress"))

    async def has_stopped(self, seconds: float) -> bool:
        """Return whether the lane confirms a stop within `seconds`. Drop its other messages."""
        with anyio.move_on_after(seconds), suppress(LaneLost):
            while self.is_alive():
                with anyio.move_on_after(0.02):
                    if (await self.receive())["type"] == "stopped":
                        return True
        return False

    async def wait(self, seconds: float) -> None:
        """Wait at most `seconds` for the lane to end."""
        with anyio.move_on_after(seconds):
            while self.is_alive():  # noqa: ASYNC110
                await anyio.sleep(0.005)

    async def close(self) -> None:
        if not self._socket.closed:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
        for suffix in ("sock", "progress", "stack"):
            with suppress(OSError):
                os.unlink(self.files.path(suffix))

    def _wake_if_readable(self) -> None:
        if is_readable(self._socket):
            self._changed.wake()


class ThreadLane(LocalLane):
    """A lane in a thread of this process, for debuggers. It has no deadlines."""

    def __init__(
        self,
        context: zmq.Context[Any],
        files: LaneFiles,
        post: PostJob,
        read_job: Callable[[int], Job | None],
    ) -> None:
        from lanewise_lanes.process.main import serve  # all of a lane, which a driver seldom needs

        self._wanted = True
        link: Link[ToLane, FromLane] = Link(files.address, lambda: self._wanted)
        super().__init__(context, files, post)

        def run() -> None:
            with suppress(KeyboardInterrupt):
                serve(link, files.path("progress"), read_job)

        self._thread = threading.Thread(target=run, name="lanewise-lane", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    async def close(self) -> None:
        self._wanted = False
        await super().close()


class ProcessLane(LocalLane):
    """A lane in a fresh interpreter, whose output is passed on to stderr."""

    def __init__(self, context: zmq.Context[Any], spawned: Spawned, post: PostJob) -> None:
        super().__init__(context, spawned.files, post)
        self.process, self.launch = spawned.process, spawned.launch
        self.shared = SharedReader(spawned.memory)
        self._tail = ""
        # A thread, so that a slow terminal holds up the lane that floods it and not the driver.
        self._forwarder = threading.Thread(
            target=self._forward, args=[self.process.stdout], name="lanewise-output", daemon=True
        )
        self._forwarder.start()
        self._killed = False

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def has_begun(self) -> bool:
        """Return whether its interpreter has started up and reached the lane's loop."""
        return os.path.exists(self.files.path("progress"))

    async def dump_stack(self) -> None:
        """Have the lane write its Python stack to a file, and wait briefly for that."""
        self.process.send_signal(STACK_SIGNAL)
        self.process.send_signal(signal.SIGCONT)
        with anyio.move_on_after(0.5):
            while "File" not in self._stack():  # noqa: ASYNC110
                await anyio.sleep(0.01)
            await anyio.sleep(0.01)

    def stack_and_output(self) -> str:
        """Return the lane's Python stack and last output. Call `kill` first to get all of it."""
        output = "\n".join(self._tail.splitlines()[-_TAIL_LINES:])
        stack = "".join(
            line
            for line in self._stack().partition("\nExtension modules")[0].splitlines(keepends=True)
            if f"{os.sep}lanewise_lanes{os.sep}" not in line and '"<string>"' not in line
        )
        return "\n".join(filter(None, [stack.strip(), output and f"Last output:\n{output}"]))

    async def kill(self) -> None:
        """End the lane and everything that it started."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._reap)

    async def close(self) -> None:
        await self.kill()
        self.shared.close()
        await super().close()

    def _reap(self) -> None:
        kill_marked(self.files.path(""))
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self._forwarder.join(1)

    def _stack(self) -> str:
        with suppress(FileNotFoundError):
            return Path(self.files.path("stack")).read_text(errors="replace")
        return ""

    def _forward(self, pipe: IO[bytes]) -> None:
        with pipe:
            chunks = iter(lambda: _read_lines(pipe), b"")
            for text in codecs.iterdecode(chunks, "utf-8", "replace"):
                self._tail = (self._tail + text)[-_TAIL_CHARACTERS:]
                with suppress(OSError, ValueError):  # stderr was closed
                    sys.stderr.write(text)
                    sys.stderr.flush()


def _read_lines(pipe: IO[bytes]) -> bytes:
    """Read a chunk, waiting briefly for the end of a line so that lanes' lines do not mix."""
    chunk = more = pipe.read(_CHUNK_BYTES)
    while more and len(chunk) < _CHUNK_BYTES and not chunk.endswith((b"\n", b"\r")):
        with selectors.PollSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            more = pipe.read(_CHUNK_BYTES) if selector.select(0.1) else b""
        chunk += more
    return chunk
