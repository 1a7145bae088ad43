"""Watch a lane from outside, and say who is to blame when it dies or hangs."""

from __future__ import annotations

import signal
from contextlib import suppress
from dataclasses import dataclass

import anyio
import psutil

from lanewise.lanes.processes import LaneHandle, ProcessLane
from lanewise.settings import Settings
from lanewise_lanes.agents.runner import timeout_cause
from lanewise_lanes.errors import RunError
from lanewise_lanes.faults import cause
from lanewise_lanes.main import INTERRUPTED
from lanewise_lanes.progress import Phase, Reading, Suspect
from lanewise_lanes.wire.messages import Blame, Cause, Failure

CUT_OFF = "cut_off"  # of a remote lane. No episode is a suspect, so no record has this code.
FILMING = "filming"  # which is no episode's fault

_POLL_SECONDS = 0.1
_LEAST_WAITING_SECONDS = 2.0  # a waiting lane ticks five times a second
_FROM_OUTSIDE = {-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT, INTERRUPTED}
_DOING = {
    Phase.LOADING: "loading the environment's module or the agent",
    Phase.WAITING: "waiting",
    Phase.BUILDING: "building an environment",
    Phase.RESETTING: "in reset",
    Phase.STEPPING: "in step",
    Phase.STEPPING_TOGETHER: "in step",
    Phase.ACTING: "in the agent",
    Phase.FILMING: "filming",
    Phase.CLOSING: "closing an environment",
}


@dataclass(frozen=True)
class Death:
    cause: Cause
    suspects: list[Suspect]

    @property
    def from_outside(self) -> bool:
        return self.cause["code"] in ("killed", CUT_OFF, FILMING)

    def failures(self) -> list[Failure]:
        own: Blame = "batch" if len(self.suspects) > 1 else "episode"
        return [
            {
                "ticket": suspect.ticket,
                "steps": suspect.steps,
                "total_reward": suspect.total_reward,
                "env_index": suspect.slot,
                "started_from_auto_reset": False,
                "seconds": 0.0,
                "cause": self.cause,
                "blame": "outside" if self.from_outside else own,
            }
            for suspect in self.suspects
        ]


async def watch(lane: LaneHandle, settings: Settings) -> Death:
    """Returns when the lane has died, or has hung and been killed."""
    if not isinstance(lane, ProcessLane):
        while lane.is_alive():  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
        raise RunError("the in-process lane ended before its episodes did")
    last, still_seconds = Reading(b""), 0.0
    while lane.is_alive():
        reading = lane.read_beacon()
        # Counted in polls, not by the clock, so that a suspended machine is not a hung lane.
        still_seconds = still_seconds + _POLL_SECONDS if reading == last else 0.0
        last = reading
        if still_seconds > (limit := _limit(reading.phase, settings)):
            return await _end_hung(lane, reading, limit)
        await anyio.sleep(_POLL_SECONDS)
    status, reading = lane.process.returncode, lane.read_beacon()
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
    return settings.agent_seconds if phase == Phase.ACTING else settings.step_timeout


async def _end_hung(lane: ProcessLane, reading: Reading, limit: float) -> Death:
    stopped = False
    with suppress(psutil.Error):
        stopped = psutil.Process(lane.process.pid).status() == psutil.STATUS_STOPPED
    lane.is_hung = True  # before the signal below, which can wake a native call
    await lane.dump_stack()
    await lane.kill()
    if stopped:
        return _death(lane, reading, "killed", "was stopped by SIGSTOP")
    if reading.phase == Phase.ACTING:
        return Death(timeout_cause(limit, lane.last_words()), reading.suspects())
    return _death(
        lane, reading, "timeout", f"made no progress for {limit:g} s (see --step-timeout)"
    )


def _death(lane: ProcessLane, reading: Reading, code: str, how: str) -> Death:
    doing = _DOING[reading.phase]
    code = FILMING if reading.phase == Phase.FILMING and code != "killed" else code
    origin = doing if code == "timeout" else f"{how} {doing}"
    why = cause(
        code, "lane", f"the lane {how} while {doing}", origin=origin, detail=lane.last_words()
    )
    return Death(why, reading.suspects())
