"""Reach another project's WebSocket server. Each attempt has a socket of its own."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from lanewise.inference import foreign
from lanewise.inference.foreign import ChunkNotice
from lanewise.inference.interface import AgentTraits, ForeignTraits, TaskInfo
from lanewise.inference.protocol import foreign_cause
from lanewise.inference.remote import SERVER_GONE, Dropped, RemoteServer, unreadable
from lanewise.settings import Settings
from lanewise_lanes.batch.runner import refuse
from lanewise_lanes.batch.table import Part, merge
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import KnownFault, timeout_cause
from lanewise_lanes.wire.codec import HEADER_BYTES, WireError
from lanewise_lanes.wire.messages import Reply, Rows

_GONE = (OSError, EOFError, WebSocketException)


class WebSocketClient:
    """One socket to a server. A subclass speaks a project's protocol, in `greet` and `act`."""

    custom = "its own client may play fewer"
    """How many of a chunk's actions the project's own client plays, for a message."""

    def __init__(
        self, socket: ClientConnection, address: str, env_arguments: Mapping[str, Any]
    ) -> None:
        self.socket = socket
        self.address = address
        self.env_arguments = env_arguments

    @classmethod
    def connector(cls, address: str, settings: Settings, suite: str | None) -> WebSocketServer:
        """The object to register in `lanewise.servers`. A scheme that ends in +tls uses TLS."""
        return WebSocketServer(address, cls, settings, suite)

    async def greet(self) -> str:
        """Return a name for the server's policy, which has to be the same on every socket."""
        raise NotImplementedError

    def description(self) -> dict[str, Any]:
        """Return what the greeting said that a simulator's `for_server` may need, as JSON."""
        return {}

    def check(self, observation: Any) -> list[str]:
        """Raise `InputError` if the task's first observation cannot do. Return any doubts."""
        return []

    async def begin(self, task: str, suite: str, episode: int, seed: int) -> None:
        """Announce the episode that this socket is for."""

    async def act(self, observation: dict[Any, Any]) -> dict[Any, Any]:
        """Return a map that has one action, or a chunk of them, under "actions"."""
        raise NotImplementedError

    async def end(self) -> None:
        """Announce the end of the episode."""

    async def send(self, message: Any, spell: foreign.Spell) -> None:
        """Send msgpack, in which each array is the map that `spell` gives."""
        await self.socket.send(foreign.pack(message, spell))

    async def receive(self, restore: foreign.Restore) -> dict[Any, Any]:
        """Return the next msgpack map. A frame of text is the server's traceback, and a fault."""
        frame = await self.socket.recv()
        if isinstance(frame, str):
            raise KnownFault(foreign_cause(frame.strip().rpartition("\n")[2], frame.strip()))
        message = foreign.unpack(frame, restore)
        if not isinstance(message, dict):
            raise WireError("it is not a map")
        return message


class WebSocketServer(RemoteServer):
    """The `Connector` for a server that a `WebSocketClient` speaks to."""

    def __init__(
        self, address: str, dialect: type[WebSocketClient], settings: Settings, suite: str | None
    ) -> None:
        super().__init__(address)
        self.notice = ChunkNotice(settings.execute, dialect.custom)
        self.suite = suite
        self._env_arguments = settings.env_arg or {}
        scheme, _, rest = address.partition("://")
        self._url = f"{'wss' if scheme.endswith('+tls') else 'ws'}://{rest}"
        self._dialect = dialect

    async def open(self) -> tuple[WebSocketClient, str]:
        """Open a socket, and return its client and the name that the server gave on it."""
        key = foreign.api_key()
        try:
            # No pings: these servers stop answering them while their model compiles.
            socket = await connect(
                self._url,
                additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                compression=None,
                max_size=HEADER_BYTES,
                open_timeout=None,
                ping_interval=None,
                close_timeout=1,
                proxy=None,
            )
        except InvalidStatus as error:
            if error.response.status_code >= 500:
                raise
            raise InputError(
                f"{self.address}: {error} (a key goes in {foreign.API_KEY_VARIABLE})"
            ) from None
        except ssl.SSLCertVerificationError as error:
            raise InputError(f"{self.address}: {error}") from None
        client = self._dialect(socket, self.address, self._env_arguments)
        try:
            return client, await client.greet()
        except BaseException:
            socket.transport.abort()
            raise

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[AgentTraits, Any]]:
        try:
            greeted, name = await self.open()
            await greeted.socket.close()
        except _GONE:
            raise Dropped(SERVER_GONE) from None
        except (WireError, KnownFault) as error:
            raise Dropped(unreadable(error)) from None
        clients: dict[int, WebSocketClient] = {}
        ended: asyncio.Queue[WebSocketClient] = asyncio.Queue()
        try:
            async with anyio.create_task_group() as closing:
                closing.start_soon(_close_each, ended)
                session = task_info and _WebSocketSession(
                    self, name, greeted, task_info, clients, ended
                )
                about = greeted.description()
                yield ForeignTraits(name, None, None, ANY_HORIZON, True, description=about), session
                closing.cancel_scope.cancel()
        finally:
            for client in clients.values():
                client.socket.transport.abort()


