"""Make and check the messages between a driver and an agent server. See docs/protocol.md.

Neither side trusts the other, so everything that is read here is checked before it is used.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.inference.interface import Introduction, Traits
from lanewise.settings import MOST_ROWS
from lanewise_lanes.agents import columns
from lanewise_lanes.agents.runner import refuse
from lanewise_lanes.agents.table import Table
from lanewise_lanes.faults import cause
from lanewise_lanes.wire.codec import MESSAGE_BYTES, WireError
from lanewise_lanes.wire.messages import Cause, Reply, Rows, Space
from lanewise_lanes.wire.spaces import STACKED_KINDS

VERSION = 1
NO_HELLO = "no_hello"

Message = dict[str, Any]


def hello_request(introduction: Introduction | None) -> Message:
    return {"type": "hello", "version": VERSION, **(vars(introduction) if introduction else {})}


def read_hello_request(message: Message) -> Introduction | None:
    """A hello without a task only asks what the agent is."""
    _check_version(message)
    if message.get("task") is None:
        return None
    introduction = Introduction(
        task=_field(message, "task", str),
        batch_size=_count(message, "batch_size", MOST_ROWS) or 1,
        observation_space=_field(message, "observation_space", dict),
        action_space=_field(message, "action_space", dict),
        timeout=_field(message, "timeout", (int, float, type(None))) or math.inf,
    )
    _require(introduction.timeout > 0, "timeout must be above 0")
    for space in (introduction.observation_space, introduction.action_space):
        size = introduction.batch_size * _row_bytes(space)
        _require(size <= MESSAGE_BYTES, "a batch would exceed 1 GiB; lower --batch-size")
    return introduction


def hello_reply(traits: Traits, instance: str) -> Message:
    return {"type": "hello", "version": VERSION, "instance": instance, **vars(traits)}


def read_hello_reply(message: Message) -> tuple[Traits, str]:
    _check_version(message)
    traits = Traits(
        name=_field(message, "name", str),
        identity=_field(message, "identity", (str, type(None))),
        batch_size=_count(message, "batch_size", MOST_ROWS),
        horizon=_count(message, "horizon", 2**31),
        per_observation=bool(_field(message, "per_observation", (bool, type(None)))),
        any_row=bool(_field(message, "any_row", (bool, type(None)))),
        row_state=bool(_field(message, "row_state", (bool, type(None)))),
        former_identity=_field(message, "former_identity", (str, type(None))),
    )
    return traits, _field(message, "instance", str)


def act_request(rows: Rows) -> Message:
    message: Message = {"type": "act", **rows}
    message["attempts"] = message.pop("tickets")
    return message


def read_act_request(message: Message, table: Table) -> Rows:
    """The rows, once they are known to fit `table`."""
    rows = whole_numbers(message, "rows")
    count = len(rows)
    _require(0 < count == len(set(rows)), "rows must name each row once")
    _require(max(rows) < table.size, "a row is beyond the batch size")
    read: Rows = {
        "rows": rows,
        "tickets": whole_numbers(message, "attempts", count, least=1),
        "episodes": whole_numbers(message, "episodes", count),
        "seeds": whole_numbers(message, "seeds", count),
        "seats": whole_numbers({"seats": [0] * count, **message}, "seats", count),
        "steps": whole_numbers(message, "steps", count),
        "rewards": _items(message, "rewards", {int, float}, count),
        "observations": message.get("observations"),
        "masks": (masks := _field(message, "masks", (np.ndarray, type(None)))),
        "infos": None if message.get("infos") is None else _items(message, "infos", {dict}, count),
    }
    fits = columns.is_like(table.observations, read["observations"], count)
    _require(fits, "observations do not fit the hello's observation_space")
    if masks is not None:
        _require(
            masks.dtype == bool and masks.shape[:1] == (count,), "masks must be booleans by row"
        )
        _require(masks[0].size * table.size <= MESSAGE_BYTES, "a batch would exceed 1 GiB")
    return read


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


def read_actions_reply(message: Message, asked: list[int]) -> Reply:
    if message.get("type") == "error":
        return [refuse(asked, read_error(message))]
    _require(message.get("type") == "actions", "the reply to act must be actions or error")
    rows = whole_numbers(message, "rows")
    actions = _field(message, "actions", (list, np.ndarray))
    count = len(actions) if getattr(actions, "ndim", 1) else None
    _require(count == len(rows), f"it has {count} actions for {len(rows)} rows")
    reply: Reply = [{"rows": rows, "actions": actions}]
    for error in _items(message, "errors", {dict}) if message.get("errors") is not None else ():
        reply.append(refuse(whole_numbers(error, "rows"), read_error(error)))
    answered = sorted(row for part in reply for row in part["rows"])
    _require(answered == sorted(asked), "its rows are not those that were asked")
    return [part for part in reply if part["rows"]]


def read_warnings(message: Message) -> list[str]:
    has_any = message.get("warnings") is not None
    return [text[:1000] for text in _items(message, "warnings", {str})[:10]] if has_any else []


def read_error(message: Message) -> Cause:
    text = _field(message, "message", str)
    code, traceback, fingerprint = (
        _field(message, name, (str, type(None))) for name in ("code", "traceback", "fingerprint")
    )
    why = foreign_cause(text, traceback or "", (code or "agent_error")[:40])
    return {**why, "fingerprint": fingerprint[:40]} if fingerprint else why


def foreign_cause(text: str, traceback: str = "", code: str = "agent_error") -> Cause:
    """Of an error that is only text. Its numbers are taken to vary with the episode."""
    origin = "".join(letter for letter in text[:2000] if not letter.isdigit())
    return cause(code, "agent", text, origin=origin, detail=traceback)


def whole_numbers(
    message: Message, name: str, count: int | None = None, least: int = 0
) -> list[int]:
    numbers = _items(message, name, {int}, count)
    _require(all(least <= each < 2**63 for each in numbers), f"{name} must be {least} or more")
    return numbers


def _error_fields(why: Cause) -> Message:
    return {
        "code": why["code"],
        "message": why["message"],
        "traceback": why["detail"],
        "fingerprint": why["fingerprint"],
    }


def _check_version(message: Message) -> None:
    version = _field(message, "version", int)
    _require(
        version == VERSION, f"protocol version {version} was offered, and {VERSION} is spoken here"
    )


def _row_bytes(space: Space) -> int:
    _require(isinstance(space, dict), "a space must be a map")
    kind = _field(space, "kind", str)
    if kind in STACKED_KINDS:
        name = _field(space, "dtype", str)
        _require(name in _DTYPE_NAMES, "a space's dtype must be numeric")
        shape = whole_numbers(space, "shape")
        _require(len(shape) < 32, "a space has too many axes")
        return math.prod(shape) * int(np.dtype(name).itemsize) + 8
    if kind in ("Dict", "Tuple", "OneOf"):
        parts = _field(space, "spaces", dict if kind == "Dict" else list)
        parts = parts.values() if kind == "Dict" else parts
    else:
        parts = [
            space[name] for name in ("feature", "nodes", "edges") if space.get(name) is not None
        ]
    return 8 + sum(map(_row_bytes, parts))


_DTYPE_NAMES = {np.dtype(code).name for code in "?bhiqBHIQefd"}


def _field(message: Message, name: str, kinds: Any) -> Any:
    value = message.get(name)
    _require(isinstance(value, kinds), f"{name} is missing or of the wrong type")
    return value


def _count(message: Message, name: str, most: int) -> int | None:
    value: int | None = _field(message, name, (int, type(None)))
    _require(value is None or 0 < value <= most, f"{name} must be from 1 to {most}")
    return value


def _items(message: Message, name: str, kinds: set[type], count: int | None = None) -> list[Any]:
    items: list[Any] = _field(message, name, list)
    _require(set(map(type, items)) <= kinds, f"{name} holds a value of the wrong type")
    _require(count in (None, len(items)), f"{name} must have one entry for each row")
    return items


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise WireError(problem)
