"""Get actions for a lane's groups, from an agent in the lane or from the driver."""

from __future__ import annotations

import inspect
from time import perf_counter
from typing import Any, Callable

from lanewise_lanes.agents.runner import AgentRunner
from lanewise_lanes.errors import InputError
from lanewise_lanes.groups import Group
from lanewise_lanes.progress import Phase, Progress
from lanewise_lanes.shared import SharedWriter
from lanewise_lanes.stopwatch import AGENT, TRANSPORT, Stopwatch
from lanewise_lanes.wire.codec import WireError
from lanewise_lanes.wire.messages import Ask, Asks, FromLane, Reply, Space
from lanewise_lanes.wire.spaces import rebuild

Answers = list[tuple[Group, Reply]]


class AgentInLane:
    """Calls the lane's own agent. Every group that is asked has its answer at once."""

    def __init__(
        self,
        runner: AgentRunner,
        progress: Progress,
        stopwatch: Stopwatch,
        wait_for: Callable[[Any], Any],
    ) -> None:
        self.answers: Answers = []
        self._runner = runner
        self._progress = progress
        self._stopwatch = stopwatch
        self._wait_for = wait_for

    def set_up(self, seen: Any, actions: Any) -> None:
        """Give the agent the task's spaces. If `seen` is a description, an adapter made it."""
        self._progress.note(Phase.LOADING)
        pending = self._runner.setup(rebuild(seen) if type(seen) is dict else seen, actions)
        if inspect.isawaitable(pending):
            self._wait_for(pending)

    def ask(self, groups: list[Group]) -> None:
        self._stopwatch.switch(AGENT)
        for group in groups:
            self._progress.note(Phase.ACTING, group.number)
            started, reply = perf_counter(), self._runner.act(group.table)
            self.answers.append((group, reply if type(reply) is list else self._wait_for(reply)))
            self._stopwatch.add_call(perf_counter() - started, len(group.attempts))

    def take(self) -> Answers:
        """Return the answers to step together, if any."""
        answers, self.answers = self.answers, []
        return answers

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            self._runner.state.forget(ticket)


class AgentOutside:
    """Asks the driver. The groups form two halves, and one steps while the other is away."""

    def __init__(
        self, send: Callable[[FromLane], None], shared: SharedWriter, stopwatch: Stopwatch
    ) -> None:
        self.answers: Answers = []
        self.takes_asks = False  # whether the driver takes several in one message
        self.steps_all = False  # if set, answers wait until every group has one
        self._send = send
        self._shared = shared
        self._stopwatch = stopwatch
        self._held: Answers = []
        self._unanswered = 0

    def send_spaces(self, seen: Space, actions: Space, for_opponent: bool) -> None:
        self._send(
            {
                "type": "spaces",
                "observation_space": seen,
                "action_space": actions,
                "for_opponent": for_opponent,
            }
        )

    def ask(self, groups: list[Group]) -> None:
        self._stopwatch.switch(TRANSPORT)
        self._unanswered += len(groups)
        if self.steps_all:  # episodes may have started since the others were answered
            self._held, self.answers = self._held + self.answers, []
        messages: dict[int, list[Ask]] = {}
        for group in groups:
            rows = group.table.extract(self._shared.share)
            asks = messages.setdefault(_half_of(group) if self.takes_asks else group.number, [])
            asks.append({"type": "ask", "group": group.number, "alone": group.alone, "rows": rows})
        for asks in messages.values():
            self.send(asks[0] if len(asks) == 1 else {"type": "asks", "asks": asks})

    def send(self, ask: Ask | Asks) -> None:
        try:
            self._send(ask)
        except WireError as error:
            raise InputError(
                f"observations cannot reach the agent: {error}. Use --placement lane, or turn "
                "them into arrays with a wrapper or an adapter."
            ) from None

    def answer(self, group: Group, reply: Reply) -> None:
        self._held.append((group, reply))
        self._unanswered -= 1
        if not (self.steps_all and self._unanswered):
            self.answers += self._held
            self._held.clear()

    def take(self) -> Answers:
        """Return the answers to step together: those of the half that was answered first."""
        answers, self.answers = self.answers, []
        if self.steps_all:
            return answers
        half = _half_of(answers[0][0])
        self.answers = [each for each in answers if _half_of(each[0]) != half]
        return [each for each in answers if _half_of(each[0]) == half]

    def forget(self, tickets: list[int]) -> None:
        """The driver does that, when it gets the report."""


def _half_of(group: Group) -> int:
    return group.number % 2
