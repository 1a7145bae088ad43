"""Deal whole waves, for a simulator whose slots cannot be seeded apart. There is no I/O here.

Wave `w` of size `n` is episodes `w * n` to `w * n + n - 1`. What one slot draws may depend on what
all the others do, so a wave is always played whole, with the agent in every slot. An episode that
needs no record, as it has one or lies beyond the plan, is played by a stand-in.

For the same reason, any failure has the whole wave played again. On its last attempt, the episodes
that fail become errors, and the others are done.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from lanewise.driver.backlog import Backlog
from lanewise.driver.records import done_record, error_record
from lanewise.driver.scheduler import KILLS, Scheduler
from lanewise.settings import Settings
from lanewise.store.record import Record
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.wire.messages import Failure, Grant, Outcome


@dataclass
class _Attempt:
    """One try at a wave, and the endings that its lane has reported, by ticket."""

    wave: int
    lane: int
    tickets: list[int]  # with the stand-ins'
    grants: dict[int, Grant]  # of the episodes that need a record
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)


class WaveScheduler(Scheduler):
    """A lane reports all of a wave's endings at once, so they are judged in `final_records`."""

    def __init__(
        self,
        task: str,
        settings: Settings,
        rows: int,
        only: Sequence[int] | None = None,
        place: tuple[int, int] | None = None,
        gained: int = 0,
    ) -> None:
        super().__init__(task, settings, 1, only, place, gained)
        self._size = rows  # of a wave
        self._wanted = range(settings.episode_count) if only is None else frozenset(only)
        self._attempts: dict[int, _Attempt] = {}  # by wave
        self._by_ticket: dict[int, _Attempt] = {}
        self._charged: Counter[int] = Counter()  # by wave, as are the kills
        self._kills: Counter[int] = Counter()

    def leave(self, lane: int) -> list[int]:
        tickets = []
        for attempt in self._attempts_on(lane):
            tickets += attempt.tickets
            self._put_back(attempt)
        super().leave(lane)
        return tickets

    @property
    def has_work(self) -> bool:
        return self._any_waits() or any(len(self._attempts_on(lane)) > 1 for lane in self._lanes)

    def recalls(self) -> dict[int, tuple[int, float | None]]:
        idle = sum(bool(lane.quota and not lane.tickets) for lane in self._lanes.values())
        recalls: dict[int, tuple[int, float | None]] = {}
        for number, lane in self._lanes.items() if idle and not self._any_waits() else ():
            if idle and len(self._attempts_on(number)) > 1:
                idle -= 1
                if not lane.is_asked:
                    recalls[number], lane.is_asked = (self._size, None), True
        return recalls

    def take_back(self, lane: int, tickets: Sequence[int], slots: int | None = None) -> None:
        if (own := self._lanes.get(lane)) is not None:
            own.is_asked = False
            for attempt in self._attempts_on(lane):
                if attempt.tickets[0] in tickets:
                    own.quota += self._size
                    self._put_back(attempt)

    def deal(self) -> dict[int, list[Grant]]:
        """Give every lane a wave, and then one more for its queue."""
        backlog = self._backlog
        if self._is_probing:
            backlog = Backlog(1, self._is_waiting, extra=self._probes)
        grants: dict[int, list[Grant]] = {}
        for depth in (0, 1):
            for number, lane in self._lanes.items():
                if (episode := backlog.first(0)) is None or (self.shares_rows and self._attempts):
                    return grants
                if lane.quota and len(self._attempts_on(number)) == depth:
                    grants.setdefault(number, []).extend(self._grant_wave(episode, number))
        return grants

    def finish(self, outcome: Outcome) -> None:
        if attempt := self._by_ticket.get(outcome["ticket"]):
            attempt.outcomes[outcome["ticket"]] = outcome

    def fail(self, failure: Failure) -> None:
        if attempt := self._by_ticket.get(failure["ticket"]):
            attempt.failures[failure["ticket"]] = failure

    def final_records(self, records: list[Record]) -> list[Record]:
        for attempt in list(self._attempts.values()):
            if attempt.outcomes or attempt.failures:
                records += self._judge(attempt)
        return super().final_records(records)

    def _judge(self, attempt: _Attempt) -> list[Record]:
        wave, retries = attempt.wave, self._settings.retries
        blames = {failure["blame"] for failure in attempt.failures.values()}
        if "outside" in blames:
            self._kills[wave] += 1
        elif blames and "nobody" not in blames:
            self._charged[wave] += 1
        has_tries = self._charged[wave] <= retries and self._kills[wave] <= retries + KILLS
        if has_tries and (blames or len(attempt.outcomes) < self._size):
            self._put_back(attempt)
            return []
        failed, kills = self._charged.pop(wave, 0), self._kills.pop(wave, 0)
        records, lane, tries = [], attempt.lane, failed + has_tries
        self._forget(attempt)
        self.unfinished -= len(attempt.grants)
        for ticket, grant in attempt.grants.items():
            episode = grant["episode"]
            key = self._task, episode, grant["seed"], None, self._registry.end(episode)
            if outcome := attempt.outcomes.get(ticket):
                if episode in self._probes:
                    self._probes.clear()
                records.append(done_record(key, outcome, tries, lane))
                continue
            # A lane that dies takes with it the episodes that had ended, too.
            failure = attempt.failures.get(ticket) or {
                **next(iter(attempt.failures.values())),
                "steps": 0,
                "total_reward": 0.0,
                "env_index": episode % self._size,
            }
            self._errors += 1
            records.append(error_record(key, failure, failed + kills, lane))
        return records

    def _grant_wave(self, member: int, number: int) -> list[Grant]:
        """Start an attempt. The books are kept for all its episodes at once, as there are many."""
        wave, lane = member // self._size, self._lanes[number]
        episodes = range(wave * self._size, (wave + 1) * self._size)
        tickets = list(islice(self._tickets, self._size))
        grants: list[Grant] = [
            {"ticket": ticket, "episode": episode, "seed": seed, "seat": 0, "alone": False}
            for ticket, episode, seed in zip(tickets, episodes, self._seeds(episodes), strict=True)
        ]
        own = {}
        for episode, grant in zip(episodes, grants, strict=True):
            if episode in self._wanted and not self._registry.has_ended(episode):
                own[grant["ticket"]] = grant
                self._grants[grant["ticket"]] = episode, number
            else:
                grant["stands_in"] = True
        self._granted.update(episodes)
        lane.tickets.update(own)
        lane.quota = max(lane.quota - len(own), 0)
        attempt = self._attempts[wave] = _Attempt(wave, number, tickets, own)
        self._by_ticket.update(dict.fromkeys(tickets, attempt))
        return grants

    def _seeds(self, episodes: range) -> list[int]:
        """Return a wave's seeds. Those beyond a list of seeds follow from its first."""
        settings = self._settings
        listed = range(episodes.start, len(settings.seeds or ()) or episodes.stop)[: self._size]
        seeds = list(map(settings.seed_of, listed))
        return seeds + [derived_seed(seeds[0], slot) for slot in range(len(seeds), self._size)]

    def _attempts_on(self, lane: int) -> list[_Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.lane == lane]

    def _put_back(self, attempt: _Attempt) -> None:
        self._forget(attempt)
        for grant in attempt.grants.values():
            self._backlog.add(grant["episode"])

    def _forget(self, attempt: _Attempt) -> None:
        first = attempt.wave * self._size
        del self._attempts[attempt.wave]
        self._granted.difference_update(range(first, first + self._size))
        self._lanes[attempt.lane].tickets.difference_update(attempt.grants)
        for ticket in attempt.tickets:
            del self._by_ticket[ticket]
            self._grants.pop(ticket, None)
