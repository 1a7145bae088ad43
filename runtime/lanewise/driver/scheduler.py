"""Decide which lane plays which episode, and when an episode has its record.

There is no socket, clock or `await` here. An episode moves like this:

    waiting --deal-------------------------------------> granted, under a new ticket
    granted --its outcome is reported------------------> done
    granted --the same, but it may not count-----------> set aside
    set aside --it is confirmed, or else doubted-------> done, or else waiting
    granted --its lane leaves or gives it back---------> waiting
    granted --it fails, with blame `nobody`------------> waiting
    granted --`batch`: a call for several fails--------> waiting, to be played alone
    granted --`episode`: it raises, crashes or hangs---> waiting, or error after `retries`
    granted --`outside`: its lane is killed------------> waiting, or error after `retries` + KILLS
    waiting --the task is abandoned--------------------> error

Only an episode's current ticket counts, so a late or repeated message changes nothing.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field
from itertools import count
from operator import attrgetter

from lanewise.driver.backlog import Backlog
from lanewise.driver.records import EpisodeKey, abandoned_record, done_record, error_record
from lanewise.driver.registry import PlanRegistry
from lanewise.settings import Settings
from lanewise.store.record import Record
from lanewise_lanes.value_classes import state_class
from lanewise_lanes.wire.messages import Cause, Failure, Grant, Outcome
from lanewise_lanes.wire.rules import groups_for, worth_moving

KILLS = 10
_KILLS_BEFORE_ALONE = 3

# The probes are the plan's first episodes, and a few spread over the rest. A task is hopeless if
# they all fail, whatever other episodes did. After a few errors, nothing else is dealt until then.
_FIRST_PROBES, _SPREAD_PROBES, _ERRORS_BEFORE_PROBING = 32, 8, 3
# A lane's queue should last this long, so that many short episodes can share one report.
_QUEUE_SECONDS, _MOST_QUEUED = 0.4, 256


@state_class
class _History:
    """What an episode's failed attempts have left behind."""

    charged: int = 0  # failures that count against `retries`
    kills: int = 0
    alone: bool = False


@state_class
class _Lane:
    """The scheduler's view of one lane."""

    slots: int
    quota: float  # how many more episodes it may be granted
    tickets: set[int] = field(default_factory=set)
    rows: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # attempts in each
    pace: float = 4 * _QUEUE_SECONDS  # about how long its longer episodes take
    is_asked: bool = False  # it was asked to give episodes back, and has not reported since
    has_reported: bool = False  # since it was last found to run low
    headway: float = 0.0  # as in its last report

    @property
    def depth(self) -> int:
        """How many episodes it may have for each slot."""
        return 2 + int(min(_QUEUE_SECONDS / self.pace, _MOST_QUEUED / self.slots))

    @property
    def queued(self) -> int:
        """How many of its episodes have no slot yet."""
        return max(len(self.tickets) - self.slots, 0)

    @property
    def work(self) -> float:
        """About how many whole episodes it has yet to play."""
        return max(len(self.tickets) - self.headway, 0.0)

    @property
    def runs_low(self) -> bool:
        """Whether it has a free slot, or has just said that its queue is empty."""
        return bool(self.quota) and len(self.tickets) < self.slots + self.has_reported