class _WebSocketSession:
    """One task's `Connection`, which holds a socket for each attempt."""

    depth = 2

    def __init__(
        self,
        server: WebSocketServer,
        name: str,
        greeted: WebSocketClient,
        task_info: TaskInfo,
        clients: dict[int, WebSocketClient],
        ended: asyncio.Queue[WebSocketClient],
    ) -> None:
        self.warnings: list[str] = []
        self._server = server
        self._name = name
        self._unchecked: WebSocketClient | None = greeted
        self._task_info = task_info
        self._clients = clients  # by ticket
        self._ended = ended

    async def act(self, parts: list[Part]) -> Reply:
        rows, reply = merge(parts, [None] * self._task_info.batch_size), Reply()
        if self._unchecked is not None:
            self.warnings += self._unchecked.check(rows["observations"][0])
            self._unchecked = None
        async with anyio.create_task_group() as tasks:
            for index in range(len(rows["rows"])):
                tasks.start_soon(self._act_on, rows, index, reply)
        if len(reply) < len(rows["rows"]):
            raise Dropped(SERVER_GONE).for_call(rows["rows"])
        return reply

    async def _act_on(self, rows: Rows, index: int, reply: Reply) -> None:
        """Add one row's actions or error to `reply`. Add nothing if the server has gone."""
        row, ticket, task = [rows["rows"][index]], rows["tickets"][index], self._task_info
        try:
            with anyio.move_on_after(task.timeout):
                if (client := self._clients.get(ticket)) is None:
                    client, name = await self._server.open()
                    self._clients[ticket] = client
                    if name != self._name:
                        return
                    episode, seed = rows["episodes"][index], rows["seeds"][index]
                    await client.begin(task.task, self._server.suite or task.task, episode, seed)
                chunk = self._chunk(await client.act(foreign.as_map(rows["observations"][index])))
                self.warnings += self._server.notice.warnings_for(chunk)
                return reply.append({"rows": row, "actions": [chunk]})
            reply.append(refuse(row, timeout_cause(task.timeout)))
        except KnownFault as error:
            reply.append(refuse(row, error.cause))
        except WireError as error:
            reply.append(refuse(row, unreadable(error)))
        except _GONE:
            pass

    def _chunk(self, answer: dict[Any, Any]) -> Any:
        """Return `actions` as a chunk. With fewer than two axes, it is a single action."""
        try:
            actions = np.asarray(answer["actions"])
        except (KeyError, ValueError):
            actions = np.asarray(None)
        if actions.dtype.kind not in "biuf":
            raise WireError(
                f"it has no numbers under 'actions'; its keys are {list(answer)!r:.200}"
            )
        chunk = actions if actions.ndim > 1 else actions[np.newaxis]
        is_discrete = self._task_info.action_space["kind"] == "Discrete"
        return chunk[:, 0] if is_discrete and chunk.shape[1:] == (1,) else chunk

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            if client := self._clients.pop(ticket, None):
                self._ended.put_nowait(client)  # a callback of the loop cannot start a task


async def _close_each(ended: asyncio.Queue[WebSocketClient]) -> None:
    async with anyio.create_task_group() as closing:
        try:
            while True:
                closing.start_soon(_close, await ended.get())
        finally:
            while not ended.empty():
                closing.start_soon(_close, ended.get_nowait())


async def _close(client: WebSocketClient) -> None:
    try:
        # Shielded, so that the server hears of the last episodes' ends after the run is over.
        with suppress(*_GONE), anyio.move_on_after(1, shield=True):
            await client.end()
            await client.socket.close()
    finally:
        client.socket.transport.abort()
