"""Hold what a task asks of the source of lanes, and what its lanes report about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise.experiment.snapshot import Contents
from lanewise.plan.task import Task
from lanewise.wakeup import Wakeup
from lanewise_lanes.loading.job import Job
from lanewise_lanes.wire.messages import Ready, Spaces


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
