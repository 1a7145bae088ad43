"""Make and check the messages between a driver and an agent server. See docs/servers.md.

Neither side trusts the other, so everything that is read here is checked before it is used.
"""

from __future__ import annotations

import math
from typing import Annotated, Any, TypedDict

import numpy as np
from msgspec import Meta

from lanewise.inference.interface import AgentTraits, TaskInfo
from lanewise.net.messages import Count, Message, fields_of, require, type_of
from lanewise.settings import MOST_ROWS
from lanewise_lanes.batch import columns
from lanewise_lanes.batch.runner import refuse
from lanewise_lanes.batch.table import Table
from lanewise_lanes.system.faults import cause
from lanewise_lanes.wire.codec import MESSAGE_BYTES
from lanewise_lanes.wire.messages import Cause, Reply, Rows, Space
from lanewise_lanes.wire.spaces import STACKED_KINDS

VERSION = 1
NO_HELLO = "no_hello"

_DTYPE_NAMES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_BatchSize = Annotated[int, Meta(ge=1, le=MOST_ROWS)]
_Ticket = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class _HelloRequest(TypedDict):
    task: str
    batch_size: _BatchSize | None
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    timeout: Annotated[float, Meta(ge=0)] | None
    self_check: bool | None


class _HelloReply(TypedDict):
    instance: str
    name: str
    identity: str | None
    batch_size: _BatchSize | None
    horizon: Annotated[int, Meta(ge=1, le=2**31)] | None
    per_observation: bool | None
    any_row: bool | None
    row_state: bool | None


class _Act(TypedDict):
    rows: list[Count]
    attempts: list[_Ticket]
    episodes: list[Count]
    seeds: list[Count]
    seats: list[Count] | None
    steps: list[Count]
    rewards: list[float]
    observations: Any
    masks: Any
    infos: list[dict[Any, Any]] | None


class _Error(TypedDict):
    message: str
    code: str | None
    traceback: str | None
    fingerprint: str | None
    rows: list[Count] | None


class _Actions(TypedDict):
    rows: list[Count]
    actions: Any
    errors: list[dict[str, Any]] | None
    warnings: list[str] | None


class _EndRequest(TypedDict):
    attempts: list[Count]


class _Space(TypedDict):
    kind: str
    dtype: str | None
    shape: Annotated[list[Count], Meta(max_length=31)] | None
    spaces: list[Any] | dict[Any, Any] | None


def hello_request(task_info: TaskInfo | None) -> Message:
    return {"type": "hello", "version": VERSION, **(vars(task_info) if task_info else {})}


def read_hello_request(message: Message) -> TaskInfo | None:
    """Return the task that a hello describes, or None if it only asks what the agent is."""
    _check_version(message)
    if message.get("task") is None:
        return None
    hello = _read(message, _HelloRequest, "hello")
    hello.update(batch_size=hello["batch_size"] or 1, timeout=hello["timeout"] or math.inf)
    for space in (hello["observation_space"], hello["action_space"]):
        size = hello["batch_size"] * _row_bytes(space)
        require(size <= MESSAGE_BYTES, "a batch would exceed 1 GiB; lower --batch-size")
    return TaskInfo(**hello)


def hello_reply(traits: AgentTraits, instance: str) -> Message:
    return {"type": "hello", "version": VERSION, "instance": instance, **vars(traits)}


def read_hello_reply(message: Message) -> AgentTraits:
    _check_version(message)
    hello = _read(message, _HelloReply, "hello")
    del hello["instance"]
    hello.update({name: bool(hello[name]) for name in ("per_observation", "any_row", "row_state")})
    return AgentTraits(**hello)


def act_request(rows: Rows) -> Message:
    message: Message = {"type": "act", **rows}
    message["attempts"] = message.pop("tickets")
    return message


def read_act_request(message: Message, table: Table) -> Rows:
    """Return the message's rows. Raise `WireError` unless they fit `table`."""
    act = _read(message, _Act, "act message")
    count = len(act["rows"])
    require(0 < count == len(set(act["rows"])), "rows must name each row once")
    require(max(act["rows"]) < table.size, "a row is beyond the batch size")
    observations, masks = act.pop("observations"), act.pop("masks")
    for name, column in act.items():
        require(column is None or len(column) == count, f"{name} must have one entry for each row")
    fits = columns.is_like(table.observations, observations, count)
    require(fits, "observations do not fit the hello's observation_space")
    if masks is not None:
        fits = isinstance(masks, np.ndarray) and masks.dtype == bool and masks.shape[:1] == (count,)
        require(fits, "masks must be booleans by row")
        require(masks[0].size * table.size <= MESSAGE_BYTES, "a batch would exceed 1 GiB")
    act.update(tickets=act.pop("attempts"), seats=act["seats"] or [0] * count)
    rows: Rows = act
    rows["observations"], rows["masks"] = observations, masks
    return rows


