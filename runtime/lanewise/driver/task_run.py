"""One task under way: what its lanes say goes to the scheduler, the agent and the ledger."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import islice

import anyio

from lanewise.driver.page import Page
from lanewise.driver.recorder import Ledger, is_misshapen
from lanewise.driver.scheduler import Scheduler
from lanewise.driver.timekeeper import Timekeeper
from lanewise.inference.agent_actor import AgentActor
from lanewise.wakeup import Wakeup
from lanewise_lanes.agents.opponents import OPPONENTS_GROUP, seat_ticket
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.faults import in_full
from lanewise_lanes.job import Job
from lanewise_lanes.wire.messages import (
    Cause,
    Failure,
    FromLane,
    Outcome,
    Ready,
    Spaces,
    ToLane,
)


class Dispatch:
    """Lanes may join and leave before `begin`. No method waits, unless it says so."""

    def __init__(self, page: Page, ledger: Ledger, lanes: int, has_visitors: bool) -> None:
        """The run's own `lanes` are numbered from 0, and visitors after them."""
        self.task = page.task
        self.page = page
        self.ledger = ledger
        self.agent: AgentActor | None = None
        self.opponent: AgentActor | None = None
        self.job: Job | None = None
        self.job_number = 0  # in the fleet
        self.first_reset: float | None = None
        self.ready: Ready | None = None  # from the first lane to load the job
        self.versions: dict[str, str] | None = None  # of that lane, if it is a remote one
        self.spaces: dict[bool, Spaces] = {}  # the agent's under False, the opponent's under True
        self.may_film = True  # until filming has ended a lane
        self.changed = Wakeup()  # any of the above, or the end of the task
        self.timekeeper = Timekeeper(page.task.name, page.timesheet)
        self._scheduler: Scheduler | None = None
        self._senders: dict[int, Callable[[ToLane], None]] = {}
        self._own_lanes = self._lanes_left = lanes
        self._has_visitors = has_visitors
        self._misshapen: set[int] = set()
        self._first_cause: Cause | None = None  # of episode 0's error
        self._last_cause: Cause | None = None  # of the last lane that was given up

    def begin(self, scheduler: Scheduler) -> None:
        assert self.ready is not None
        self._scheduler = scheduler
        self.timekeeper.begin(self.ready["batch_size"], self.ledger.trace)
        for lane in self._senders:
            scheduler.join(lane, self.ready["slots"])
        self._deal()

    async def finish(self) -> None:
        """Waits until every episode has its record, or the task can stop early."""
        scheduler = self._scheduler
        assert scheduler is not None
        while scheduler.unfinished and self._may_have_lanes and not scheduler.is_hopeless:
            if self.page.stop:
                return
            await self.changed.wait()
        if not scheduler.unrecorded:
            return self.timekeeper.finish(self._senders)
        if self.page.stop:
            return
        why = self._first_cause if scheduler.is_hopeless else self._last_cause
        assert why is not None
        self.ledger.warn(
            f"{self.task.name} is abandoned, since "
            + (
                "its first episodes fail, and so do others across its plan"
                if scheduler.is_hopeless
                else "no lane can play it"
            )
            + f"; {scheduler.unrecorded if scheduler.is_hopeless else scheduler.unfinished} "
            "more episodes become errors"
        )
        self._senders.clear()
        self._scheduler = None
        records = scheduler.abandon(why)
        while some := list(islice(records, 1000)):
            self.ledger.add(self.page, some)
            await anyio.lowlevel.checkpoint()

    def join(self, lane: int, send: Callable[[ToLane], None]) -> None:
        self._senders[lane] = send
        if self._scheduler is not None and self.ready is not None:
            self._scheduler.join(lane, self.ready["slots"])
            self._deal()

    def leave(self, lane: int, failures: Sequence[Failure] = ()) -> None:
        self._senders.pop(lane, None)
        if self._scheduler is None:
            return
        self._settle([], failures)
        tickets = self._scheduler.leave(lane)
        if self.agent is not None:
            self.agent.drop_lane(lane, tickets)
        if self.opponent is not None:
            self.opponent.drop_lane(lane, self._for_each_seat(tickets))
        self._deal()

    def is_spent(self, lane: int) -> bool:
        return self._scheduler is not None and self._scheduler.is_spent(lane)

    def spares(self, lane: int) -> bool:
        """Whether the lane leaves for good, to go on to the suite's next task."""
        if len(self.ledger.pages) == 1 or not (self._scheduler and self._scheduler.can_spare(lane)):
            return False
        if lane < self._own_lanes:
            if self._lanes_left == 1:  # any other is a visitor, which may go at any time
                return False
            self._lanes_left -= 1
        self.leave(lane)
        return True

    @property
    def wants_lanes(self) -> bool:
        return self._scheduler is None or self._scheduler.any_waits

    @property
    def has_own_lanes(self) -> bool:
        return bool(self._lanes_left)

    @property
    def _may_have_lanes(self) -> bool:
        return bool(self._lanes_left or self._has_visitors)

    def note_built(self) -> None:
        self.page.has_built = True
        self.first_reset = self.first_reset or time.monotonic()
        self.ledger.first_reset = self.ledger.first_reset or self.first_reset

    def retire(self, why: Cause) -> None:
        """One of the run's own lanes cannot be got to work, however often it is replaced."""
        described = in_full(why)
        if not self.page.has_built:
            raise InputError(f"{self.task.name} cannot be started:\n{described}")
        self._lanes_left -= 1
        self._last_cause = why
        self.ledger.warn(f"a lane is given up, since it keeps failing to start:\n{described}")
        if not self._may_have_lanes and self.task.settings.on_error == "stop":
            raise RunError(f"--on-error stop: no lane can play {self.task.name}")
        self.changed.wake()

    def handle(self, lane: int, message: FromLane) -> None:
        if message["type"] == "ask":
            agent = self.opponent if message["group"] == OPPONENTS_GROUP else self.agent
            if agent is not None and lane in self._senders:
                agent.ask(message, lane, self._senders[lane])
        elif message["type"] == "report":
            self.timekeeper.report(lane, message)
            self.ledger.note_imports(self.page, message.get("imported", {}))
            self._settle(message["outcomes"], message["failures"])
            self._deal()
            if message["sync"] and lane in self._senders:
                self._senders[lane]({"type": "synced"})
        elif message["type"] == "notice":
            self.ledger.warn(message["text"])
        elif message["type"] == "halt":
            raise RunError(f"{message['text']}. Mend that, and run again to resume.")
        elif message["type"] == "built":
            self.note_built()
        elif message["type"] == "ready":
            self.ready = self.ready or message
            self.changed.wake()
        elif message["type"] == "spaces":
            self.spaces.setdefault(message["for_opponent"], message)
            self.changed.wake()

    def _settle(self, outcomes: Sequence[Outcome], failures: Sequence[Failure]) -> None:
        scheduler = self._scheduler
        if scheduler is None:
            return
        records = [scheduler.finish(outcome) for outcome in outcomes]
        for failure in failures:
            self._check_first_action(scheduler, failure)
            records.append(record := scheduler.fail(failure))
            if record is not None and record.episode == 0:
                self._first_cause = failure["cause"]
        tickets = [ending["ticket"] for ending in (*outcomes, *failures)]
        if self.agent is not None:
            self.agent.end(tickets)
        if self.opponent is not None:
            self.opponent.end(self._for_each_seat(tickets))
        self.ledger.add(self.page, scheduler.release([record for record in records if record]))

    def _for_each_seat(self, tickets: list[int]) -> list[int]:
        assert self.ready is not None
        return [seat_ticket(t, seat) for t in tickets for seat in range(self.ready["seats"])]

    def _check_first_action(self, scheduler: Scheduler, failure: Failure) -> None:
        """It is bad input if the first two episodes agree, and else one episode's fault."""
        why = failure["cause"]
        episode = scheduler.episode_of(failure["ticket"])
        if episode in (0, 1) and failure["blame"] == "episode" and not scheduler.has_kept:
            if is_misshapen(why["code"], failure["steps"]):
                self._misshapen.add(episode)
            if len(self._misshapen) == min(2, self.task.settings.episode_count):
                raise InputError(why["message"])

    def _deal(self) -> None:
        scheduler = self._scheduler
        if scheduler is None:
            return
        for lane, grants in scheduler.deal().items():
            if lane in self._senders:
                folder = self.ledger.lanes_folder
                self._senders[lane](
                    {"type": "grants", "grants": grants, "folder": folder, "film": self.may_film}
                )
        if not scheduler.unfinished or scheduler.is_hopeless or self.page.stop:
            self.changed.wake()
