"""One task being played. It owns the scheduler, with its registry, and the task's totals.

No method here waits: `run.py` and the lane actors wait, and tell this object what has happened.

    planned --open--> opened: it has its entry, and `keep` takes an earlier run's records
    opened --begin--> playing: `handle` turns lanes' reports into records, and deals more episodes
    playing --------> over, when every episode has its record, a rule stops it, or it is abandoned

For its first few seconds, outcomes from used environments are stored, but not yet counted.
If a lane's self-check finds that those play differently from new ones, they are withdrawn, and the
episodes are played again on fresh ones.

Lanes may join and leave at any time between `request_lanes` and `unload`. A suite goes through
those twice: once to learn the task's entry, and once to play.
"""

from __future__ import annotations

import math
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from lanewise.driver.memory_gate import MemoryGate
from lanewise.driver.recorder import Recorder
from lanewise.driver.scheduler import Scheduler
from lanewise.experiment.identity import Entry
from lanewise.experiment.loaded import lanes_of
from lanewise.experiment.snapshot import Contents
from lanewise.inference.feed import Feed
from lanewise.lanes.interface import FILMING, Death, Lane
from lanewise.lanes.request import LaneRequest
from lanewise.plan.task import Task
from lanewise.reports.wording import describe_fault, success_key_unseen
from lanewise.statistics.sequential import StopRule
from lanewise.statistics.totals import ABANDONED, TaskTotals
from lanewise.store.record import Record, without_secrets
from lanewise.store.timings import Timings
from lanewise_lanes.errors import InputError, RunError
from lanewise_lanes.system import memory
from lanewise_lanes.system.faults import in_full
from lanewise_lanes.wire.findings import FRESH, cannot_repeat, says_cannot_repeat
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
from lanewise_lanes.wrappers.opponents import seat_tickets

# Holding ends after a second. While only a few are held, it goes on as long as more keep coming.
_HOLD_SECONDS, _LONGEST_HOLD_SECONDS, _FEW_HELD, _MOST_HELD = 1.0, 5.0, 64, 1000


