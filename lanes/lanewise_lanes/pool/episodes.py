"""Which episode each of a pool's rows is in, and what a step or a reset does to it.

A row is playing; or has ended, which its next step reports; or has stopped, and repeats its flags.
"""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Callable

from lanewise_lanes.batch import columns
from lanewise_lanes.batch.seeds import derived_seed
from lanewise_lanes.loading.job import PoolRules
from lanewise_lanes.pool.messages import Controls, Event, Flags, Message
from lanewise_lanes.simulators.interface import BaseSlice
from lanewise_lanes.stepping.attempt import Attempt, plain_info, unplayed
from lanewise_lanes.stepping.stepper import Stepper
from lanewise_lanes.system.faults import USER_ERRORS, cause_of
from lanewise_lanes.wire.messages import Grant
from lanewise_lanes.wire.tree import map_leaves


def pool_grant(rules: PoolRules, episode: int, seats: int, seed: int | None = None) -> Grant:
    """Return the grant for a pool's episode. `seats` is 1 unless an opponent plays."""
    if seed is None and rules.seed is not None:
        seed = derived_seed(rules.seed, episode // seats)
    seed_or_none: Any = seed
    return {
        "ticket": episode + 1,
        "episode": episode,
        "seed": seed_or_none,
        "seat": episode % seats,
        "alone": False,
    }


@dataclass
class Round:
    """What one command did. A row with no entry has a reward of 0 and no flags."""

    rewards: dict[int, float] = field(default_factory=dict)
    flags: dict[int, Flags] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    last_infos: dict[int, Any] = field(default_factory=dict)  # of episodes that finished
    rebuilds: int = 0


class Episodes:
    """Starts, steps and ends the episodes in one lane's rows of a pool."""

    controls: Controls

    def __init__(
        self, stepper: Stepper, slice_: BaseSlice, rules: PoolRules, seats: int, state: Message
    ) -> None:
        """Start from `state`, which is where the rows were if this lane replaces another."""
        self.group = stepper.groups.all[0]
        self.latest: dict[int, Attempt] = {}  # also when it has ended
        self.on_start: Callable[[int, int, Any], None] | None = None  # row, episode, options
        self._stepper = stepper
        self._slice = slice_
        self._rules = rules
        self._seats = seats
        self._next: list[int] = state["next_episodes"]
        self._stopped: dict[int, Flags] = state["stopped"]
        self._unreported: dict[int, Event] = state["failed"]

    def step(self, rows: list[int], actions: Any) -> Round:
        """Step `rows` and report their endings. If `actions` is None, only report endings."""
        done, playing = Round(), rows
        restarts = []
        if self._stopped or self._unreported:
            indices = [index for index, row in enumerate(rows) if row in self.group.attempts]
            playing = columns.take(rows, indices)
            actions = None if actions is None else columns.take(actions, indices)
            restarts = [row for row in rows if row in self._stopped and self._restarts(row, True)]
        if playing and actions is not None:
            self._stepper.advance(self.group, [{"rows": playing, "actions": actions}])
            rewards = self.group.table.rewards.tolist()
            done.rewards = {row: rewards[row] for row in playing}
            self._collect_endings(acting=True)
        if self._unreported or self._stopped:
            self._start(done, dict.fromkeys(restarts), {})
            self._report(done, set(rows).difference(restarts))
        return done

    def reset(self, seeds: dict[int, Any], options: dict[int, Any], shown: list[int]) -> Round:
        """Start an episode in each row of `seeds`. One that this cuts off has no record."""
        done = Round()
        for row in seeds:
            if row in self.group.attempts:
                self._stepper.release(self.group.attempts[row], spoiled=False)
            elif row in self._unreported:
                done.events.append(self._unreported.pop(row))
        self._start(done, seeds, options)
        self._report(done, set(seeds))
        done.flags.update({row: self._stopped[row] for row in shown if row in self._stopped})
        return done

    def _report(self, done: Round, rows: set[int]) -> None:
        """Report the endings among `rows`, and start the episodes that follow at once."""
        ended = {row: self._unreported.pop(row) for row in sorted(rows & self._unreported.keys())}
        for row, event in ended.items():
            if outcome := event.get("outcome"):
                _, done.rewards[row], info = self.latest[row].last
                self.latest[row].context.info = done.last_infos[row] = dict(info)
                self._stopped[row] = outcome["terminated"], outcome["truncated"], None
            else:
                done.rewards[row] = self._fault_reward(event["acting"])
                self._stopped[row] = False, True, event["failure"]["cause"]["code"]
        done.events += ended.values()
        done.flags.update({row: self._stopped[row] for row in rows & self._stopped.keys()})
        restarts = [row for row in ended if self._restarts(row, False)]
        for row in restarts:
            ended[row]["observation"] = self._last_observation(row, "outcome" in ended[row])
            if self.controls["infos"]:
                ended[row]["info"] = plain_info(done.last_infos.get(row, {}))
        self._start(done, dict.fromkeys(restarts), {})

    def _restarts(self, row: int, a_step_later: bool) -> bool:
        mode = self._rules.auto_reset
        wanted = self.controls["replace"] if self._stopped[row][2] else mode != "off"
        return wanted and (a_step_later or mode != "next_step")

    def _start(self, done: Round, seeds: dict[int, Any], options: dict[int, Any]) -> None:
        if not seeds:
            return
        stepper, assigned = self._stepper, []
        stepper.slots.close_spent()
        for row, seed in seeds.items():
            grant = pool_grant(self._rules, self._next[row], self._seats, seed)
            self._next[row] += self._rules.size
            done.events.append({"row": row, "grant": grant})
            had_fault = row in self._stopped and self._stopped.pop(row)[2] is not None
            done.rebuilds += had_fault and row not in stepper.slots.built
            if self.on_start is not None:
                self.on_start(row, grant["episode"], options.get(row))
            try:
                stepper.slots.claim(row)
            except USER_ERRORS as error:
                failure = unplayed(grant, row, cause_of(error, "build_error", "env"))
                self._unreported[row] = {
                    "row": row,
                    "grant": grant,
                    "failure": failure,
                    "acting": False,
                }
                continue
            self.latest[row] = stepper.occupy(self.group, row, row, grant)
            assigned.append(self.latest[row])
        stepper.reset(assigned, options)
        self._collect_endings(acting=False)

    def _collect_endings(self, acting: bool) -> None:
        stepper, table = self._stepper, self.group.table
        while stepper.outcomes or stepper.failures:
            ending: Any = (stepper.outcomes or stepper.failures).pop()
            row = ending["env_index"]
            attempt = self.latest[row]
            event = self._unreported[row] = {"row": row, "grant": attempt.grant}
            if "cause" in ending:
                event["failure"] = ending
                event["acting"] = acting and not ending.get("by_opponent")
            else:
                event["outcome"] = ending
                with suppress(*USER_ERRORS):  # some environments end on None
                    table.write(row, attempt.last[0])
            table.write_mask(row, None)

    def _fault_reward(self, acting: bool) -> float:
        reward = self.controls["fault_reward"]
        if self._slice.seats == 1:
            return reward or 0.0
        return 0.0 if not acting else self._slice.loss_reward if reward is None else reward

    def _last_observation(self, row: int, finished: bool) -> Any:
        if finished:
            return self.latest[row].last[0]
        return map_leaves(self.group.table.observations, lambda leaf: copy.copy(leaf[row]))