def read_end(message: Message) -> list[int]:
    return list(_read(message, _EndRequest, "end message")["attempts"])


def actions_reply(reply: Reply, warnings: list[str]) -> Message:
    message: Message = {"type": "actions", "rows": [], "actions": [], "errors": []}
    if warnings:
        message["warnings"] = warnings
    for part in reply:
        if "cause" in part:
            message["errors"].append({"rows": part["rows"], **_error_fields(part["cause"])})
        else:
            message.update(part)
    return message


def error_reply(why: Cause) -> Message:
    return {"type": "error", **_error_fields(why)}


def read_actions_reply(message: Message, asked: list[int]) -> tuple[Reply, list[str]]:
    """Return the reply for the `asked` rows and the server's warnings, or raise `WireError`."""
    if type_of(message, ("actions", "error")) == "error":
        return [refuse(asked, read_error(message))], []
    read = _read(message, _Actions, "reply")
    rows, actions = read["rows"], read["actions"]
    is_column = isinstance(actions, list) or (isinstance(actions, np.ndarray) and actions.ndim)
    count = len(actions) if is_column else None
    require(count == len(rows), f"it has {count} actions for {len(rows)} rows")
    reply: Reply = [{"rows": rows, "actions": actions}]
    for error in read["errors"] or ():
        refused = refuse(_read(error, _Error, "error")["rows"] or [], why := read_error(error))
        reply.append({**refused, "blame": "nobody"} if why["code"] == "agent_draws" else refused)
    answered = sorted(row for part in reply for row in part["rows"])
    require(answered == sorted(asked), "its rows are not those that were asked")
    warnings = [text[:1000] for text in (read["warnings"] or ())[:10]]
    return [part for part in reply if part["rows"]], warnings


def read_error(message: Message) -> Cause:
    error = _read(message, _Error, "error")
    code = (error["code"] or "agent_error")[:40]
    why = foreign_cause(error["message"], error["traceback"] or "", code)
    return {**why, "fingerprint": (error["fingerprint"] or why["fingerprint"])[:40]}


def foreign_cause(text: str, traceback: str = "", code: str = "agent_error") -> Cause:
    """Return the cause of an error that is only text. Its fingerprint ignores the digits."""
    origin = "".join(letter for letter in text[:2000] if not letter.isdigit())
    return cause(code, "agent", text, origin=origin, detail=traceback)


def _error_fields(why: Cause) -> Message:
    return {
        "code": why["code"],
        "message": why["message"],
        "traceback": why["detail"],
        "fingerprint": why["fingerprint"],
    }


def _read(message: Message, shape: Any, what: str) -> Any:
    """Return the message's checked fields. One that is left out is the same as nil."""
    return fields_of({name: message.get(name) for name in shape.__annotations__}, shape, what)


def _check_version(message: Message) -> None:
    version = repr(message.get("version"))[:20]
    require(
        version == str(VERSION),
        f"protocol version {version} was offered, and {VERSION} is spoken here",
    )


def _row_bytes(given: Space) -> int:
    require(isinstance(given, dict), "a space must be a map")
    space = _read(given, _Space, "space")
    if space["kind"] in STACKED_KINDS:
        require(space["dtype"] in _DTYPE_NAMES, "a space's dtype must be numeric")
        require(space["shape"] is not None, "a space lacks its shape")
        return int(math.prod(space["shape"]) * np.dtype(space["dtype"]).itemsize + 8)
    if space["kind"] in ("Dict", "Tuple", "OneOf"):
        parts, is_dict = space["spaces"], space["kind"] == "Dict"
        require(isinstance(parts, dict if is_dict else list), "a space lacks its parts")
        return 8 + sum(map(_row_bytes, parts.values() if is_dict else parts))
    parts = map(given.get, ("feature", "nodes", "edges"))
    return 8 + sum(_row_bytes(part) for part in parts if part is not None)
