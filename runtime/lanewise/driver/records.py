"""Make a record from what a lane reported."""

from __future__ import annotations

from lanewise.statistics.totals import ABANDONED
from lanewise.store.record import Fault, Record, json_safe
from lanewise_lanes.system.faults import cause
from lanewise_lanes.wire.messages import Cause, Ending, Failure, Outcome

EpisodeKey = tuple[str, int, int, int | None, str]  # task, episode, seed, seat, record id


def done_record(key: EpisodeKey, outcome: Outcome, attempts: int, lane: int) -> Record:
    """Return the record of a finished episode. A game is scored from the agent's seat."""
    task, episode, seed, seat, record_id = key
    total, success, game = outcome["total_reward"], outcome["success"], None
    steps_to_success = outcome["steps_to_success"]
    if (score := outcome["score"]) and seat is not None:
        result = (
            "loss" if seat not in score["best"] else "win" if score["best"] == [seat] else "draw"
        )
        total, success = score["totals"][seat], result == "win"
        steps_to_success = outcome["steps"] if success else None
        game = {"result": result, "moved_first": score["first"] == seat}
    record = object.__new__(Record)  # a frozen class's own constructor takes five times as long
    fields = {
        "task": task,
        "episode": episode,
        "seed": seed,
        "seat": seat,
        "record_id": record_id,
        "status": "done",
        "total_reward": total,
        "steps": outcome["steps"],
        "terminated": outcome["terminated"],
        "truncated": outcome["truncated"],
        "success": success,
        "steps_to_success": steps_to_success,
        "metrics": json_safe(outcome["metrics"]) if outcome["metrics"] else {},
        "digest": outcome["digest"],
        "fault": None,
        "attempts": attempts,
        "lane": lane,
        "env_index": outcome["env_index"],
        "started_from_auto_reset": outcome["started_from_auto_reset"],
        "seconds": int(outcome["seconds"] * 1e6 + 0.5) / 1e6,  # `round` takes five times as long
        "game": game,
        "condition": None,
    }
    object.__setattr__(record, "__dict__", fields)
    return record


def error_record(key: EpisodeKey, failure: Failure, attempts: int, lane: int) -> Record:
    return _error(key, failure["cause"], failure, attempts, lane)


def abandoned_record(key: EpisodeKey, why: Cause) -> Record:
    """Return the error record of an episode left unplayed because its task was abandoned."""
    message = (
        f"not played, as the task was abandoned over fault {why['fingerprint']} ({why['code']})"
    )
    given_up = cause(ABANDONED, why["source"], message, detail=why["message"])
    return _error(key, given_up, None, 0, None)


def _error(
    key: EpisodeKey, why: Cause, ending: Ending | None, attempts: int, lane: int | None
) -> Record:
    task, episode, seed, seat, record_id = key
    steps, reward = (ending["steps"], ending["total_reward"]) if ending else (0, 0.0)
    return Record(
        task=task,
        episode=episode,
        seed=seed,
        seat=seat,
        record_id=record_id,
        status="error",
        total_reward=None,
        steps=steps,
        terminated=False,
        truncated=True,
        success=None,
        steps_to_success=None,
        metrics={},
        digest=None,
        fault=Fault(
            why["code"],
            why["source"],
            why["message"],
            steps,
            reward,
            why["fingerprint"],
            why["detail"],
        ),
        attempts=attempts,
        lane=lane,
        env_index=ending["env_index"] if ending else None,
        started_from_auto_reset=bool(ending and ending["started_from_auto_reset"]),
        seconds=round(ending["seconds"], 6) if ending else 0.0,
        forfeit=_player_at_fault(why) if ending and seat is not None else None,
    )


def _player_at_fault(why: Cause) -> str | None:
    """Return which player's own doing this was. No text that an agent can write has a say."""
    if why["code"] == "agent_lost":  # it may be the network's fault
        return None
    return why.get("player", "agent" if why["source"] == "agent" else None)