class Scheduler:
    """Deals one task's episodes to lanes, and turns the ends of their attempts into records."""

    def __init__(
        self,
        task: str,
        settings: Settings,
        rows: int,
        only: Sequence[int] | None = None,
        place: tuple[int, int] | None = None,
        gained: int = 0,
    ) -> None:
        """Schedule the whole plan, or `only` those episodes, which are never found hopeless."""
        self.unfinished = settings.episode_count if only is None else len(only)
        self.expected_lanes = 0  # a share of the plan is kept for each that has not joined
        self.shares_rows = False  # all lanes use one agent that keeps its state by row
        self._task = task
        self._settings = settings
        self._batch_size = rows  # episode k waits for row k % rows
        self._registry = PlanRegistry(rows, place, gained)
        self._planned = settings.episode_count if only is None else 0
        self._backlog = Backlog(rows, self._is_waiting, self._planned, only or ())
        self._probes = _probes_of(self._planned)  # empty once one of them is done
        self._held: list[Record] = []
        self.aside: list[Record] = []
        self._errors = 0
        self._lanes: dict[int, _Lane] = {}
        self._tickets = count(1)
        self._grants: dict[int, tuple[int, int]] = {}  # ticket: episode, lane
        self._granted: set[int] = set()
        self._rows: dict[int, int] = defaultdict(int)
        self._histories: dict[int, _History] = {}  # of episodes that have failed

    def keep(self, episode: int) -> None:
        """Count an episode that an earlier run has done, so that it is not played again."""
        self._registry.keep(episode)
        self.unfinished -= 1
        self._probes.clear()

    def lacks(self, episode: int) -> bool:
        """Return whether the episode has no record yet."""
        return not self._registry.has_ended(episode)

    def seed_of(self, episode: int) -> int:
        return self._settings.seed_of(episode)

    def join(self, lane: int, slots: int) -> None:
        self._lanes[lane] = _Lane(slots, self._settings.recycle_after or float("inf"))

    def leave(self, lane: int) -> list[int]:
        """Remove a lane and return its tickets. Its episodes wait again, and lose no retry."""
        tickets = list(self._lanes[lane].tickets) if lane in self._lanes else []
        for ticket in tickets:
            self._backlog.add(self._release(ticket)[0])
        self._lanes.pop(lane, None)
        return tickets

    def is_spent(self, lane: int) -> bool:
        """Return whether the lane has played its quota of episodes and must be replaced."""
        return lane in self._lanes and not (self._lanes[lane].quota or self._lanes[lane].tickets)

    def can_spare(self, lane: int) -> bool:
        """Return whether the lane has no work, and a busy lane remains to replay any failure."""
        is_busy = lane in self._lanes and self._lanes[lane].tickets
        return not is_busy and bool(self._grants) and not self.has_work

    @property
    def has_work(self) -> bool:
        """Whether an episode waits, here or in a lane's queue, that an idle lane could take."""
        return self._any_waits() or any(lane.queued for lane in self._lanes.values())

    def recalls(self) -> dict[int, tuple[int, float | None]]:
        """Return how many queued episodes to ask back from each lane, for lanes that run low.

        With each count comes the work of the lane that has least.
        """
        hungry = [lane for lane in self._lanes.values() if lane.runs_low]
        for lane in hungry:
            lane.has_reported = False
        if not hungry or self._any_waits():
            return {}
        wanted, least = sum(lane.slots for lane in hungry), min(hungry, key=attrgetter("work"))
        recalls: dict[int, tuple[int, float | None]] = {}
        for number, lane in self._lanes.items():
            even = max(len(lane.tickets) - len(least.tickets), 0) // 2
            if count := min(lane.queued, wanted, even, worth_moving(lane.work, least.work)):
                wanted -= count
                if not lane.is_asked:
                    recalls[number], lane.is_asked = (count, least.work), True
        return recalls

    def take_back(self, lane: int, tickets: Sequence[int], slots: int | None = None) -> None:
        """Note a lane's report: the episodes that it gave back, and how many slots it now has."""
        if (own := self._lanes.get(lane)) is not None:
            own.is_asked, own.slots = False, slots or own.slots
            for ticket in own.tickets.intersection(tickets):
                self._backlog.add(self._release(ticket)[0])
                own.quota += 1

    def note_pace(self, lane: int, outcomes: Sequence[Outcome], headway: float = 0.0) -> None:
        if (own := self._lanes.get(lane)) is not None:
            own.headway, own.has_reported = headway, bool(outcomes)
        if outcomes and own:
            own.pace = max(own.pace / 4, 1e-6, *[outcome["seconds"] for outcome in outcomes])

    def episode_of(self, ticket: int) -> int | None:
        return self._grants[ticket][0] if ticket in self._grants else None

    def episodes_on(self, lane: int) -> dict[int, int]:
        """Return the episodes that are granted to the lane, by ticket."""
        tickets = self._lanes[lane].tickets if lane in self._lanes else ()
        return {ticket: self._grants[ticket][0] for ticket in tickets}

    def deal(self) -> dict[int, list[Grant]]:
        """Return new grants by lane. Every lane's slots are filled before any gets a queue."""
        backlog, left = self._backlog, self.unfinished - len(self.aside)
        if self._is_probing:
            backlog = Backlog(self._batch_size, self._is_waiting, extra=self._probes)
        grants: dict[int, list[Grant]] = {}
        if self.shares_rows and (alone := [e for e, past in self._histories.items() if past.alone]):
            if self._grants:  # a lone episode's calls would skip the other episodes' rows
                return grants
            backlog = Backlog(self._batch_size, self._is_waiting, extra=[min(alone)])
        if not (self._lanes and backlog.rows):
            return grants
        share, odd = divmod(left, max(len(self._lanes), self.expected_lanes))
        with_room = [
            (n, lane)
            for n, lane in self._lanes.items()
            if len(lane.tickets) < lane.depth * lane.slots
        ]
        with_room.sort(key=lambda each: len(each[1].tickets))  # so none gets back what it gave
        rounds = [(False, max(share, 1)), (False, share + bool(odd)), (True, share + bool(odd))]
        for queues, fair in rounds[: 2 if self.shares_rows else 3]:
            for number, lane in with_room:
                depth = lane.depth if queues else 1
                wanted = min(min(depth * lane.slots, fair) - len(lane.tickets), lane.quota)
                if wanted > 0 and (new := self._choose(backlog, number, int(wanted), depth)):
                    grants.setdefault(number, []).extend(new)
        return grants

    def finish(self, outcome: Outcome) -> Record | None:
        """Return the episode's record, or None if the outcome's ticket is no longer current."""
        if outcome["ticket"] not in self._grants:
            return None
        return self._done(*self._release(outcome["ticket"]), outcome)

    def set_aside(self, outcome: Outcome) -> Record | None:
        """Free the outcome's place in its lane, and keep it until it is confirmed or doubted.

        Return the record that it would become, unless the task may yet be abandoned.
        """
        if outcome["ticket"] not in self._grants:
            return None
        episode, lane = self._release(outcome["ticket"])
        self._granted.add(episode)  # so that it does not wait
        self.aside.append(record := self._done(episode, lane, outcome, is_final=False))
        return None if self._probes else record

    def confirm(self) -> list[Record]:
        """Return the records of the outcomes that were set aside."""
        aside, self.aside = self.aside, []
        for record in aside:
            self._granted.remove(record.episode)
            self._count(record.episode)
        return aside

    def doubt(self) -> None:
        """Drop the outcomes that were set aside. Their episodes wait again, and lose no retry."""
        aside, self.aside = self.aside, []
        for record in aside:
            self._granted.remove(record.episode)
            self._backlog.add(record.episode)

    def fail(self, failure: Failure) -> Record | None:
        """Return an error record, or None if the episode is tried again or the ticket is old."""
        if failure["ticket"] not in self._grants:
            return None
        episode, lane = self._release(failure["ticket"])
        history = self._histories.setdefault(episode, _History())
        history.charged += failure["blame"] == "episode"
        history.kills += failure["blame"] == "outside"
        history.alone |= failure["blame"] == "batch" or history.kills >= _KILLS_BEFORE_ALONE
        retries = self._settings.retries
        if history.charged <= retries and history.kills <= retries + KILLS:
            self._backlog.add(episode)
            return None
        self._errors += 1
        return error_record(self._end(episode), failure, history.charged + history.kills, lane)

    def final_records(self, records: list[Record]) -> list[Record]:
        """Return the records that are final, holding back those that abandoning would replace."""
        if not self._probes:
            records, self._held = self._held + records, []
            return records
        self._held += [record for record in records if record.episode not in self._probes]
        return [record for record in records if record.episode in self._probes]

    @property
    def is_hopeless(self) -> bool:
        """Whether every probe has ended in an error, so that the task should be abandoned."""
        return (
            bool(self._probes and self.unrecorded)
            and not self._grants
            and all(map(self._registry.has_ended, self._probes))
        )

    @property
    def unrecorded(self) -> int:
        return self.unfinished + len(self._held)

    def abandon(self, why: Cause) -> Iterator[Record]:
        """Yield a record for each episode that is left. No episode may be granted at the time."""
        assert not self._grants
        is_hopeless, held, self._held = self.is_hopeless, self._held, []
        self._lanes.clear()
        for each in held:
            key = each.task, each.episode, each.seed, each.seat, each.record_id
            yield abandoned_record(key, why) if is_hopeless else each
        while self._backlog.rows:
            for row in sorted(self._backlog.rows):
                if (episode := self._backlog.first(row)) is not None:
                    yield abandoned_record(self._end(episode), why)

    def _done(self, episode: int, lane: int, outcome: Outcome, is_final: bool = True) -> Record:
        attempts = 1 + (self._histories[episode].charged if episode in self._histories else 0)
        if episode in self._probes:
            self._probes.clear()
        key = self._end(episode) if is_final else self._key(episode, self._registry.id_of(episode))
        return done_record(key, outcome, attempts, lane)

    def _choose(self, backlog: Backlog, number: int, wanted: int, depth: int) -> list[Grant]:
        """Grant episodes of the least occupied rows: first in this lane, then in all lanes."""
        lane, everywhere, grants = self._lanes[number], self._rows, list[Grant]()
        here, most = lane.rows, depth * groups_for(lane.slots, self._batch_size)
        counted, most = (everywhere, 1) if self.shares_rows else (here, most)
        ranked = [
            (here[row], everywhere[row], episode, row)
            for row in list(backlog.rows)
            if counted[row] < most and (episode := backlog.first(row)) is not None
        ]
        heapq.heapify(ranked)
        while ranked and len(grants) < wanted:
            *_, episode, row = ranked[0]
            backlog.drop_first(row)
            grants.append(self._grant(episode, row, number))
            if counted[row] < most and (episode := backlog.first(row)) is not None:
                heapq.heapreplace(ranked, (here[row], everywhere[row], episode, row))
            else:
                heapq.heappop(ranked)
        return grants

    @property
    def _is_probing(self) -> bool:
        return bool(self._probes) and self._errors >= _ERRORS_BEFORE_PROBING

    def _any_waits(self) -> bool:
        return any(self._backlog.first(row) is not None for row in list(self._backlog.rows))

    def _is_waiting(self, episode: int) -> bool:
        return episode not in self._granted and not self._registry.has_ended(episode)

    def _grant(self, episode: int, row: int, number: int) -> Grant:
        """Start an attempt. Its seed follows from the plan's and the episode's number alone."""
        ticket, lane = next(self._tickets), self._lanes[number]
        self._grants[ticket] = episode, number
        self._granted.add(episode)
        self._rows[row] += 1
        lane.rows[row] += 1
        lane.tickets.add(ticket)
        lane.quota -= 1
        alone = episode in self._histories and self._histories[episode].alone
        seed = self._settings.seed_of(episode)
        return {
            "ticket": ticket,
            "episode": episode,
            "seed": seed,
            "seat": episode % self._settings.seats,
            "alone": alone,
        }

    def _release(self, ticket: int) -> tuple[int, int]:
        episode, number = self._grants.pop(ticket)
        lane, row = self._lanes[number], episode % self._batch_size
        self._granted.remove(episode)
        self._rows[row] -= 1
        lane.rows[row] -= 1
        lane.tickets.remove(ticket)
        return episode, number

    def _end(self, episode: int) -> EpisodeKey:
        return self._key(episode, self._count(episode))

    def _count(self, episode: int) -> str:
        """Count the episode in the registry, which refuses to do so twice. Return its record id."""
        record_id = self._registry.end(episode)
        self._histories.pop(episode, None)
        self.unfinished -= 1
        return record_id

    def _key(self, episode: int, record_id: str) -> EpisodeKey:
        seats = self._settings.seats
        seat = episode % seats if seats > 1 else None
        return self._task, episode, self._settings.seed_of(episode), seat, record_id


def _probes_of(planned: int) -> set[int]:
    """Return the episodes to probe. A short plan has none, and is played to its end."""
    if planned <= _FIRST_PROBES:
        return set()
    gap = planned // _SPREAD_PROBES
    gap -= 1 - gap % 2  # odd, so that both even and odd episodes are probed
    return {*range(_FIRST_PROBES), *(planned - 1 - i * gap for i in range(_SPREAD_PROBES))}
