"""Track the episodes of a pool's slots in the driver, so that they outlive any lane."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.driver.records import done_record, error_record
from lanewise.driver.registry import PlanRegistry
from lanewise.lanes.interface import Death
from lanewise.pool.commands import Command
from lanewise.pool.replays import ReplayFolder
from lanewise.store.record import Record
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.episodes import pool_grant
from lanewise_lanes.pool.messages import Event, Flags, Message
from lanewise_lanes.stepping.attempt import unplayed
from lanewise_lanes.wire.messages import Grant


class SlotEpisodes:
    """Tracks each slot's episode, and makes records. Slot `i` plays `i`, `i + size` and so on."""

    def __init__(
        self, task: str, rules: PoolRules, first: int, replays: ReplayFolder | None
    ) -> None:
        self.seats = self.dealt_seats = 1  # the game's; and those that episodes rotate through
        self.latest: dict[int, Grant] = {}
        self._task = task
        self._rules = rules
        self._replays = replays
        self._registry = PlanRegistry(rules.size)
        self._next = list(range(first, first + rules.size))
        self._playing: set[int] = set()
        self._stopped: dict[int, Flags] = {}
        self._lost: dict[int, Event] = {}  # failures that a new lane has yet to report
        self._unseen: dict[int, list[Record]] = {}  # by lane

    def note(self, command: Command, share: range) -> None:
        """Take in a reply's events, and give the command its records."""
        for event in command.reply["events"]:
            slot = share[event["row"]]
            if "outcome" in event or "failure" in event:
                command.records.append(self._end(slot, command.lane, event))
            else:
                self._start(slot, event["grant"])
        command.records += self._unseen.pop(command.lane, ())

    def is_playing(self, slot: int) -> bool:
        return slot in self._playing

    def state(self, share: range) -> Message:
        """Return what a lane must know to take over these slots."""
        return {
            "slots": [share.start, share.stop],
            "next_episodes": self._next[share.start : share.stop],
            "stopped": {r: self._stopped[s] for r, s in enumerate(share) if s in self._stopped},
            "failed": {r: self._lost[s] for r, s in enumerate(share) if s in self._lost},
        }

    def lose(self, lane: int, share: range, death: Death, pending: Iterable[Command]) -> None:
        """Fail every episode of a lost lane, including those that it was told to start."""
        for command in pending:
            for row, seed in command.message.get("seeds", {}).items():
                self._start(share[row], self._grant(self._next[share[row]], seed))
        attempts = {attempt.ticket: attempt for attempt in death.attempts}
        suspects = {suspect.ticket for suspect in death.suspects}

        def failure(row: int, grant: Grant) -> Event:
            failure, ticket = unplayed(grant, row, death.cause), grant["ticket"]
            if ticket in attempts:
                failure["steps"] = attempts[ticket].steps
                failure["total_reward"] = attempts[ticket].total_reward
            acting = ticket in suspects and death.in_step and not death.from_outside
            return {"row": row, "grant": grant, "failure": failure, "acting": acting}

        for row, slot in enumerate(share):
            if slot in self._playing and slot not in self._lost:
                self._lost[slot] = failure(row, self.latest[slot])
        for suspect in death.suspects:
            # Its auto-reset ended the lane. Starting it again would end the next one too.
            if (episode := suspect.ticket - 1) >= self._next[slot := share[suspect.slot]]:
                record = self._record(slot, lane, failure(suspect.slot, self._grant(episode)))
                self._unseen.setdefault(lane, []).append(record)
                self._next[slot] = episode + self._rules.size

    def _grant(self, episode: int, seed: int | None = None) -> Grant:
        return pool_grant(self._rules, episode, self.dealt_seats, seed)

    def _start(self, slot: int, grant: Grant) -> None:
        if slot in self._playing:
            self._registry.end(cut_off := self.latest[slot]["episode"])
            if self._replays is not None:
                self._replays.discard(cut_off)
        self._playing.add(slot)
        self._stopped.pop(slot, None)
        self._lost.pop(slot, None)
        self.latest[slot] = grant
        self._next[slot] = max(self._next[slot], grant["episode"] + self._rules.size)

    def _end(self, slot: int, lane: int, event: Event) -> Record:
        record = self._record(slot, lane, event)
        self._playing.discard(slot)
        self._lost.pop(slot, None)
        self._stopped[slot] = (
            record.terminated,
            record.truncated,
            record.fault and record.fault.code,
        )
        return record

    def _record(self, slot: int, lane: int, event: Event) -> Record:
        grant = event["grant"]
        seat = grant["seat"] if self.seats > 1 else None
        key = (
            self._task,
            grant["episode"],
            grant["seed"],
            seat,
            self._registry.end(grant["episode"]),
        )
        ending: Any = {**(event.get("outcome") or event["failure"]), "env_index": slot}
        record = (done_record if "outcome" in event else error_record)(key, ending, 1, lane)
        if self._replays is not None:
            self._replays.finish(record)
        return record
