"""One task being played: it deals episodes to lanes, and turns their reports into records.

No method here waits: `run.py` and the lane actors wait, and tell this object what has happened.

    planned --open--> opened: it has its entry, and its tally takes an earlier run's records
    opened --begin--> playing: `handle` turns lanes' reports into records, and deals more episodes
    playing --------> over, when every episode has its record, a rule stops it, or it is abandoned

Lanes may join and leave at any time between `request_lanes` and `unload`. A suite goes through
those twice: once to learn the task's entry, and once to play.

All else, such as stopping, checking, warning and timing, is done by a `Listener`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from lanewise.driver.memory_gate import MemoryGate
from lanewise.driver.recorder import Recorder
from lanewise.driver.scheduler import Scheduler
from lanewise.driver.tally import Tally
from lanewise.experiment.names import stored
from lanewise.experiment.snapshot import Contents
from lanewise.lanes.interface import Death, Lane, LaneRequest
from lanewise.plan.task import Task
from lanewise.store.record import Record
from lanewise.store.schema import Entry, Stop
from lanewise.store.timings import Timings
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system import memory
from lanewise_lanes.system.faults import in_full
from lanewise_lanes.value_classes import state_class
from lanewise_lanes.wire.messages import (
    OPPONENTS_GROUP,
    Cause,
    Failure,
    FromLane,
    Grants,
    Outcome,
    Ready,
    Report,
)
from lanewise_lanes.wire.rules import seat_tickets
from lanewise_lanes.wire.traces import ProbeOrder

if TYPE_CHECKING:
    from lanewise.inference.feed import Feed


class Listener:
    """Hears what happens to one task, once it is given to `TaskRun.listen`.

    Only the methods that it overrides are called, in the order in which listeners were added. An
    error in one ends the run. It is handed the task at each call, and must not keep it: the cycle
    would hold the agent in memory after the run.
    """

    def on_report(self, run: TaskRun, lane: int, report: Report) -> None:
        """A lane has reported. The attempts that ended are not yet settled."""

    def on_message(self, run: TaskRun, lane: int, message: FromLane) -> None:
        """A lane has sent a message that the task itself has no use for."""

    def on_failure(self, run: TaskRun, episode: int | None, failure: Failure) -> None:
        """An attempt has failed. There is no episode if its ticket is no longer current."""

    def on_error(self, run: TaskRun, record: Record) -> None:
        """An episode has ended as an error, and its record is stored."""

    def on_counted(self, record: Record, is_kept: bool) -> None:
        """A record is now in the totals. One that `is_kept` was made by an earlier run."""

    def on_leave(self, run: TaskRun, lane: int, death: Death | None) -> None:
        """A lane has left or died. Its episodes are not yet taken back."""

    def on_close(self, run: TaskRun) -> None:
        """The run has ended, in whatever way, and the totals are final."""

    def holds_back(self, run: TaskRun, outcomes: Sequence[Outcome]) -> set[int]:
        """Return the tickets of outcomes to set aside, until `run.confirm` or `run.doubt`."""
        return set()

    def stops_at(self, record: Record) -> Stop | None:
        """Return the entry's `stop` to end the task with this record. They come in plan order."""
        return None

    def rewords(self, run: TaskRun, warning: str) -> str:
        """Return a warning of a lane or an agent as the user should see it."""
        return warning


_HOOKS = [name for name in vars(Listener) if not name.startswith("_")]


@state_class
class Terms:
    """How lanes are to play. A listener may change it, and it goes out with the next grants."""

    film: bool = True
    check: bool = True
    fresh: bool = False  # each episode gets a new environment
    probe: list[ProbeOrder] = field(default_factory=list)


ConditionOf = Callable[[int, int], dict[str, Any]]  # of an episode, given with its seed


def _drawn_by(task: Task) -> ConditionOf:
    if task.sampling is None:
        return lambda episode, seed: {}
    drawn = lru_cache(4096)(task.sampling.ranges.drawn)  # a grant needs it, and then a record
    return lambda episode, seed: drawn(seed)


