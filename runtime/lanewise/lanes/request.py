"""What a task asks of the source of lanes, and what its lanes have told of the task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise.plan.snapshot import Contents
from lanewise.plan.task import Task
from lanewise.wakeup import Wakeup
from lanewise_lanes.job import Job
from lanewise_lanes.wire.messages import Ready, Spaces


@dataclass(eq=False)
class LaneRequest:
    """Lanes start while the agent loads, so the job and what follows from it come later.

    The lanes that the run starts itself are numbered from 0, and those that join it after them.
    """

    task: Task
    contents: Contents
    own_lanes: int
    most_lanes: int  # that could have an episode each
    warn: Callable[[str], None]
    has_work: Callable[[], bool]  # for one more lane
    on_spare_lane: Callable[[], None]  # called when one is free for the suite's next task

    job: Job | None = None
    run_folder: str | None = None  # where lanes' trajectories and videos go
    own_lanes_left: int = field(init=False)
    ready: Ready | None = None  # from the first lane to load the job
    versions: dict[str, str] | None = None  # of that lane, if it is a remote one
    spaces: dict[bool, Spaces] = field(default_factory=dict)  # the opponent's are under True
    changed: Wakeup = field(default_factory=Wakeup)  # any of the above, or the end of the task

    def __post_init__(self) -> None:
        self.own_lanes_left = self.own_lanes

    async def wait_for_job(self) -> Job:
        while self.job is None:
            await self.changed.wait()
        return self.job

    async def wait_until_ready(self) -> Ready:
        while self.ready is None:
            await self.changed.wait()
        return self.ready
