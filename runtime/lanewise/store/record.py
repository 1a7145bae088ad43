"""The one outcome of a planned episode, and its line in `episodes.jsonl`."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any, NoReturn

import msgspec

from lanewise.settings.secrets import Secrets


@dataclass(frozen=True)
class Fault:
    """Why an episode's last attempt failed. `step` counts the steps that it had completed."""

    code: str
    source: str
    message: str
    step: int
    reward_so_far: float
    fingerprint: str
    detail: str


@dataclass(frozen=True)
class Record:
    """The one outcome of a planned episode. docs/run-folder.md explains each field."""

    task: str
    episode: int
    seed: int
    seat: int | None
    record_id: str
    status: str
    total_reward: float | None
    steps: int
    terminated: bool
    truncated: bool
    success: bool | None
    steps_to_success: int | None
    metrics: dict[str, Any]
    digest: str | None
    fault: Fault | None
    attempts: int
    lane: int | None
    env_index: int | None
    started_from_auto_reset: bool
    seconds: float
    game: dict[str, Any] | None = None
    condition: dict[str, Any] | None = None
    forfeit: str | None = None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_IF_SET = ("game", "condition", "forfeit")
_RECORD_FIELDS = [field.name for field in fields(Record) if field.name not in _IF_SET]
_FAULT_FIELDS = [field.name for field in fields(Fault)]
_GAMES = [{"result": r, "moved_first": m} for r in ("win", "draw", "loss") for m in (True, False)]
_NO_RECORD = "its fields do not make a record"
_encode = json.JSONEncoder(allow_nan=False, default=vars).encode
_encode_quickly = msgspec.json.Encoder().encode
_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode
_decoder = cache(partial(msgspec.json.Decoder, Record))  # which a new run never needs


def to_line(record: Record) -> str:
    values = vars(record).copy()
    if not record.game:
        del values["game"]
    if not record.condition:
        values.pop("condition", None)
    if not record.forfeit:
        values.pop("forfeit", None)
    if record.fault or record.metrics or record.condition or not record.task.isascii():
        return _encode(values) + "\n"  # which escapes the user's text
    return msgspec.json.format(_encode_quickly(values), indent=0).decode() + "\n"


def without_secrets(record: Record, secrets: Secrets) -> Record:
    """Return the record with no secret in the texts of its fault."""
    if (fault := record.fault) is None:
        return record
    message, detail = map(secrets.hide, (fault.message, fault.detail))
    return replace(record, fault=replace(fault, message=message, detail=detail))


def describe_fault(record: Record, fault: Fault) -> str:
    where = f"episode {record.episode} (seed {record.seed}) failed at step {fault.step}"
    if fault.detail.endswith(fault.message):
        return f"{where}:\n{fault.detail}"
    return f"{where}: {fault.message}\n{fault.detail}".rstrip()


def as_row(record: Record) -> dict[str, Any]:
    """Return the record as a flat dict, with nested fields under keys such as `fault.code`."""
    row = dict(vars(record))
    nested = {name: row.pop(name) for name in ("metrics", "fault", "game")}
    nested["condition"] = row.pop("condition", None)
    if not record.forfeit:
        row.pop("forfeit", None)
    nested["fault"] = record.fault and vars(record.fault)
    return {
        **row,
        **{f"{name}.{k}": v for name, part in nested.items() for k, v in (part or {}).items()},
    }


def from_line(line: bytes) -> Record:
    """Parse a record, ignoring unknown fields. Raise ValueError, saying what is wrong."""
    try:
        record: Record = _decoder().decode(line)
        vars(record).setdefault("game", None)
        vars(record).setdefault("condition", None)
    except (ValueError, RecursionError):
        record = _decode_loosely(line.decode("utf-8-sig"))
    is_sound = (
        record.status == "done" and record.total_reward is not None
        if record.fault is None
        else record.status == "error"
    )
    if not is_sound or not (record.game is None or record.game in _GAMES):
        raise ValueError(_NO_RECORD)
    return record


def _decode_loosely(line: str) -> Record:
    """Parse, slowly, what msgspec refuses: lone surrogates in a message, and edited lines."""
    try:
        values = _decode(line)
        if values["fault"] is not None:
            values["fault"] = Fault(*[values["fault"][name] for name in _FAULT_FIELDS])
        record = Record(*[*map(values.__getitem__, _RECORD_FIELDS), *map(values.get, _IF_SET)])
    except KeyError as missing:
        raise ValueError(f"it has no field {missing}") from None
    except (TypeError, ValueError, RecursionError):
        raise ValueError("it is not a JSON object") from None
    score = record.total_reward if record.fault is None else record.fault.reward_so_far
    if (
        not isinstance(score, (int, float))
        or not (type(record.episode) is type(record.steps) is int and type(record.task) is str)
        or not (type(record.record_id) is str and type(record.seed) in (int, type(None)))
        or record.success not in (None, True, False)
        or not isinstance(record.condition, (dict, type(None)))
        or not isinstance(record.forfeit, (str, type(None)))
    ):
        raise ValueError(_NO_RECORD)
    return record


def json_safe(value: Any) -> Any:
    """Return a metric as strict JSON: arrays become lists, and NaN and infinity become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return list(map(json_safe, value))
    if isinstance(value, dict):
        return {str(key): json_safe(item) for key, item in value.items()}
    return value if value is None or isinstance(value, (str, int)) else repr(value)
