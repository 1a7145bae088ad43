"""Watch a lane from outside, and say who is to blame when it dies or hangs."""

from __future__ import annotations

import math
import signal
from contextlib import suppress

import anyio

from lanewise.concurrency import until_silent
from lanewise.lanes.interface import FILMING, Death
from lanewise.lanes.processes import LocalLane, ProcessLane
from lanewise.settings import Settings
from lanewise_lanes.errors import RunError
from lanewise_lanes.system.faults import cause, of_the_opponent, timeout_cause
from lanewise_lanes.system.lane_files import INTERRUPTED
from lanewise_lanes.system.progress import Phase, ProgressReading

_POLL_SECONDS, _SECONDS_FOR_LAST_MESSAGES = 0.1, 0.02
_LEAST_WAITING_SECONDS = 2.0  # a waiting lane ticks five times a second
_FROM_OUTSIDE = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT, INTERRUPTED}
_OF_A_PLAYER = Phase.ACTING, Phase.OPPONENT_ACTING
_DOING = {
    Phase.LOADING: "loading the environment's module or the agent",
    Phase.WAITING: "waiting",
    Phase.BUILDING: "building an environment",
    Phase.RESETTING: "in reset",
    Phase.RESETTING_TOGETHER: "in reset",
    Phase.STEPPING: "in step",
    Phase.STEPPING_TOGETHER: "in step",
    Phase.ACTING: "in the agent",
    Phase.OPPONENT_ACTING: "in the opponent",
    Phase.FILMING: "filming",
    Phase.CLOSING: "closing an environment",
}


async def watch(lane: LocalLane, settings: Settings) -> None:
    """Wait until the lane dies, or hangs and is killed, and note on it why."""
    if not isinstance(lane, ProcessLane):
        await until_silent(lane.is_alive, lambda alive: math.inf if alive else -1, _POLL_SECONDS)
        raise RunError("the in-process lane ended before its episodes did")

    def limit(reading: ProgressReading) -> float:
        return _limit(reading.phase, settings) if lane.is_alive() else -1

    reading = await until_silent(lane.read_progress, limit, _POLL_SECONDS)
    if lane.is_alive():
        death = await _end_hung(lane, reading, _limit(reading.phase, settings))
    else:
        death = await _explain_exit(lane)
    await anyio.sleep(_SECONDS_FOR_LAST_MESSAGES)
    lane.note_death(death)


async def _explain_exit(lane: ProcessLane) -> Death:
    status, reading = lane.process.returncode, lane.read_progress()
    await lane.kill()
    how = f"exited with status {status}"
    with suppress(ValueError):
        how = f"was ended by {signal.Signals(-status).name}"
    if status == -signal.SIGKILL:
        how += " (from outside, or for lack of memory)"
    return _death(lane, reading, "killed" if status in _FROM_OUTSIDE else "crash", how)


def _limit(phase: Phase, settings: Settings) -> float:
    if phase in (Phase.LOADING, Phase.BUILDING):
        return settings.build_seconds
    if phase == Phase.WAITING:
        return max(settings.step_timeout, _LEAST_WAITING_SECONDS)
    return settings.agent_seconds if phase in _OF_A_PLAYER else settings.step_timeout


async def _end_hung(lane: ProcessLane, reading: ProgressReading, limit: float) -> Death:
    stopped = False
    import psutil  # only now, as every run would wait for it

    with suppress(psutil.Error):
        stopped = psutil.Process(lane.process.pid).status() == psutil.STATUS_STOPPED
    lane.is_hung = True  # before the signal below, which can wake a native call
    await lane.dump_stack()
    await lane.kill()
    if stopped:
        return _death(lane, reading, "killed", "was stopped by SIGSTOP")
    if reading.phase in _OF_A_PLAYER:
        why = timeout_cause(limit, lane.stack_and_output())
        is_own = reading.phase == Phase.ACTING
        return Death(why if is_own else of_the_opponent(why), reading.suspects())
    return _death(
        lane, reading, "timeout", f"made no progress for {limit:g} s (see --step-timeout)"
    )


def _death(lane: ProcessLane, reading: ProgressReading, code: str, how: str) -> Death:
    doing = _DOING[reading.phase]
    code = FILMING if reading.phase == Phase.FILMING and code != "killed" else code
    origin = doing if code == "timeout" else f"{how} {doing}"
    why = cause(
        code, "lane", f"the lane {how} while {doing}", origin=origin, detail=lane.stack_and_output()
    )
    if code == "crash" and reading.phase in _OF_A_PLAYER:
        why["player"] = "agent" if reading.phase == Phase.ACTING else "opponent"
    in_step = reading.phase in (Phase.STEPPING, Phase.STEPPING_TOGETHER)
    return Death(why, reading.suspects(), reading.attempts(), in_step)
