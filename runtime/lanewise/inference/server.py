"""Offer one agent to any number of drivers."""

from __future__ import annotations

import logging
import os
import uuid
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import anyio
import zmq
import zmq.asyncio
from anyio.abc import TaskGroup, TaskStatus
from typing_extensions import Unpack

from lanewise.concurrency import unwrapped
from lanewise.experiment.agents import resolve_agent
from lanewise.experiment.devices import chosen_device, on_device
from lanewise.experiment.identity import served_identity
from lanewise.experiment.needs import Needs
from lanewise.experiment.opened import OpenedFiles
from lanewise.experiment.snapshot import Snapshot
from lanewise.inference import protocol
from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise.inference.local import LocalAgent, shared_agent
from lanewise.inference.session import Session, open_session
from lanewise.net.listening import listen
from lanewise.net.messages import Message, type_of
from lanewise.settings import ServerSettings
from lanewise.settings.keywords import ServerKeywords
from lanewise.settings.kinds import checked
from lanewise_lanes.batch.table import Part
from lanewise_lanes.errors import InputError, LanewiseError
from lanewise_lanes.loading import modules
from lanewise_lanes.loading.isolation import copy_containers
from lanewise_lanes.loading.journal import watching
from lanewise_lanes.system.faults import cause
from lanewise_lanes.system.threads import torch_grad
from lanewise_lanes.wire.codec import WireError, decode, encode

log = logging.getLogger("lanewise")

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
_MOST_SESSIONS, _CALLS_PER_SESSION = 256, 4
_PROBE_SECONDS = 1.0


async def serve(
    agent: Any,
    address: str = DEFAULT_ADDRESS,
    *,
    task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
    **settings: Unpack[ServerKeywords],
) -> NoReturn:
    """Serve `agent`, in any form that `evaluate` takes, until cancelled.

    `settings` have the names of `lanewise serve`'s flags. Started with anyio's `TaskGroup.start`,
    it gives back the address that it bound, once the agent is loaded.
    """
    options = checked(ServerSettings, settings)
    agent = os.fspath(agent) if isinstance(agent, os.PathLike) else agent
    if (resolved := resolve_agent(agent)).is_served:
        raise InputError(
            f"{agent} is an address; give the agent to serve, and the address in --bind"
        )
    needs, arguments = Needs(), options.agent_arg or {}
    device = chosen_device(resolved, arguments, options.device)
    recipe = on_device(needs.add_served(resolved, arguments), device)
    options = replace(options, device=device, agent_arg=copy_containers(options.agent_arg))
    with ExitStack() as stack:
        socket = stack.enter_context(listen(address, options, "use the agent and read its traffic"))
        local = stack.enter_context(shared_agent({}, agent, torch_grad()))
        with closing(Snapshot()) as snapshot:
            contents = await anyio.to_thread.run_sync(snapshot.take, needs)
            opened = OpenedFiles(snapshot, contents.sources, log.warning)
            stack.enter_context(watching(inputs := contents.paths_of("")))
            with watching((), opened.journal):
                stack.enter_context(modules.evaluation(contents.sources))
                await local.load(replace(recipe, inputs=inputs))
            later = await anyio.to_thread.run_sync(opened.digests)
        identity = served_identity(agent, options, contents, later)
        traits = local.traits()
        batch_size = options.batch_size or traits.batch_size
        traits = replace(traits, identity=identity, batch_size=batch_size)
        bound = socket.get_string(zmq.LAST_ENDPOINT)
        for remark in needs.remarks():
            log.warning("%s", remark)
        log.info("serving %s at %s", agent if isinstance(agent, str) else traits.name, bound)
        task_status.started(bound)
        with unwrapped():
            async with anyio.create_task_group() as tasks:
                await _Server(socket, local, traits, tasks).run()
    raise AssertionError("only cancelling ends a server")


@dataclass
class _Client:
    """One driver's task. The state of its attempts lives and dies with it."""

    task_info: TaskInfo
    calling: Session | None = None  # once the agent is set up
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def __post_init__(self) -> None:
        self.put, self.calls = anyio.create_memory_object_stream[Message](_CALLS_PER_SESSION)


