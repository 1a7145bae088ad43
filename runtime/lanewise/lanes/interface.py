"""Define a lane as the driver sees it, wherever it runs, and a task's request for lanes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from lanewise.concurrency import Wakeup
from lanewise.experiment.snapshot import Contents
from lanewise.plan.task import Task
from lanewise_lanes.loading.job import Job
from lanewise_lanes.system.progress import Suspect
from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Blame, Cause, Failure, FromLane, Ready, Spaces, ToLane

if TYPE_CHECKING:
    from lanewise.inference.lane_channel import LaneChannel

# No record has these codes, since no episode is to blame for such a death.
CUT_OFF, FILMING = "cut_off", "filming"


@value_class
class Death:
    """Why a lane was lost, and the attempts that were in the call which it was making."""

    cause: Cause
    suspects: Sequence[Suspect] = ()
    attempts: Sequence[Suspect] = ()  # all that were under way, if the lane was on this machine
    in_step: bool = False

    @property
    def from_outside(self) -> bool:
        return self.cause["code"] in ("killed", CUT_OFF, FILMING)

    def failures(self) -> list[Failure]:
        """Return a failure for each attempt that was in the lane's last call."""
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


class LaneLost(Exception):
    """A lane has crashed, hung, been killed or been cut off. Every loss is reported this way."""

    def __init__(self, death: Death) -> None:
        super().__init__(death.cause["message"])
        self.death = death


class NoMoreLanes(Exception):
    """The machine that was to supply the next lane has gone."""


class Lane(Protocol):
    """One lane, lent for one job. It is watched for as long as it is lent."""

    stays_warm: bool
    """Set this to False, and the lane's process ends when the lane is given back."""

    def start(self, job: Job) -> None:
        """Have the lane load the job. Call this before sending anything else."""

    def send(self, message: ToLane) -> None:
        """Send without waiting. A lost lane drops the message."""

    def take_channel(self) -> LaneChannel | None:
        """Return the channel that the lane opened before it sent `Spaces`, unless it is remote."""

    async def receive(self) -> FromLane:
        """Return the next message. Raise `LaneLost` once a lost lane's messages are all read."""


BorrowLane = Callable[[], AbstractAsyncContextManager[Lane]]
"""Lends one lane after another from one source. Entering may raise `NoMoreLanes`."""

UseLanes = Callable[[int, BorrowLane], Awaitable[Cause | None]]
"""Keeps the lane with this number at work. It returns the cause if it gives the lane up."""


@dataclass(eq=False)
class LaneRequest:
    """One task's request for lanes. Lanes start while the agent loads, so `job` is set later.

    The lanes that the run starts itself are numbered from 0, and those that join it after them.
    """

    task: Task
    contents: Contents
    own_lanes: int
    most_lanes: int  # more would have no episode to play
    others_may_join: bool
    warn: Callable[[str], None]
    has_work: Callable[[], bool]  # whether one more lane would get an episode
    on_spare_lane: Callable[[], None]  # called when a lane is free for the suite's next task

    job: Job | None = None
    run_folder: str | None = None  # where lanes' trajectories and videos go
    own_lanes_left: int = field(init=False)
    ready: Ready | None = None  # from the first lane to load the job
    versions: dict[str, str] | None = None  # that lane's packages, if it is remote
    spaces: dict[bool, Spaces] = field(default_factory=dict)  # the opponent's are under True
    changed: Wakeup = field(default_factory=Wakeup)  # a field changed, or the task ended

    def __post_init__(self) -> None:
        self.own_lanes_left = self.own_lanes

    @property
    def may_have_lanes(self) -> bool:
        return bool(self.own_lanes_left) or self.others_may_join

    async def wait_for_job(self) -> Job:
        while self.job is None:
            await self.changed.wait()
        return self.job

    async def wait_until_ready(self) -> Ready:
        while self.ready is None:
            await self.changed.wait()
        return self.ready
