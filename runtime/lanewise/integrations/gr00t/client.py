"""A client for NVIDIA Isaac-GR00T's policy servers, N1.5 to N1.7: `gr00t://`."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from lanewise.experiment.names import sha256_of
from lanewise.inference import foreign
from lanewise.inference.dealer import Dealer, dial
from lanewise.inference.foreign import ChunkNotice
from lanewise.inference.interface import AgentTraits, ForeignTraits, TaskInfo
from lanewise.inference.protocol import foreign_cause
from lanewise.inference.remote import Dropped, RemoteServer, unreadable
from lanewise.inference.wanted_inputs import at
from lanewise.integrations.gr00t import arrays
from lanewise.integrations.gr00t.inputs import Gr00tInputs, Modality, read_modalities
from lanewise.net.sockets import zmq_address
from lanewise.settings import Settings
from lanewise_lanes.batch.runner import refuse, split_actions
from lanewise_lanes.batch.table import Part, Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.loading.job import ANY_HORIZON
from lanewise_lanes.system.faults import BadValue, cause, cause_of
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.tree import map_leaves

_CUSTOM = "GR00T's own LIBERO client plays 8, and N1.5's plays 1"
_NO_REASON = "server error"
_TOO_OLD = "GR00T servers from before September 2025 speak in pickles; update Isaac-GR00T"


@dataclass(frozen=True)
class _Dialect:
    """How a version of the server spells arrays, and whether it sends and takes bare maps."""

    version: str
    spell_array: Callable[[Any], dict[Any, Any]]
    is_bare: bool


_N15 = _Dialect("n1.5", arrays.npy_array, True)
_N16 = _Dialect("n1.6", arrays.npy_array, False)  # and N1.7 as first released
_N17 = _Dialect("n1.7", arrays.raw_array, False)


class Gr00tServer(RemoteServer):
    """The `Connector` for a GR00T policy server."""

    def __init__(self, address: str, settings: Settings, suite: str | None) -> None:
        super().__init__(address)
        self.adapted = settings.adapter is not None
        self.notice = ChunkNotice(settings.execute, _CUSTOM)

    @asynccontextmanager
    async def _try(self, task_info: TaskInfo | None) -> AsyncIterator[tuple[AgentTraits, Any]]:
        async with dial(zmq_address(self.address), _parse) as dealer:
            if error := _error_in(await _call(dealer, "ping")):
                hint = f"its token goes in {foreign.API_KEY_VARIABLE}"
                raise InputError(
                    f"{self.address}: {error} ({_TOO_OLD if error == _NO_REASON else hint})"
                )
            # The server tells nothing else of its policy, so a restart is checked against this.
            config = await _call(dealer, "get_modality_config")
            name = f"gr00t {sha256_of(repr(config))[:12]}"
            try:
                modalities = read_modalities(config)
            except WireError as problem:
                raise Dropped(unreadable(problem)) from None
            dialect = await _find_dialect(dealer, config)
            traits = ForeignTraits(
                name, None, None, ANY_HORIZON, False, description={"version": dialect.version}
            )
            yield traits, task_info and _Session(self, dealer, task_info, dialect, modalities)


async def _find_dialect(dealer: Dealer, config: Any) -> _Dialect:
    """Tell the server's version, which it never states, from how it spells its config."""
    for entry in config.values() if isinstance(config, dict) else ():
        if at(entry, ("__ModalityConfig__",)):
            return _N17
        if at(entry, ("__ModalityConfig_class__",)):
            return _N15 if isinstance(entry.get("as_json"), str) else _N16
    # With no config, two requests tell, and neither reaches the policy. Only a server that reads
    # .npy files trips over an empty one, and only N1.5 has no `reset` to refuse a list.
    if not _error_in(await _call(dealer, "ping", {"__ndarray_class__": True, "as_npy": b""})):
        return _N17
    return _N15 if "Unknown endpoint" in str(await _call(dealer, "reset", [])) else _N16


class _Session:
    """One task's `Connection`. It sends whole batches, as the server keeps no episode state."""

    depth = 2

    def __init__(
        self,
        server: Gr00tServer,
        dealer: Dealer,
        task_info: TaskInfo,
        dialect: _Dialect,
        modalities: dict[str, Modality],
    ) -> None:
        self.warnings: list[str] = []
        self._server = server
        self._dealer = dealer
        self._task_info = task_info
        self._dialect = dialect
        self._modalities = modalities
        self._inputs: Gr00tInputs | None = None
        self._table = Table(task_info.batch_size, task_info.observation_space)
        self._wants_parts = server.adapted or task_info.action_space["kind"] == "Dict"

    async def act(self, parts: list[Part]) -> Reply:
        table, task, is_bare = self._table, self._task_info, self._dialect.is_bare
        table.load(parts)
        table.pad()
        rows = table.rows
        if self._inputs is None:
            first = map_leaves(table.observations, itemgetter(rows[0]), branches=_is_nested)
            self._inputs = Gr00tInputs(self._server.address, self._modalities, is_bare, first)
            self.warnings += self._inputs.doubts
        try:
            batch = self._inputs.fit(foreign.as_map(table.observations))
        except (ValueError, TypeError, LookupError) as problem:
            why = f"an observation is unlike the task's first: {problem}"
            return [refuse(rows, cause("bad_observation", "agent", why))]
        data = batch if is_bare else {"observation": batch, "options": None}
        try:
            reply = await _call(self._dealer, "get_action", data, task.timeout, self._dialect)
        except Dropped as dropped:
            raise dropped.for_call(rows) from None
        if error := _error_in(reply):
            self._inputs.check_layout(error)
            return [refuse(rows, foreign_cause(error))]
        reply = [reply] if is_bare else reply
        if not (isinstance(reply, list) and reply and isinstance(reply[0], dict)):
            form = "an action map" if is_bare else "an action map and an info map"
            return [refuse(rows, unreadable(WireError(f"it must be {form}")))]
        actions = reply[0]
        if len(actions) == 1 and not self._wants_parts:
            (actions,) = actions.values()
        try:
            chunks = split_actions(actions, rows, task.batch_size, task.action_space)
        except BadValue as problem:
            return [refuse(rows, cause_of(problem, "", "agent"))]
        self.warnings += self._server.notice.warnings_for(chunks[0])
        return [{"rows": rows, "actions": chunks}]

    def forget(self, tickets: list[int]) -> None:
        """Do nothing, since the server's `reset` would reset the whole policy."""


def _is_nested(column: Any) -> bool:
    return isinstance(column, (dict, tuple))


async def _call(
    dealer: Dealer,
    endpoint: str,
    data: Any = None,
    seconds: float = math.inf,
    dialect: _Dialect = _N17,
) -> Any:
    request = {"endpoint": endpoint, "data": data, "api_token": foreign.api_key()}
    packed = foreign.pack({k: v for k, v in request.items() if v is not None}, dialect.spell_array)
    # A REP socket hands back the frames before the empty one, so the id can ride there.
    return await dealer.request(lambda id_: [id_.to_bytes(8, "big"), b"", packed], seconds)


def _parse(frames: list[Any]) -> tuple[Any, Any]:
    if len(frames) != 3:
        raise WireError("it does not come from a REP socket")
    if frames[2].startswith(b"PK\x03\x04"):  # a file of `torch.save`
        raise WireError(_TOO_OLD)
    reply = {"error": _NO_REASON} if frames[2] == b"ERROR" else arrays.unpack(frames[2])
    return int.from_bytes(frames[0], "big"), reply


def _error_in(reply: Any) -> str | None:
    return str(reply["error"]) or "error" if isinstance(reply, dict) and "error" in reply else None