class TaskRun:
    """One task's state during a run: its scheduler, lanes, agents and totals."""

    request: LaneRequest  # from `request_lanes` to `unload`
    scheduler: Scheduler  # from `open` on
    gate: MemoryGate  # from `begin` on

    def __init__(self, task: Task, recorder: Recorder, env_key: str | None = None) -> None:
        """Tasks that can share their environments have the same `env_key`."""
        self.task = task
        self.recorder = recorder
        self.env_key = env_key
        self.contents = Contents()  # its code and input files, once the run has started
        self.timings = Timings(task.name)
        self.terms = Terms()
        self.lanes: dict[int, Lane] = {}
        self.agent: Feed | None = None  # None if it runs in the lanes
        self.opponent: Feed | None = None
        self.is_playing = False
        self.first_reset: float | None = None
        self.condition_of: ConditionOf = _drawn_by(task)
        self.in_grants = task.sampling.in_grants if task.sampling else frozenset()
        self.listeners: list[Listener] = []
        self._hooks: dict[str, list[Callable[..., Any]]] = {name: [] for name in _HOOKS}
        self.tally = Tally(task, recorder, self._hooks["on_counted"], self._hooks["stops_at"])
        self.totals = self.tally.totals
        self._earlier_ready: tuple[Ready | None, dict[str, str] | None] = None, None
        self._first_cause: Cause | None = None  # of episode 0's error
        self._last_cause: Cause | None = None  # of the last lane that was given up

    def listen(self, *listeners: Listener) -> None:
        """Add listeners. One that may stop the task has to come before any record does."""
        self.listeners += listeners
        for listener in listeners:
            for name, hooks in self._hooks.items():
                if getattr(type(listener), name) is not getattr(Listener, name):
                    hooks.append(getattr(listener, name))

    @property
    def kept(self) -> int:
        """How many episodes an earlier run has done."""
        return self.tally.kept

    @property
    def is_building(self) -> bool:
        """Whether lanes have episodes, and are still building their first environments."""
        return self.is_playing and self.first_reset is None

    @property
    def is_over(self) -> bool:
        is_stuck = self.is_playing and (
            self.scheduler.is_hopeless or not self.request.may_have_lanes
        )
        return self.totals.is_stopped or not self.scheduler.unfinished or is_stuck

    # The task's moves, which `run.py` makes in this order.

    def request_lanes(
        self, own: int, most: int, others_may_join: bool, on_spare_lane: Callable[[], None]
    ) -> LaneRequest:
        """Make and return the task's request for lanes, which lasts until `unload`."""
        self.request = LaneRequest(
            self.task,
            self.contents,
            own,
            most,
            others_may_join,
            self._warn,
            self._has_work,
            on_spare_lane,
        )
        if others_may_join:  # so that joined lanes need not wait for a local one to load
            self.request.ready, self.request.versions = self._earlier_ready
        return self.request

    def open(self, entry: Entry, only: Sequence[int] | None) -> None:
        """Plan the episodes that the entry calls for, or `only` those."""
        self.totals.entry = entry
        settings = replace(self.task.settings, seats=entry.seats)
        rows = 1 if entry.any_row else entry.batch_size  # any_row needs only one queue
        kind: type[Scheduler] = Scheduler
        if entry.wave:
            from lanewise.driver.waves import WaveScheduler

            kind = WaveScheduler
        self.scheduler = kind(
            self.task.name, settings, entry.wave or rows, only, self.task.place, entry.gained
        )

    def settle_parts(self) -> bool:
        """Return whether the task is played in parts, now that a lane has said what it can do."""
        if (sampling := self.task.sampling) is None:
            return False
        assert self.request.ready is not None
        if not self.request.ready.get("alters_builds"):
            self.in_grants = frozenset(n for n in self.in_grants if not n.startswith("env_arg."))
        if self.task.settings.listen:
            sampling.refuse_parts(self.in_grants)
        return self.task.settings.search or len(self.in_grants) < len(sampling.ranges.axes)

    def keep(self, record: Record) -> None:
        """Count a record that an earlier run in the same folder has made."""
        self.scheduler.keep(record.episode)
        self.tally.keep(record)

    def begin(self, expected_lanes: int) -> None:
        """Start dealing episodes. A share is kept for each of `expected_lanes` until it joins."""
        self.is_playing = True
        self.scheduler.expected_lanes = expected_lanes
        self.scheduler.shares_rows = bool(self.agent and self.agent.traits.row_state)
        self.request.run_folder = self.recorder.lanes_folder
        settings = self.task.settings
        own = 0 if settings.ray else self.request.own_lanes
        self.gate = MemoryGate(own, memory.available(), settings.lanes is None, settings.slots or 1)
        self.gate.waiting = sorted(self.lanes)
        self._deal()

    def abandon_rest(self) -> Iterator[None]:
        """Give each unplayed episode an error record, yielding after every thousand.

        Nothing is recorded if a rule stopped the task.
        """
        scheduler, self.is_playing = self.scheduler, False
        self.confirm()
        if self.totals.is_stopped or not scheduler.unrecorded:
            return
        why, count = self._last_cause, scheduler.unfinished
        reason = "no lane can play it"
        if scheduler.is_hopeless:
            why, count = self._first_cause, scheduler.unrecorded
            reason = "its first episodes fail, and so do others across its plan"
        assert why is not None
        self.recorder.warn(
            f"{self.task.name} is abandoned, since {reason}; {count} more episodes become errors",
            lasts=False,
        )
        records = scheduler.abandon(why)
        while some := list(islice(records, 1000)):
            self._record(some)
            yield

    def unload(self) -> None:
        """Forget the lanes, the agents and the job, once they have been given back."""
        self._earlier_ready = self.request.ready, self.request.versions
        self.lanes, self.is_playing, self.agent, self.opponent = {}, False, None, None
        del self.request

    def close(self) -> None:
        """Count what is stored but not yet counted, as it may be if the run was interrupted."""
        self.tally.close(self.scheduler.confirm)
        self._tell("on_close")

    # A listener that holds outcomes back ends that with one of these.

    def confirm(self) -> None:
        """Record the outcomes that were set aside."""
        self._record(self.scheduler.final_records(self.scheduler.confirm()))
        self._deal()

    def doubt(self) -> None:
        """Drop the outcomes that were set aside, and play on fresh environments from now on."""
        self.terms.fresh = True
        self.scheduler.doubt()
        self.tally.withdraw()
        self._deal()

    # `lane_actor.py` calls these for each lane, and replaces one that is lost.

    def join(self, number: int, lane: Lane) -> None:
        self.lanes[number] = lane
        if self.is_playing:
            self.gate.waiting.append(number)
            self._deal()

    def handle(self, number: int, message: FromLane) -> None:
        """Act on one message of the lane with this number."""
        request = self.request
        if message["type"] == "ask":  # of a remote lane; the others have channels
            feed = self.opponent if message["group"] == OPPONENTS_GROUP else self.agent
            if feed and request.ready:
                feed.ask(number, message, request.ready["batch_size"], self.lanes[number].send)
        elif message["type"] == "report":
            for hook in self._hooks["on_report"]:
                hook(self, number, message)
            if self.is_playing:
                self.scheduler.take_back(number, message.get("returned", ()), message.get("slots"))
                self.scheduler.note_pace(number, message["outcomes"], message.get("headway", 0.0))
                self._settle(message["outcomes"], message["failures"])
                self._deal()
            if message["sync"]:
                self.lanes[number].send({"type": "synced"})
        elif message["type"] == "notice":
            self._warn(message["text"])
        elif message["type"] == "halt":
            raise RunError(f"{message['text']}. Fix that, and run again to resume.")
        elif message["type"] == "ready":
            request.ready = request.ready or message
            request.changed.wake()
        elif message["type"] == "spaces":
            request.spaces.setdefault(message["for_opponent"], message)
            feed = self.opponent if message["for_opponent"] else self.agent
            if feed and (channel := self.lanes[number].take_channel()):
                feed.attach(number, channel)
            request.changed.wake()
        else:
            self._tell("on_message", number, message)

    def leave(self, number: int, death: Death | None = None) -> None:
        """Take a lane's episodes back. If it has died, those that were in its last call fail."""
        self.lanes.pop(number, None)
        self._tell("on_leave", number, death)
        if self.is_playing:
            self.gate.waiting = [each for each in self.gate.waiting if each != number]
            self._settle([], death.failures() if death else [])
            self._end_attempts(self.scheduler.leave(number), of_lane=number)
            self._deal()

    def is_spent(self, number: int) -> bool:
        """Return whether the lane has played its quota of episodes and must be replaced."""
        return self.is_playing and self.scheduler.is_spent(number)

    def let_go(self, number: int) -> bool:
        """Release the lane to the suite's next task and return True, if it can be spared."""
        if not (self.task.place and self.is_playing and self.scheduler.can_spare(number)):
            return False
        if number < self.request.own_lanes:
            if self.request.own_lanes_left == 1:  # keep one, as joined lanes may go at any time
                return False
            self.request.own_lanes_left -= 1
        self.gate.release(number)
        self.leave(number)
        return True

    def give_up_lane(self, number: int, why: Cause) -> None:
        """Go on without a lane that cannot be made to work, however often it is replaced."""
        if number >= self.request.own_lanes:
            return
        if self.first_reset is None:
            raise InputError(f"{self.task.name} cannot be started:\n{in_full(why)}")
        self.request.own_lanes_left -= 1
        self._last_cause = why
        if self.is_playing:
            self.gate.release(number)
            self._deal()
        self.recorder.warn(f"a lane is given up, since it keeps failing to start:\n{in_full(why)}")
        if not self.request.may_have_lanes and self.task.settings.on_error == "stop":
            raise RunError(f"--on-error stop: no lane can play {self.task.name}")
        self.request.changed.wake()

    # From the scheduler to the lanes, and from their reports to records.

    def _has_work(self) -> bool:
        return not self.is_playing or self.scheduler.has_work

    def _deal(self) -> None:
        if not self.is_playing:
            return
        scheduler, gate, request = self.scheduler, self.gate, self.request
        for number in list(filter(gate.admits, gate.waiting)):
            assert request.ready is not None
            gate.waiting.remove(number)
            scheduler.join(number, request.ready["slots"])
        dealt, recalls = scheduler.deal(), scheduler.recalls()
        for grant in chain(*dealt.values()) if self.in_grants else ():
            condition = self.condition_of(grant["episode"], grant["seed"])
            grant["condition"] = {k: v for k, v in condition.items() if k in self.in_grants}
        for number in (dealt.keys() | recalls.keys()) & self.lanes.keys():
            give_back, least_work = recalls.get(number, (0, None))
            message: Grants = {
                "type": "grants",
                "grants": dealt.get(number, []),
                "give_back": give_back,
                "least_work": least_work,
                "folder": request.run_folder,
                "film": self.terms.film,
                "fresh": self.terms.fresh,
                "check": self.terms.check,
                "probe": self.terms.probe,
                "lanes": gate.room,
                "left": (scheduler.unfinished - len(scheduler.aside)) // len(self.lanes),
                "most_slots": gate.most_slots.get(number, 0),
            }
            self.lanes[number].send(message)
        if self.is_over or len(scheduler.aside) == scheduler.unfinished:
            request.changed.wake()

    def _settle(self, outcomes: Sequence[Outcome], failures: Sequence[Failure]) -> None:
        """Give the ended attempts to the scheduler, and record the episodes that are final."""
        scheduler, held = self.scheduler, set[int]()
        for holds_back in self._hooks["holds_back"]:
            held |= holds_back(self, outcomes)
        records, early = [], []
        for outcome in outcomes:
            if outcome["ticket"] in held:
                early.append(scheduler.set_aside(outcome))
            else:
                records.append(scheduler.finish(outcome))
        if self.terms.fresh:
            scheduler.doubt()
        elif early:
            self.tally.store_early(self._with_conditions(list(filter(None, early))))
            self.request.changed.wake()
        for failure in failures:
            self._tell("on_failure", episode := scheduler.episode_of(failure["ticket"]), failure)
            records.append(scheduler.fail(failure))
            if episode == 0 or self._first_cause is None:
                self._first_cause = failure["cause"]
        if self.agent or self.opponent:
            self._end_attempts([ending["ticket"] for ending in (*outcomes, *failures)])
        self._record(scheduler.final_records(list(filter(None, records))))

    def _end_attempts(self, tickets: list[int], of_lane: int | None = None) -> None:
        """Have the agents drop these attempts' state, and any requests of a lane that has left."""
        if (ready := self.request.ready) and self.agent is not None:
            self.agent.end(seat_tickets(tickets, ready.get("team", 0)), of_lane)
        if ready and self.opponent is not None:
            self.opponent.end(seat_tickets(tickets, ready["seats"]), of_lane)

    def _record(self, records: list[Record]) -> None:
        for error in self.tally.add(self._with_conditions(records)):
            self._tell("on_error", error)

    def _with_conditions(self, records: list[Record]) -> list[Record]:
        if not self.totals.entry.sample:
            return records
        return [replace(r, condition=stored(self.condition_of(r.episode, r.seed))) for r in records]

    def _warn(self, text: str) -> None:
        for reword in self._hooks["rewords"]:
            text = reword(self, text)
        self.recorder.warn(text)

    def _tell(self, event: str, *details: Any) -> None:
        for hook in self._hooks[event]:
            hook(self, *details)
