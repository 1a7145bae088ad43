"""The messages between a driver and a remote lane's relay. See docs/machines.md.

A connection serves one lane at a time, and is never resumed. Each message of a lane carries the
lane's number on that connection, in the field `turn`. Messages with another number are dropped.

A `hello` gets `welcome` or `refused`. Both sides then send `alive` every second. A lane that was
silent for longer than the lease gets `expired`, and says hello again on a new socket. `leaving`,
`done` and `refused` end the connection. A `file` goes ahead of its attempt's report. The rest is as
between a driver and its own lanes, in `lanewise_lanes/wire/messages.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from lanewise.net.messages import Count, Message, fields_of, type_of
from lanewise.settings import MOST_ROWS
from lanewise_lanes.wire import messages
from lanewise_lanes.wire.codec import WireError, decode
from lanewise_lanes.wire.traces import ProbeOrder

VERSION = 1
HEARTBEAT_SECONDS = 1.0
FILE_CHUNK_BYTES = 1 << 20

# We send our own heartbeats, since ZeroMQ's thread would still answer for a process that hangs.
SOCKET_OPTIONS = {"heartbeat_ivl": 0, "tcp_keepalive": 1}


class Description(TypedDict):
    """What identifies a task's code. A player that one side leaves to the other is None."""

    name: str
    env: dict[str, Any]
    agent: dict[str, Any] | None
    opponent: dict[str, Any] | None
    versions: dict[str, str]


class Hello(TypedDict):
    """The first message on a connection, with the tasks that its lanes can play."""

    host: str
    offers: list[Description]


class Welcome(TypedDict):
    """The driver's answer to a hello. `lease` is the seconds of silence that lose the lane."""

    lease: Annotated[float, msgspec.Meta(gt=0)]


class Farewell(TypedDict):
    reason: str


class _PlayerOptions(TypedDict, total=False):
    info: list[str]  # the keys that it is shown
    row_state: bool


class PlayerInDriver(_PlayerOptions):
    """What a lane must know of a player that runs in the driver."""

    per_observation: bool
    horizon: int | None


class RelayedStart(TypedDict):
    """Starts a lane on one of its own offers. It carries only data, never code."""

    turn: int  # the lane's number on its connection
    offer: Count
    task: str
    settings: dict[str, Any]
    agent: PlayerInDriver | None
    opponent: PlayerInDriver | None
    torch_grad: bool


class _RelayedGrantsOptions(TypedDict, total=False):
    film: bool
    fresh: bool
    check: bool
    probe: list[ProbeOrder]
    give_back: Count


class RelayedGrants(_RelayedGrantsOptions):
    grants: list[messages.Grant]


class RelayedAnswer(TypedDict):
    group: Annotated[int, msgspec.Meta(ge=-1, le=4 * MOST_ROWS)]
    reply: list[dict[str, Any]]


class RelayedStop(TypedDict):
    keep: bool


class File(TypedDict):
    """A chunk of an attempt's file. With no `data`, the attempt keeps no file of this kind."""

    ticket: int
    kind: Literal["trajectories", "videos"]
    data: Any
    last: bool


class RelayedSuspect(TypedDict):
    ticket: int
    slot: Count
    steps: Count
    total_reward: float


class Died(TypedDict):
    cause: messages.Cause
    suspects: list[RelayedSuspect]


class Bare(TypedDict):
    """A message with no field but its type."""


TO_DRIVER: Mapping[str, Any] = {
    "hello": Hello,
    "alive": Bare,
    "leaving": Farewell,
    "file": File,
    "died": Died,
    "ready": messages.Ready,
    "built": Bare,
    "spaces": messages.Spaces,
    "ask": messages.Ask,
    "report": messages.Report,
    "notice": messages.Notice,
    "info_keys": messages.InfoKeys,
    "broken": messages.Broken,
}
TO_RELAY: Mapping[str, Any] = {
    "welcome": Welcome,
    "refused": Farewell,
    "alive": Bare,
    "expired": Bare,
    "done": Bare,
    "start": RelayedStart,
    "grants": RelayedGrants,
    "answer": RelayedAnswer,
    "synced": Bare,
    "stop": RelayedStop,
}


def read(frames: list[Any], kinds: Mapping[str, Any]) -> Message:
    """Return the message with only the fields of its type. Raise `WireError` if it is bad."""
    kind = type_of(message := decode(frames), kinds)
    if kind in ("hello", "welcome") and repr(version := message.get("version")) != repr(VERSION):
        own, other = ("lane", "driver") if kind == "welcome" else ("driver", "lane")
        raise WireError(
            f"the {other} speaks protocol version {version!r:.20} and the {own} {VERSION}; "
            "install the same Lanewise for both"
        )
    lane_number = fields_of(message.get("turn", 0), int, "turn")
    return {**fields_of(message, kinds[kind], f"{kind} message"), "type": kind, "turn": lane_number}