class _Server:
    """Answers drivers' messages, with one session for each driver's task."""

    def __init__(
        self, socket: zmq.asyncio.Socket, local: LocalAgent, traits: AgentTraits, tasks: TaskGroup
    ) -> None:
        self._socket = socket
        self._local = local
        self._tasks = tasks
        self._hello = protocol.hello_reply(traits, uuid.uuid4().hex)
        self._sessions: dict[bytes, _Client] = {}

    async def run(self) -> None:
        self._tasks.start_soon(self._probe)
        while True:
            await anyio.lowlevel.checkpoint()
            sender, *frames = await self._socket.recv_multipart(copy=False)
            client, message = sender.bytes, None
            try:
                message = decode(frames)
                self._handle(client, message)
            except WireError as error:
                self._refuse(client, message, "bad_message", str(error))

    def _handle(self, client: bytes, message: Any) -> None:
        kind = type_of(message, ("hello", "act", "end"))
        session = self._sessions.get(client)
        if kind == "hello":
            self._greet(client, message, protocol.read_hello_request(message))
        elif session is None:
            self._refuse(client, message, protocol.NO_HELLO, "say hello, with a task, first")
        elif kind == "end":
            tickets = protocol.read_end(message)
            if session.calling is not None:
                self._local.thread.call_soon_threadsafe(partial(session.calling.forget, tickets))
        else:
            try:
                session.put.send_nowait(message)
            except anyio.WouldBlock:
                self._refuse(client, message, "busy", f"{_CALLS_PER_SESSION} calls already wait")

    def _greet(self, client: bytes, hello: Message, task_info: TaskInfo | None) -> None:
        self._end_session(client)
        if task_info is None:
            self._reply(client, hello, self._hello)
        elif len(self._sessions) >= _MOST_SESSIONS:
            self._refuse(client, hello, "busy", f"{_MOST_SESSIONS} drivers are already served")
        else:
            session = self._sessions[client] = _Client(task_info)
            self._tasks.start_soon(self._serve_session, client, session, hello)

    async def _serve_session(self, client: bytes, session: _Client, hello: Message) -> None:
        warnings: list[str] = []
        async with AsyncExitStack() as stack:
            for each in (session.scope, session.put, session.calls):
                stack.enter_context(each)
            try:
                opening = open_session(self._local, session.task_info, warnings.append)
                session.calling = calling = await stack.enter_async_context(opening)
            except Exception as error:  # from the agent, or from Gymnasium about a bad space
                self._refuse(client, hello, "setup_error", str(error))
                return self._end_session(client)
            self._reply(client, hello, self._hello)
            async for call in session.calls:
                try:
                    rows = protocol.read_act_request(call, calling.table())
                    reply = await calling.ask(Part.from_message(rows))
                    self._reply(client, call, protocol.actions_reply(reply, warnings))
                    warnings.clear()
                except LanewiseError as error:
                    code = "bad_message" if isinstance(error, WireError) else "setup_error"
                    self._refuse(client, call, code, str(error))

    async def _probe(self) -> None:
        """Send to each client often, as only a failed send shows that it has gone."""
        while True:
            await anyio.sleep(_PROBE_SECONDS)
            for client in list(self._sessions):
                self._send(client, {"type": "alive"})

    def _end_session(self, client: bytes) -> None:
        if session := self._sessions.pop(client, None):
            session.scope.cancel()

    def _refuse(self, client: bytes, request: Any, code: str, text: str) -> None:
        why = cause(code, "agent", text.strip().rpartition("\n")[2], detail=text)
        self._reply(client, request, protocol.error_reply(why))

    def _reply(self, client: bytes, request: Any, message: Message) -> None:
        number = request.get("id") if isinstance(request, dict) else None
        self._send(client, {**message, "id": number if isinstance(number, int) else None})

    def _send(self, client: bytes, message: Message) -> None:
        sent = self._socket.send_multipart([client, *encode(message)], zmq.DONTWAIT, copy=False)
        if sent.exception() is not None:  # type: ignore[attr-defined]
            self._end_session(client)  # it has gone, or does not read