class TaskRun:
    """One task's state during a run: its scheduler, lanes, agents and totals."""

    request: LaneRequest  # from `request_lanes` to `unload`
    _scheduler: Scheduler  # from `open` on
    _gate: MemoryGate  # from `begin` on

    def __init__(self, task: Task, recorder: Recorder) -> None:
        settings = task.settings
        self.task = task
        self.contents = Contents()  # its code and input files, once the run has started
        self.totals = TaskTotals({"episodes": settings.episode_count}, settings.on_error == "score")
        self.timings = Timings(task.name)
        self.kept = 0  # episodes that an earlier run has done
        self.played = 0  # how many this run has done
        self.first_reset: float | None = None
        self.advice: str | None = None
        self.env_key: str | None = None  # if other tasks of the run can share its environments
        self.checking: int | None = None  # the lane that is playing an episode again
        self.agent: Feed | None = None  # None if it runs in the lanes
        self.opponent: Feed | None = None
        self._recorder = recorder
        self._rule: StopRule | None = None
        self._out_of_order: dict[int, tuple[Record, bool]] = {}  # not yet given to the rule
        self._is_playing = False
        self._lanes: dict[int, Lane] = {}
        self._held: list[int] = []  # lanes that wait until there is memory for them
        self._others_may_join = False
        self._earlier_ready: tuple[Ready | None, dict[str, str] | None] = None, None
        self._may_film = True  # until filming has ended a lane
        self._may_check = True  # until the self-check has ended one
        self._has_checked = self._is_fresh = False
        self._first_held = 0.0
        self._stored_early: set[int] = set()  # held back, and already in the run folder
        self._hold_until: float | None = None  # 0 once holding has ended
        self._on_used_envs = 0  # records that were written without a check's last word
        self._misshapen: set[int] = set()
        self._info_keys: set[str] = set()  # that lanes have seen, with --success-key
        self._announced: set[str] = set()  # the fingerprints of faults
        self._first_cause: Cause | None = None  # of episode 0's error
        self._last_cause: Cause | None = None  # of the last lane that was given up

    def open(self, entry: Entry, rule: StopRule | None, only: Sequence[int] | None) -> None:
        """Plan the episodes that the entry calls for, or `only` those."""
        self.totals.entry, self._rule = entry, rule
        settings = replace(self.task.settings, seats=entry["seats"])
        rows = 1 if entry["any_row"] else entry["batch_size"]  # any_row needs only one queue
        self._scheduler = Scheduler(self.task.name, settings, rows, only, self.task.place)

    def keep(self, record: Record) -> None:
        """Count a record that an earlier run in the same folder has made."""
        self.kept += 1
        self._scheduler.keep(record.episode)
        self._count(record, is_kept=True)

    def request_lanes(
        self, own: int, most: int, others_may_join: bool, on_spare_lane: Callable[[], None]
    ) -> LaneRequest:
        """Make and return the task's request for lanes, which lasts until `unload`."""
        self._others_may_join = others_may_join
        self.request = LaneRequest(
            self.task, self.contents, own, most, self._warn, self._has_work, on_spare_lane
        )
        self.request.env_key = self.env_key
        if others_may_join:  # so that joined lanes need not wait for a local one to load
            self.request.ready, self.request.versions = self._earlier_ready
        return self.request

    def unload(self) -> None:
        """Forget the lanes, the agents and the job, once they have been given back."""
        self._earlier_ready = self.request.ready, self.request.versions
        self._lanes, self._is_playing, self.agent, self.opponent = {}, False, None, None
        del self.request

    def begin(self, expected_lanes: int) -> None:
        """Start dealing episodes. A share is kept for each of `expected_lanes` until it joins."""
        self._is_playing = True
        self._scheduler.expected_lanes = expected_lanes
        self._scheduler.shares_rows = bool(self.agent and self.agent.traits.row_state)
        self.request.run_folder = self._recorder.lanes_folder
        self.timings.batch_size = self.totals.entry["batch_size"]
        self.timings.trace = self._recorder.trace
        settings = self.task.settings
        own = 0 if settings.ray else self.request.own_lanes
        self._gate = MemoryGate(
            own, memory.available(), settings.lanes is None, settings.slots or 1
        )
        self._held = sorted(self._lanes)
        self._deal()

    @property
    def lane_numbers(self) -> list[int]:
        return list(self._lanes)

    @property
    def lanes(self) -> Mapping[int, Lane]:
        return self._lanes

    def episodes_on(self, number: int) -> dict[int, int]:
        """Return the episodes that the lane has been granted, by ticket."""
        return self._scheduler.episodes_on(number) if self._is_playing else {}

    @property
    def is_building(self) -> bool:
        """Whether lanes have episodes, and are still building their first environments."""
        return self._is_playing and self.first_reset is None

    @property
    def is_over(self) -> bool:
        is_stuck = self._is_playing and (self._scheduler.is_hopeless or not self._may_have_lanes)
        return self.totals.is_stopped or not self._scheduler.unfinished or is_stuck

    @property
    def hold_seconds(self) -> float:
        """How long until `release_held` has to be called."""
        is_held = self._hold_until is not None and self._scheduler.aside
        return max((self._hold_until or 0) - time.monotonic(), 0) if is_held else math.inf

    def release_held(self) -> None:
        """Record the outcomes that were held back, once their time or the last check is over."""
        scheduler = self._scheduler
        if not scheduler.aside:
            return
        if is_last := len(scheduler.aside) == scheduler.unfinished:
            self.start_check(_HOLD_SECONDS)
        is_due = not self.hold_seconds or len(scheduler.aside) >= _MOST_HELD
        if is_due or (is_last and self.checking is None):
            self._hold_until = 0.0
            self._on_used_envs += len(scheduler.aside)
            self._record(scheduler.final_records(scheduler.confirm()))
            self._deal()

    def start_check(self, seconds: float) -> None:
        """Have a lane play its first episode again, once, if the plan was played to its end."""
        settings, own, scheduler = (
            self.task.settings,
            range(self.request.own_lanes),
            self._scheduler,
        )
        is_played = self.played and scheduler.unfinished == len(scheduler.aside)
        if settings.self_check is False or self._has_checked or not is_played:
            return
        self._has_checked = True
        lanes = (
            []
            if settings.ray
            else [n for n in own if n in self._lanes and self.timings.has_heard(n)]
        )
        if lanes:
            self.checking = lanes[0]
            self._lanes[lanes[0]].send({"type": "check", "seconds": seconds})
        elif settings.self_check:
            self._recorder.warn(
                f"{self.task.name} was not checked: that needs a lane on this machine"
            )

    def abandon_rest(self) -> Iterator[None]:
        """Give each unplayed episode an error record, yielding after every thousand.

        Nothing is recorded if a rule stopped the task.
        """
        scheduler, self._is_playing = self._scheduler, False
        self._record(scheduler.final_records(scheduler.confirm()))
        if self.totals.is_stopped or not scheduler.unrecorded:
            return
        why, count = self._last_cause, scheduler.unfinished
        reason = "no lane can play it"
        if scheduler.is_hopeless:
            why, count = self._first_cause, scheduler.unrecorded
            reason = "its first episodes fail, and so do others across its plan"
        assert why is not None
        self._recorder.warn(
            f"{self.task.name} is abandoned, since {reason}; {count} more episodes become errors",
            lasts=False,
        )
        records = scheduler.abandon(why)
        while some := list(islice(records, 1000)):
            self._record(some)
            yield

    def close(self) -> None:
        """Count the records still out of order, and warn of anything doubtful in the totals."""
        name, totals = self.task.name, self.totals
        for record in self._scheduler.confirm() if self._stored_early else ():
            if record.episode in self._stored_early:  # the run was interrupted
                self._count(record, False)
        for episode in () if totals.is_stopped else sorted(self._out_of_order):
            self._add_to_totals(*self._out_of_order.pop(episode))
        if totals.has_one_digest:
            self._recorder.warn(
                f"all {totals.done} episodes of {name} have one digest, so they are the same "
                "episode; the environment may ignore its seed",
                lasts=False,
            )
        for text in totals.warnings(name):
            self._recorder.warn(text, lasts=False)
        if (key := self.task.settings.success_key) and self.played and not totals.reported:
            self._recorder.warn(success_key_unseen(name, key, totals.done, self._info_keys))
        if self._rule and self._rule.obstacle:
            self._recorder.warn(
                f"{name} could not stop early, since {self._rule.obstacle}", lasts=False
            )

    # `lane_actor.py` calls these for each lane, and replaces one that is lost.

    def join(self, number: int, lane: Lane) -> None:
        self._lanes[number] = lane
        if self._is_playing:
            self._held.append(number)
            self._deal()

    def handle(self, number: int, message: FromLane) -> None:
        """Act on one message of the lane with this number."""
        request = self.request
        if message["type"] == "ask":  # of a remote lane; the others have channels
            feed = self.opponent if message["group"] == OPPONENTS_GROUP else self.agent
            if feed and request.ready:
                feed.ask(number, message, request.ready["batch_size"], self._lanes[number].send)
        elif message["type"] == "report":
            self.timings.add_report(number, message)
            self._recorder.note_imports(self.totals.entry, message.get("imported", {}))
            if "loaded" in message:
                self._recorder.note_packages(lanes_of(self.totals.entry), message["loaded"])
            if self.agent or self.opponent:
                self._recorder.note_own_packages()
            if self._is_playing:
                self._scheduler.take_back(number, message.get("returned", ()), message.get("slots"))
                self._note_memory(number, message)
            self._settle(message["outcomes"], message["failures"])
            self._deal()
            if message["sync"]:
                self._lanes[number].send({"type": "synced"})
        elif message["type"] == "notice":
            self._warn(message["text"])
        elif message["type"] == "info_keys":
            self._info_keys.update(message["keys"])
        elif message["type"] == "halt":
            raise RunError(f"{message['text']}. Fix that, and run again to resume.")
        elif message["type"] == "built":  # and so the lane is about to reset its first episode
            self.first_reset = self.first_reset or time.monotonic()
            self.timings.first_builds += message.get("seconds", 0.0)
        elif message["type"] == "checked":
            self.checking = None
            request.changed.wake()
        elif message["type"] == "ready":
            request.ready = request.ready or message
            request.changed.wake()
        elif message["type"] == "spaces":
            request.spaces.setdefault(message["for_opponent"], message)
            feed = self.opponent if message["for_opponent"] else self.agent
            if feed and (channel := self._lanes[number].take_channel()):
                feed.attach(number, channel)
            request.changed.wake()

    def leave(self, number: int, death: Death | None = None) -> None:
        """Take a lane's episodes back. If it has died, those that were in its last call fail."""
        self._lanes.pop(number, None)
        self._held = [each for each in self._held if each != number]
        if number == self.checking:
            self.checking = None
            why = f": {death.cause['message']}" if death else ""
            self._recorder.warn(
                f"{self.task.name} could not play an episode again, as a check{why}"
            )
            self.request.changed.wake()
        elif death and death.in_step and not (death.suspects or death.from_outside):
            self._may_check = False
            self._recorder.warn(
                f"{self.task.name} could not play an episode again, as a check: "
                f"{death.cause['message']}"
            )
        if death and death.suspects:
            self.first_reset = self.first_reset or time.monotonic()
        if death and death.cause["code"] == FILMING:
            self._may_film = False
            self._recorder.warn(
                f"{self.task.name} is filmed no further, as {death.cause['message']}"
            )
        elif death and death.cause["code"] == "killed":
            fewer = self._after_kill(number) if "SIGKILL" in death.cause["message"] else ""
            self._recorder.say(f"{death.cause['message']}; a new one replaces it{fewer}")
        if self._is_playing:
            self._settle([], death.failures() if death else [])
            self._end_attempts(self._scheduler.leave(number), of_lane=number)
            self._deal()

    def is_spent(self, number: int) -> bool:
        """Return whether the lane has played its quota of episodes and must be replaced."""
        return self._is_playing and self._scheduler.is_spent(number)

    def let_go(self, number: int) -> bool:
        """Release the lane to the suite's next task and return True, if it can be spared."""
        if not (self.task.place and self._is_playing and self._scheduler.can_spare(number)):
            return False
        if number < self.request.own_lanes:
            if self.request.own_lanes_left == 1:  # keep one, as joined lanes may go at any time
                return False
            self.request.own_lanes_left -= 1
        self._gate.release(number)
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
        if self._is_playing:
            self._gate.release(number)
            self._deal()
        self._recorder.warn(f"a lane is given up, since it keeps failing to start:\n{in_full(why)}")
        if not self._may_have_lanes and self.task.settings.on_error == "stop":
            raise RunError(f"--on-error stop: no lane can play {self.task.name}")
        self.request.changed.wake()

    def _note_memory(self, number: int, report: Report) -> None:
        gate = self._gate
        if "first_slot_bytes" not in report:
            return
        gate.note_slots(number, report["slots"])
        if gate.first_slot_bytes is None:
            gate.note_first_slot(size := report["first_slot_bytes"], spare := memory.available())
            if gate.room < self.request.own_lanes:
                self._recorder.warn(
                    f"{self.task.name} plays on {gate.room} of {self.request.own_lanes} lanes: an "
                    f"environment takes {memory.shown(size)}, and {memory.shown(spare)} is left"
                )

    def _after_kill(self, number: int) -> str:
        """Give the lane fewer slots, and say so. Raise `InputError` if not even one can fit."""
        if not self._is_playing or self.task.settings.ray or number >= self.request.own_lanes:
            return ""
        is_hopeless = self._gate.note_kill(number) and self._gate.first_slot_bytes is None
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        if is_hopeless and largest > (spare := memory.available()) / 2:
            raise InputError(
                f"one environment of {self.task.name} does not fit in memory: its lane had "
                f"{memory.shown(largest)} when it was killed, and only {memory.shown(spare)} is "
                "free. Free some memory, raise the limit on it, or use fewer --lanes."
            )
        most = self._gate.most_slots[number]
        return f", with at most {most} slot{'s' * (most > 1)}"

    # From the scheduler to the lanes, and from their reports to records.

    @property
    def _slots(self) -> int:
        assert self.request.ready is not None
        return self.request.ready["slots"]

    @property
    def _may_have_lanes(self) -> bool:
        return bool(self.request.own_lanes_left) or self._others_may_join

    def _has_work(self) -> bool:
        return not self._is_playing or self._scheduler.has_work

    def _deal(self) -> None:
        if not self._is_playing:
            return
        scheduler, gate = self._scheduler, self._gate
        for number in list(filter(gate.admits, self._held)):
            self._held.remove(number)
            scheduler.join(number, self._slots)
        dealt, recalls = scheduler.deal(), scheduler.recalls()
        for number in (dealt.keys() | recalls.keys()) & self._lanes.keys():
            message: Grants = {
                "type": "grants",
                "grants": dealt.get(number, []),
                "give_back": recalls.get(number, 0),
                "folder": self.request.run_folder,
                "film": self._may_film,
                "fresh": self._is_fresh,
                "check": self._may_check,
                "lanes": gate.room,
                "most_slots": gate.most_slots.get(number, 0),
            }
            self._lanes[number].send(message)
        if self.is_over:
            self.request.changed.wake()

    def _settle(self, outcomes: Sequence[Outcome], failures: Sequence[Failure]) -> None:
        """Give the ended attempts to the scheduler, and record the episodes that are final."""
        if not self._is_playing:
            return
        scheduler = self._scheduler
        records, early = [], []
        for outcome in outcomes:
            if self._holds_back(outcome):
                early.append(scheduler.set_aside(outcome))
            else:
                records.append(scheduler.finish(outcome))
        if self._is_fresh:
            scheduler.doubt()
        elif early:
            self._store_early([record for record in early if record])
        for failure in failures:
            self._check_first_action(scheduler, failure)
            records.append(record := scheduler.fail(failure))
            if record is not None and record.episode == 0:
                self._first_cause = failure["cause"]
        if self.agent or self.opponent:
            self._end_attempts([ending["ticket"] for ending in (*outcomes, *failures)])
        self._record(scheduler.final_records([record for record in records if record]))

    def _holds_back(self, outcome: Outcome) -> bool:
        """Return whether to set the outcome aside, as a check may show that it does not count."""
        if not outcome.get("on_used_env"):
            return False
        if self._hold_until != 0 and len(self._scheduler.aside) < _FEW_HELD:
            self._first_held = self._first_held or time.monotonic()
            latest = self._first_held + _LONGEST_HOLD_SECONDS
            self._hold_until = min(time.monotonic() + _HOLD_SECONDS, latest)
        if self._hold_until or self._is_fresh:
            return True
        self._on_used_envs += 1
        return False

    def _store_early(self, records: list[Record]) -> None:
        """Write the records of outcomes that are held back, so that a kill does not lose them."""
        if not self.totals.is_stopped:
            self._recorder.write(records)
            self._stored_early.update(record.episode for record in records)
        self.request.changed.wake()

    def _warn(self, text: str) -> None:
        """Pass on a warning about this task, and act on it if it is a check's finding."""
        if text == FRESH and not self._is_fresh and self._is_playing:
            self._is_fresh = True
            self._scheduler.doubt()
            if self._stored_early and self._recorder.folder is not None:
                self._recorder.folder.withdraw(self.task.name, self._stored_early)
            self._stored_early.clear()
            self._deal()
        if text == FRESH and self._on_used_envs:
            text = cannot_repeat(
                "a used environment plays differently from a new one, which showed only after "
                "some such episodes were recorded. Run again with --fresh-env."
            )
        if says_cannot_repeat(text) and "repeats" not in self.totals.entry:
            self.totals.entry["repeats"] = "no"
            self._recorder.write_run()
        is_finding = text == FRESH or says_cannot_repeat(text)
        self._recorder.warn(f"{self.task.name}: {text}" if is_finding and self.task.place else text)

    def _end_attempts(self, tickets: list[int], of_lane: int | None = None) -> None:
        """Have the agents drop these attempts' state, and any requests of a lane that has left."""
        if (ready := self.request.ready) and self.agent is not None:
            self.agent.end(seat_tickets(tickets, ready.get("team", 0)), of_lane)
        if ready and self.opponent is not None:
            self.opponent.end(seat_tickets(tickets, ready["seats"]), of_lane)

    def _check_first_action(self, scheduler: Scheduler, failure: Failure) -> None:
        """Raise `InputError` if episodes 0 and 1 both start with an action of the wrong shape."""
        why, episode = failure["cause"], scheduler.episode_of(failure["ticket"])
        if episode in (0, 1) and failure["blame"] == "episode" and not self.kept:
            if _is_misshapen(why["code"], failure["steps"]):
                self._misshapen.add(episode)
            if len(self._misshapen) == min(2, self.task.settings.episode_count):
                raise InputError(why["message"])

    def _record(self, records: list[Record]) -> None:
        if not records or self.totals.is_stopped:
            return
        secrets = self._recorder.secrets
        records = [without_secrets(each, secrets) if each.fault else each for each in records]
        errors = [record for record in records if record.fault]
        if early := self._stored_early:
            self._recorder.write([record for record in records if record.episode not in early])
            early.difference_update(record.episode for record in records)
        else:
            self._recorder.write(records)
        self.played += len(records) - len(errors)
        for record in records:
            self._count(record, False)
        if self.totals.is_stopped:
            self._recorder.write_run()
        for record in errors:
            self._announce(record)

    def _count(self, record: Record, is_kept: bool) -> None:
        """Add a record to the totals. With a stop rule, add in plan order and end at the stop."""
        if self._rule is None:
            return self._add_to_totals(record, is_kept)
        totals, waiting = self.totals, self._out_of_order
        waiting[record.episode] = record, is_kept
        while totals.done + totals.errors in waiting and not totals.is_stopped:
            record, is_kept = waiting.pop(totals.done + totals.errors)
            self._add_to_totals(record, is_kept)
            if stop := self._rule.add(record):
                totals.entry["stop"] = stop

    def _add_to_totals(self, record: Record, is_kept: bool) -> None:
        self.totals.add(record)
        self._recorder.tell_listeners(record, is_kept)

    def _announce(self, record: Record) -> None:
        """Print each kind of fault once, or with `--on-error stop` end the run."""
        if (fault := record.fault) is None or fault.code == ABANDONED:
            return
        text = f"{record.task}: " * bool(self.task.place) + describe_fault(record, fault)
        if self.task.settings.on_error == "stop":
            raise RunError(f"--on-error stop: {text}")
        # A misshapen first action is about to be reported as bad input, or else is in the summary.
        is_news = self.played or self.kept or not _is_misshapen(fault.code, fault.step)
        if is_news and fault.fingerprint not in self._announced:
            self._recorder.say(text)
        self._announced.add(fault.fingerprint)


def _is_misshapen(code: str, step: int) -> bool:
    return code == "action_shape" and step == 0
