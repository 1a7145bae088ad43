"""Decide which lane plays which episode, and when an episode has its record.

There is no socket, clock or `await` here. An episode moves like this:

    waiting --deal--> leased, under a new ticket
    leased --outcome--------------------------------> done
    leased --its lane leaves, or nobody is to blame--> waiting
    leased --a call for several episodes failed------> waiting, to be played alone
    leased --its own fault---------------------------> waiting, or error after `retries`
    leased --killed from outside---------------------> waiting, or error after KILLS
    waiting --the task is abandoned------------------> error

Only an episode's current ticket counts, so a late or repeated message changes nothing.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from lanewise.driver.backlog import Backlog
from lanewise.driver.records import Naming, abandoned_record, done_record, error_record
from lanewise.driver.registry import PlanRegistry
from lanewise.results.record import Record
from lanewise.settings import Settings
from lanewise_lanes.rules import groups_for
from lanewise_lanes.wire.messages import Cause, Failure, Grant, Outcome

KILLS = 10
_KILLS_BEFORE_ALONE = 3

# The probes are the plan's first episodes, and a few spread over the rest. A task is hopeless if
# they all fail, whatever other episodes did. After a few errors, nothing else is dealt until then.
_FIRST_PROBES, _SPREAD_PROBES, _ERRORS_BEFORE_PROBING = 32, 8, 3


@dataclass
class _History:
    charged: int = 0
    kills: int = 0
    alone: bool = False


@dataclass
class _Lane:
    slots: int
    quota: float
    tickets: set[int] = field(default_factory=set)
    rows: Counter[int] = field(default_factory=Counter)


class Scheduler:
    def __init__(
        self,
        task: str,
        settings: Settings,
        batch_size: int,
        only: Sequence[int] | None = None,
        place: tuple[int, int] | None = None,
        expected_lanes: int = 0,
        shares_rows: bool = False,
    ) -> None:
        """With `only`, just those episodes of the plan are played, and all of them.

        A share of the plan is kept back for each of the `expected_lanes` that has not joined.
        With `shares_rows`, all lanes use one agent that keeps its state by row.
        """
        self.unfinished = settings.episode_count if only is None else len(only)
        self.has_kept = False
        self._shares_rows = shares_rows
        self._task = task
        self._expected_lanes = expected_lanes
        self._settings = settings
        self._batch_size = batch_size
        self._registry = PlanRegistry(batch_size, place)
        self._planned = settings.episode_count if only is None else 0
        self._backlog = Backlog(batch_size, self._is_waiting, self._planned, only or ())
        self._probes = _probes_of(self._planned)  # empty once one of them is done
        self._held: list[Record] = []
        self._errors = 0
        self._lanes: dict[int, _Lane] = {}
        self._tickets = count(1)
        self._leases: dict[int, tuple[int, int]] = {}  # ticket: episode, lane
        self._leased: set[int] = set()
        self._rows: Counter[int] = Counter()
        self._histories: dict[int, _History] = {}  # of episodes that have failed

    def keep(self, episode: int) -> None:
        """An earlier run has done this episode."""
        self._registry.keep(episode)
        self.unfinished -= 1
        self.has_kept = True
        self._probes.clear()

    def join(self, lane: int, slots: int) -> None:
        self._lanes[lane] = _Lane(slots, self._settings.recycle_after or float("inf"))

    def leave(self, lane: int) -> list[int]:
        """The lane's episodes wait again, uncharged. Returns the tickets that they had."""
        tickets = list(self._lanes[lane].tickets) if lane in self._lanes else []
        for ticket in tickets:
            self._backlog.add(self._release(ticket)[0])
        self._lanes.pop(lane, None)
        return tickets

    def is_spent(self, lane: int) -> bool:
        """The lane has played as many episodes as one may, and is to be replaced."""
        return lane in self._lanes and not (self._lanes[lane].quota or self._lanes[lane].tickets)

    def can_spare(self, lane: int) -> bool:
        """It has no episode and none waits, while another lane is there for any that fails."""
        return (
            not (lane in self._lanes and self._lanes[lane].tickets)
            and bool(self._leases)
            and not self.any_waits
        )

    @property
    def any_waits(self) -> bool:
        return any(self._backlog.first(row) is not None for row in list(self._backlog.rows))

    def episode_of(self, ticket: int) -> int | None:
        return self._leases[ticket][0] if ticket in self._leases else None

    def deal(self) -> dict[int, list[Grant]]:
        """New leases. Every lane's slots are filled before any gets the episodes to follow."""
        backlog, left = self._backlog, self.unfinished
        if self._probes and self._errors >= _ERRORS_BEFORE_PROBING:
            backlog = Backlog(self._batch_size, self._is_waiting, extra=self._probes)
        grants: dict[int, list[Grant]] = {}
        if self._shares_rows and (
            alone := [e for e, past in self._histories.items() if past.alone]
        ):
            if self._leases:  # its calls would leave their rows out
                return grants
            backlog = Backlog(self._batch_size, self._is_waiting, extra=[min(alone)])
        if not (self._lanes and backlog.rows):
            return grants
        share, odd = divmod(left, max(len(self._lanes), self._expected_lanes))
        with_room = [
            (n, lane) for n, lane in self._lanes.items() if len(lane.tickets) < 2 * lane.slots
        ]
        rounds = [(1, max(share, 1)), (1, share + bool(odd)), (2, share + bool(odd))]
        for depth, fair in rounds[: 2 if self._shares_rows else 3]:
            for number, lane in with_room:
                wanted = min(min(depth * lane.slots, fair) - len(lane.tickets), lane.quota)
                if wanted > 0 and backlog.rows:
                    for episode in self._choose(backlog, lane, int(wanted), depth):
                        grants.setdefault(number, []).append(self._lease(episode, number))
        return grants

    def finish(self, outcome: Outcome) -> Record | None:
        if outcome["ticket"] not in self._leases:
            return None
        episode, lane = self._release(outcome["ticket"])
        attempts = 1 + (self._histories[episode].charged if episode in self._histories else 0)
        if episode in self._probes:
            self._probes.clear()
        return done_record(self._end(episode), outcome, attempts, lane)

    def fail(self, failure: Failure) -> Record | None:
        if failure["ticket"] not in self._leases:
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

    def release(self, records: list[Record]) -> list[Record]:
        """The records that stand. Others are held back while the task may yet be abandoned."""
        if not self._probes:
            records, self._held = self._held + records, []
            return records
        self._held += [record for record in records if record.episode not in self._probes]
        return [record for record in records if record.episode in self._probes]

    @property
    def is_hopeless(self) -> bool:
        return (
            bool(self._probes and self.unrecorded)
            and not self._leases
            and all(map(self._registry.has_ended, self._probes))
        )

    @property
    def unrecorded(self) -> int:
        return self.unfinished + len(self._held)

    def abandon(self, why: Cause) -> Iterator[Record]:
        """A record for each episode that is left. Nothing may be leased."""
        assert not self._leases
        is_hopeless, held, self._held = self.is_hopeless, self._held, []
        self._lanes.clear()
        for each in held:
            naming = each.task, each.episode, each.seed, each.seat, each.record_id
            yield abandoned_record(naming, why) if is_hopeless else each
        while self._backlog.rows:
            for row in sorted(self._backlog.rows):
                if (episode := self._backlog.first(row)) is not None:
                    yield abandoned_record(self._end(episode), why)

    def _choose(self, backlog: Backlog, lane: _Lane, wanted: int, depth: int) -> Iterator[int]:
        """Episodes for the rows that are least occupied: in this lane, and then in all."""
        most = depth * groups_for(lane.slots, self._batch_size)

        def rank(row: int) -> list[tuple[int, int, int]]:
            has_room = not self._rows[row] if self._shares_rows else lane.rows[row] < most
            episode = backlog.first(row) if has_room else None
            return [] if episode is None else [(lane.rows[row], self._rows[row], episode)]

        ranked = [entry for row in list(backlog.rows) for entry in rank(row)]
        heapq.heapify(ranked)
        for _ in range(wanted):
            if not ranked:
                return
            episode = heapq.heappop(ranked)[2]
            yield episode
            for entry in rank(episode % self._batch_size):
                heapq.heappush(ranked, entry)

    def _is_waiting(self, episode: int) -> bool:
        return episode not in self._leased and not self._registry.has_ended(episode)

    def _lease(self, episode: int, number: int) -> Grant:
        ticket, lane, row = next(self._tickets), self._lanes[number], episode % self._batch_size
        self._registry.start(episode)
        self._leases[ticket] = episode, number
        self._leased.add(episode)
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
        episode, number = self._leases.pop(ticket)
        lane, row = self._lanes[number], episode % self._batch_size
        self._leased.remove(episode)
        self._rows[row] -= 1
        lane.rows[row] -= 1
        lane.tickets.remove(ticket)
        return episode, number

    def _end(self, episode: int) -> Naming:
        """Count the episode. Returns what names it in its record."""
        record_id = self._registry.end(episode)
        self._histories.pop(episode, None)
        self.unfinished -= 1
        seats = self._settings.seats
        seat = episode % seats if seats > 1 else None
        return self._task, episode, self._settings.seed_of(episode), seat, record_id


def _probes_of(planned: int) -> set[int]:
    """A short plan has none, and is simply played out."""
    if planned <= _FIRST_PROBES:
        return set()
    gap = planned // _SPREAD_PROBES
    gap -= 1 - gap % 2  # odd, in case what fails depends on an episode's being even
    return {*range(_FIRST_PROBES), *(planned - 1 - i * gap for i in range(_SPREAD_PROBES))}
