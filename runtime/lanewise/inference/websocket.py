"""Clients for openpi's and vla-eval's WebSocket servers. Each attempt has a socket of its own."""

from __future__ import annotations

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import numpy as np
from anyio.abc import TaskGroup
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from lanewise.experiment.names import sha256_of
from lanewise.inference import foreign
from lanewise.inference.chunk_notice import ChunkNotice
from lanewise.inference.interface import ForeignTraits, TaskInfo, Traits
from lanewise.inference.protocol import foreign_cause
from lanewise.inference.remote import SERVER_GONE, Dropped, RemoteServer, unreadable
from lanewise.integrations.vla_eval.inputs import DeclaredInputs
from lanewise.settings import Settings
from lanewise_lanes.batch.runner import refuse, timeout_cause
from lanewise_lanes.batch.table import Part, merge
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import KnownFault
from lanewise_lanes.wire.codec import HEADER_BYTES, WireError
from lanewise_lanes.wire.messages import Reply, Rows

_GONE = (OSError, EOFError, WebSocketException)


class Openpi:
    """Speaks openpi's protocol on one socket: a greeting, then an answer to each observation."""

    custom = "openpi's own LIBERO client plays 5"

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.inputs = DeclaredInputs()  # openpi declares none, and fails on a missing key

    async def greet(self) -> str:
        """Return a name for the server's policy, made from its greeting."""
        return f"openpi {sha256_of(repr(await self._receive()))[:12]}"

    async def begin(self, task: str, suite: str, episode: int, seed: int) -> None:
        pass

    async def act(self, observation: dict[Any, Any]) -> Any:
        await self.socket.send(foreign.pack(observation, foreign.openpi_array))
        return await self._receive()

    async def end(self) -> None:
        pass

    async def _receive(self) -> dict[Any, Any]:
        frame = await self.socket.recv()
        if isinstance(frame, str):
            raise KnownFault(foreign_cause(frame.strip().rpartition("\n")[2], frame.strip()))
        message = foreign.unpack(frame)
        if not isinstance(message, dict):
            raise WireError("it is not a map")
        return message


class VlaEval(Openpi):
    """Speaks vla-eval's protocol, in which messages are numbered and episodes are announced."""

    custom = "vla-eval's own client takes one action for each observation"
    _sent = 0

    async def greet(self) -> str:
        hello = await self._ask("hello", {"harness_version": "lanewise", "protocol_version": 1})
        self.inputs = DeclaredInputs.read(hello)
        return f"vla-eval {hello.get('model_server')}"

    async def begin(self, task: str, suite: str, episode: int, seed: int) -> None:
        about = {"name": task, "suite": suite, "episode_idx": episode, "seed": seed}
        await self._send("episode_start", {"task": about})

    async def act(self, observation: dict[Any, Any]) -> Any:
        return await self._ask("observation", observation)

    async def end(self) -> None:
        await self._send("episode_end", {})

    async def _send(self, kind: str, payload: dict[Any, Any]) -> None:
        self._sent += 1
        envelope = {"type": kind, "payload": payload, "seq": self._sent, "timestamp": time.time()}
        await self.socket.send(foreign.pack(envelope, foreign.vla_eval_array))

    async def _ask(self, kind: str, payload: dict[Any, Any]) -> dict[Any, Any]:
        await self._send(kind, payload)
        while True:
            message = await self._receive()
            answer, number = message.get("payload"), message.get("seq")
            if not isinstance(answer, dict) or not isinstance(number, int):
                raise WireError("it has no payload or seq")
            if str(message.get("type")) == "error":
                raise KnownFault(foreign_cause(str(answer.get("error"))))
            if number == self._sent:
                return answer


class WebSocketServer(RemoteServer):
    """The `Connector` for an openpi or vla-eval server."""

    def __init__(
        self, address: str, url: str, dialect: type[Openpi], settings: Settings, suite: str | None
    ) -> None:
        super().__init__(address)
        self.notice = ChunkNotice(settings.execute, dialect.custom)
        self.env_arguments = settings.env_arg or {}
        # vla-eval's benchmarks take an argument of this name, and pass it on to the server.
        own_suite = self.env_arguments.get("suite")
        self.suite = own_suite if isinstance(own_suite, str) else suite
        self._url = url
        self._dialect = dialect

    async def open(self) -> tuple[Openpi, str]:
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
        client = self._dialect(socket)
        try:
            return client, await client.greet()
        except BaseException:
            socket.transport.abort()
            raise

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[Traits, Any]]:
        try:
            client, name = await self.open()
            inputs = client.inputs
            await client.socket.close()
        except _GONE:
            raise Dropped(SERVER_GONE) from None
        except (WireError, KnownFault) as error:
            raise Dropped(unreadable(error)) from None
        clients: dict[int, Openpi] = {}
        try:
            async with anyio.create_task_group() as closing:
                session = task_info and _Session(self, name, inputs, task_info, clients, closing)
                about = inputs.for_benchmarks()
                yield ForeignTraits(name, None, None, ANY_HORIZON, True, description=about), session
        finally:
            for client in clients.values():
                client.socket.transport.abort()


class _Session:
    """One task's `Connection`, which holds a socket for each attempt."""

    depth = 2

    def __init__(
        self,
        server: WebSocketServer,
        name: str,
        inputs: DeclaredInputs,
        task_info: TaskInfo,
        clients: dict[int, Openpi],
        closing: TaskGroup,
    ) -> None:
        self.warnings: list[str] = []
        self._server = server
        self._name = name
        self._unchecked: DeclaredInputs | None = inputs
        self._task_info = task_info
        self._clients = clients  # by ticket
        self._closing = closing

    async def act(self, parts: list[Part]) -> Reply:
        rows, reply = merge(parts, [None] * self._task_info.batch_size), Reply()
        if self._unchecked is not None:
            server, first = self._server, rows["observations"][0]
            self.warnings += self._unchecked.check(server.address, first, server.env_arguments)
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
                self._closing.start_soon(_close, client)


async def _close(client: Openpi) -> None:
    try:
        # Shielded, so that the server hears of the last episodes' ends after the run is over.
        with suppress(*_GONE), anyio.move_on_after(1, shield=True):
            await client.end()
            await client.socket.close()
    finally:
        client.socket.transport.abort()
