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

from lanewise.inference import foreign
from lanewise.inference.interface import TaskInfo, Traits
from lanewise.inference.protocol import foreign_cause
from lanewise.inference.remote import SERVER_GONE, Dropped, RemoteServer, unreadable
from lanewise.plan.names import sha256_of
from lanewise_lanes.agents.runner import refuse, timeout_cause
from lanewise_lanes.agents.table import merge
from lanewise_lanes.errors import InputError
from lanewise_lanes.faults import KnownFault
from lanewise_lanes.job import ANY_HORIZON
from lanewise_lanes.wire.codec import HEADER_BYTES, WireError
from lanewise_lanes.wire.messages import Reply, Rows

_GONE = (OSError, EOFError, WebSocketException)


class Openpi:
    """One socket. The server speaks first, then answers each observation."""

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket

    async def greet(self) -> str:
        """All that the server tells of its policy."""
        return f"openpi {sha256_of(repr(await self._receive()))[:12]}"

    async def begin(self, task: str, episode: int, seed: int) -> None:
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
    """Messages are numbered envelopes, and episodes are announced."""

    _sent = 0

    async def greet(self) -> str:
        hello = await self._ask("hello", {"harness_version": "lanewise", "protocol_version": 1})
        return f"vla-eval {hello.get('model_server')}"

    async def begin(self, task: str, episode: int, seed: int) -> None:
        await self._send(
            "episode_start", {"task": {"name": task, "episode_idx": episode, "seed": seed}}
        )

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
    def __init__(self, address: str, url: str, dialect: type[Openpi]) -> None:
        super().__init__(address)
        self._url = url
        self._dialect = dialect

    async def open(self) -> tuple[Openpi, str]:
        """A new socket, and the name that the server gave on it."""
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
        talk = self._dialect(socket)
        try:
            return talk, await talk.greet()
        except BaseException:
            socket.transport.abort()
            raise

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[Traits, Any]]:
        try:
            talk, name = await self.open()
            await talk.socket.close()
        except _GONE:
            raise Dropped(SERVER_GONE) from None
        except (WireError, KnownFault) as error:
            raise Dropped(unreadable(error)) from None
        talks: dict[int, Openpi] = {}
        try:
            async with anyio.create_task_group() as closing:
                session = task_info and _Session(self, name, task_info, talks, closing)
                yield Traits(name, None, None, ANY_HORIZON, True), session
        finally:
            for talk in talks.values():
                talk.socket.transport.abort()


class _Session:
    depth = 2

    def __init__(
        self,
        server: WebSocketServer,
        name: str,
        task_info: TaskInfo,
        talks: dict[int, Openpi],
        closing: TaskGroup,
    ) -> None:
        self.warnings: list[str] = []
        self._server = server
        self._name = name
        self._introduction = task_info
        self._talks = talks  # by ticket
        self._closing = closing

    async def act(self, parts: list[Rows]) -> Reply:
        rows, reply = merge(parts, [None] * self._introduction.batch_size), Reply()
        async with anyio.create_task_group() as tasks:
            for place in range(len(rows["rows"])):
                tasks.start_soon(self._act_on, rows, place, reply)
        if len(reply) < len(rows["rows"]):
            raise Dropped(SERVER_GONE).for_call(rows["rows"])
        return reply

    async def _act_on(self, rows: Rows, place: int, reply: Reply) -> None:
        """Adds nothing to `reply` if the server has gone."""
        row, ticket, task = [rows["rows"][place]], rows["tickets"][place], self._introduction
        try:
            with anyio.move_on_after(task.timeout):
                if (talk := self._talks.get(ticket)) is None:
                    talk, name = await self._server.open()
                    self._talks[ticket] = talk
                    if name != self._name:
                        return
                    await talk.begin(task.task, rows["episodes"][place], rows["seeds"][place])
                answer = await talk.act(foreign.as_map(rows["observations"][place]))
                return reply.append({"rows": row, "actions": [self._chunk(answer)]})
            reply.append(refuse(row, timeout_cause(task.timeout)))
        except KnownFault as error:
            reply.append(refuse(row, error.cause))
        except WireError as error:
            reply.append(refuse(row, unreadable(error)))
        except _GONE:
            pass

    def _chunk(self, answer: dict[Any, Any]) -> Any:
        """By both servers' custom, `actions` with two axes is a chunk, and else one action."""
        try:
            actions = np.asarray(answer["actions"])
        except (KeyError, ValueError):
            actions = np.asarray(None)
        if actions.dtype.kind not in "biuf":
            raise WireError(
                f"it has no numbers under 'actions'; its keys are {list(answer)!r:.200}"
            )
        chunk = actions if actions.ndim > 1 else actions[np.newaxis]
        is_discrete = self._introduction.action_space["kind"] == "Discrete"
        return chunk[:, 0] if is_discrete and chunk.shape[1:] == (1,) else chunk

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            if talk := self._talks.pop(ticket, None):
                self._closing.start_soon(_close, talk)


async def _close(talk: Openpi) -> None:
    try:
        # Shielded, so that the last episodes' ends are told although the run is over.
        with suppress(*_GONE), anyio.move_on_after(1, shield=True):
            await talk.end()
            await talk.socket.close()
    finally:
        talk.socket.transport.abort()
