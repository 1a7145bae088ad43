"""Get actions for a lane's tables, from an agent in the lane or from one outside."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable

from lanewise_lanes.batch.asks import layout_of, pack_ask, read_answer
from lanewise_lanes.batch.runner import AgentRunner
from lanewise_lanes.batch.shared import SharedWriter
from lanewise_lanes.batch.table import Table
from lanewise_lanes.errors import InputError
from lanewise_lanes.stepping.groups import Group
from lanewise_lanes.system import affinity
from lanewise_lanes.system.progress import Phase, Progress
from lanewise_lanes.system.stopwatch import AGENT, TRANSPORT, Stopwatch
from lanewise_lanes.wire.channel import Channel
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Reply
from lanewise_lanes.wire.spaces import rebuild


class AgentInLane:
    """Calls the lane's own agent. A group that is asked has its answer at once."""

    def __init__(self, runner: AgentRunner, progress: Progress, stopwatch: Stopwatch) -> None:
        self.answers: deque[tuple[int, Reply]] = deque()  # with each, its group's number
        self._runner = runner
        self._progress = progress
        self._stopwatch = stopwatch

    def set_up(self, seen: Any, actions: Any) -> None:
        """Give the agent the task's spaces. If `seen` is a description, an adapter made it."""
        self._progress.note(Phase.LOADING)
        self._runner.setup(rebuild(seen) if type(seen) is dict else seen, actions)

    def ask(self, group: Group) -> None:
        self._stopwatch.switch(AGENT)
        reply = self._runner.act(group.table, group.note_call)
        self._stopwatch.end_calls(self._runner.calls, len(group.attempts))
        self.answers.append((group.number, reply))

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            self._runner.state.forget(ticket)


class AgentOutside:
    """Asks an agent in the driver or a server, over a channel to the thread that calls it.

    `wait` returns once the channel is ready, or the lane has dealt with a message from its driver.
    """

    def __init__(
        self,
        path: str,
        shared: SharedWriter,
        stopwatch: Stopwatch,
        wait: Callable[[Channel], None],
    ) -> None:
        self.answers: deque[tuple[int, Reply]] = deque()  # with each, its group's number
        self.shares_core = False  # the agent is quick, and runs on the core of a lane that waits
        self._thread = 0  # of the agent, if it should be woken on this lane's core
        self._path = path
        self._shared = shared
        self._stopwatch = stopwatch
        self._wait = wait
        self._channel: Channel | None = None
        self._asked: dict[int, Table] = {}  # by group

    @property
    def is_away(self) -> bool:
        """Whether an answer is due."""
        return bool(self._asked)

    def connect(self) -> None:
        """Open the channel. The driver takes it when it hears of the spaces."""
        self._channel = Channel.connect(self._path)
        self._has_layout = False

    def ask(self, group: Group) -> None:
        self._stopwatch.switch(TRANSPORT)
        self._send(group.number, group.table, group.alone)

    def ask_and_wait(self, table: Table, alone: bool) -> Reply:
        self._send(0, table, alone)
        while not self.answers:
            self.listen()
        return self.answers.pop()[1]

    def listen(self) -> None:
        """Take the answers that have come. If there is none, wait for anything to happen."""
        channel = self._channel
        assert channel is not None
        self._wait(channel)
        for *answer, (self.shares_core, self._thread) in channel.receive():
            self.answers.append((answer[0], read_answer(answer, self._asked.pop(answer[0]))))

    def forget(self, tickets: list[int]) -> None:
        """The driver does that, when it gets the report."""

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _send(self, group: int, table: Table, alone: bool) -> None:
        channel = self._channel
        assert channel is not None
        if not self._has_layout:
            self._has_layout = True
            channel.send(layout_of(table))
        if table.padding.images and table.rows is not table.every_row:
            table.pad()  # so that the agent can be shown the lane's own memory
        if self._thread:
            affinity.bind(self._thread)
        try:
            channel.send(pack_ask(group, table, alone, self._shared))
        except WireError as error:
            raise InputError(
                f"observations cannot reach the agent: {error}. Use --placement lane, or turn "
                "them into arrays with a wrapper or an adapter."
            ) from None
        self._asked[group] = table
        while channel.unsent:  # or the agent could not start on it while the lane steps
            self.listen()
            channel.flush()
