"""Define how the driver reaches an agent, whether it is an object here or a server."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import field
from typing import TYPE_CHECKING, Any, Protocol

from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Reply, Space

if TYPE_CHECKING:
    from lanewise_lanes.batch.table import Part


@value_class
class AgentTraits:
    """What the driver must know of an agent before it plans. Replicas have equal traits."""

    name: str
    identity: str | None
    batch_size: int | None
    horizon: int | None
    per_observation: bool
    any_row: bool = False
    row_state: bool = False


@value_class
class ForeignTraits(AgentTraits):
    """The traits of another project's server, with what it says that may shape the task."""

    description: dict[str, Any] = field(default_factory=dict)


@value_class
class TaskInfo:
    """What an agent is told of a task before its first batch."""

    task: str
    batch_size: int
    observation_space: Space
    action_space: Space
    timeout: float
    self_check: bool | None = None


class ConnectionLost(Exception):
    """The connection is of no more use, and the state that it held for attempts is gone.

    `reply` answers the call that raised it.
    """

    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self.reply = reply


class Connection(Protocol):
    """One task's connection to one server, which keeps its attempts' state."""

    depth: int  # how many calls may be on their way at once
    warnings: list[str]  # about the agent; the driver removes each as it reports it

    async def act(self, parts: list[Part]) -> Reply:
        """Make one call on parts that share no row, and return a reply with every row once."""

    def forget(self, tickets: list[int]) -> None:
        """Drop the state of these attempts, which have ended."""


class Connector(Protocol):
    """Reaches one server. Both methods wait for as long as the agent is not there."""

    async def traits(self) -> AgentTraits: ...

    def connect(
        self, task_info: TaskInfo, expected: AgentTraits
    ) -> AbstractAsyncContextManager[Connection]: ...
