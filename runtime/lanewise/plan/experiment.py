"""The experiment as `run.json` stores it, its hash, and how two experiments differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.plan.identity import holds_object, is_address, sha256_of, short_name, stored
from lanewise.plan.seeds import SeedList
from lanewise.plan.settings import AgentSettings
from lanewise.plan.task import Task
from lanewise_lanes.agents.loading import is_checkpoint
from lanewise_lanes.names import file_sha256
from lanewise_lanes.wire.messages import Ready

Entry = dict[str, Any]

# Settings that can change an episode's result.
EXPERIMENT_SETTINGS = (
    "env_arg", "wrapper", "adapter", "info", "metrics", "fresh_env", "max_steps",
    "agent_arg", "execute", "seed", "seeds", "batch_size", "threads", "opponent", "opponent_arg",
    "options", "reset", "success_key", "success_reward", "success_at", "stop_on_success",
    "env_var", "any_row",
)  # fmt: skip


def task_entry(
    task: Task, ready: Ready, served_ids: Sequence[str | None], sha256: Mapping[str, str]
) -> Entry:
    """`sha256` is by role. `served_ids` are what servers say the agent and the opponent are."""
    settings = task.settings
    values = {name: getattr(settings, name) for name in EXPERIMENT_SETTINGS}
    values.update(
        seed=None if settings.seeds else settings.seed or 0,
        seeds=settings.seeds and str(settings.seeds),
        batch_size=ready["batch_size"],
        any_row=ready.get("any_row", False),
        stop_on_success=settings.stop_on_success or None,
        success_at="last"
        if settings.success_rule.at_last
        else "any"
        if settings.success_reward is not None
        else None,
        **{
            name: getattr(settings, name)
            for name in ("reference", "require", "until_width", "against")
        },
        **({"place": task.place} if task.place else {}),
    )
    if settings.lane_python:  # to play an episode again
        values.update(lane_python=settings.lane_python, placement=settings.placement)
    return {
        "name": task.name,
        "episodes": settings.episode_count,
        "env": stored(task.env),
        "agent": stored(task.player.agent),
        "agent_id": settings.agent_id or served_ids[0],
        "opponent_id": served_ids[1],
        **stored(values),
        "seats": ready["seats"],
        "simulator": ready["facts"],
        "sha256": dict(sha256),
    }


def config_hash(entries: list[Entry]) -> str:
    return sha256_of([_identity(entry) for entry in entries])


def is_identified(entry: Entry) -> bool:
    """A live object or a silent server may have changed in ways that nothing stored would show."""
    opponent = entry.get("opponent") or "random"
    if entry["agent_id"]:
        return True
    is_named = isinstance(opponent, str) and not is_address(opponent)
    return isinstance(entry["agent"], str) and bool(is_named or entry.get("opponent_id"))


def is_replayable(entry: Entry) -> bool:
    return not holds_object(entry)


def differences(old: Entry, new: Entry) -> dict[str, tuple[Any, Any]]:
    """The fields that keep `new` from continuing `old`, with the value of each in both."""
    before, after = _identity(old), _identity(new)
    if old["seeds"] and new["seeds"] and SeedList(new["seeds"]).extends(SeedList(old["seeds"])):
        after["seeds"] = before["seeds"]
    return {
        field: (before.get(field), after.get(field))
        for field in {**before, **after}
        if before.get(field) != after.get(field)
    }


def is_source_file(field: str) -> bool:
    sources = ("env file", "agent file", "adapter file", "reset file", "opponent agent file")
    return field in sources or field.startswith("wrapper ")


def _identity(entry: Entry) -> Entry:
    """What is hashed. Unset fields are left out, so that new settings change no old hash."""
    identity = {
        name: entry.get(name) for name in ("env", "agent", "simulator", *EXPERIMENT_SETTINGS)
    }
    identity["any_row"] = identity["any_row"] or None
    files = dict(entry["sha256"])
    if is_checkpoint(entry["agent"]):
        identity["agent"] = "checkpoint"
        arguments = entry["agent_arg"] or {}
        identity["agent_arg"] = {k: v for k, v in arguments.items() if k != "vecnormalize"}
    if entry["agent_id"]:
        identity["agent"] = {"agent_id": entry["agent_id"]}
        files = {k: v for k, v in files.items() if k not in ("agent", "checkpoint")}
    if entry.get("opponent_id") or is_checkpoint(identity["opponent"]):
        identity["opponent"] = entry.get("opponent_id") or "checkpoint"
    elif identity["opponent"] == "random":
        identity["opponent"] = None
    for name in ("env", "agent", "adapter", "opponent", "reset"):
        identity[name] = _without_folder(identity[name])
    identity["wrapper"] = [_without_folder(each) for each in entry["wrapper"]]
    identity.update({f"{role} file": digest for role, digest in files.items()})
    return {name: value for name, value in identity.items() if value not in (None, [], {})}


def _without_folder(name: Any) -> Any:
    return short_name(name) if isinstance(name, str) else name


def agent_identity(agent: Any, settings: AgentSettings, files: Mapping[str, str]) -> str | None:
    """What a server says its agent is. A live object has nothing to show, but an `agent_id`."""
    if settings.agent_id or not isinstance(agent, str):
        return settings.agent_id
    entry = {
        "agent": agent,
        "agent_id": None,
        "agent_arg": stored(settings.agent_arg),
        "threads": settings.threads,
        "wrapper": [],
        "sha256": {role: file_sha256(path) for role, path in files.items()},
    }
    return config_hash([entry])
