"""What a summary needs from a task's records, at 16 bytes each."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.results.record import Fault, Record
from lanewise.results.statistics import mean_with_interval, wilson_interval

ABANDONED = "abandoned"
_EPISODES_NAMED = 10
_RESULTS = {"win": "wins", "draw": "draws", "loss": "losses"}


class Tally:
    def __init__(self, planned: int, score_errors: bool, seats: int = 1) -> None:
        self.planned = planned
        self.seats = seats
        self.done = self.errors = self.steps = 0
        self.successes = self.measured = 0
        self._score_errors = score_errors
        self._episodes, self._rewards = array("q"), array("d")
        self._reward_sum = 0.0
        self._digests: set[str | None] = set()
        self._games = {order: dict.fromkeys(_RESULTS.values(), 0) for order in ("first", "second")}
        self._faults: dict[str, dict[str, Any]] = {}

    def add(self, record: Record) -> None:
        self.steps += record.steps
        reward = record.total_reward
        if record.fault is None:
            self.done += 1
            self.measured += record.success is not None
            self.successes += bool(record.success)
            if len(self._digests) < 2:
                self._digests.add(record.digest)
            if game := record.game:
                self._games["first" if game["moved_first"] else "second"][
                    _RESULTS[game["result"]]
                ] += 1
        else:
            self.errors += 1
            self._group(record, record.fault)
            scored = self._score_errors and record.fault.code != ABANDONED
            reward = record.fault.reward_so_far if scored else None
        if reward is not None:
            self._episodes.append(record.episode)
            self._rewards.append(reward)
            self._reward_sum += reward

    @property
    def running_mean(self) -> float | None:
        """For a progress bar only: it is summed in order of arrival."""
        return self._reward_sum / len(self._rewards) if self._rewards else None

    @property
    def has_one_digest(self) -> bool:
        return self.done > 1 and len(self._digests) == 1

    def has_seen(self, fault: Fault) -> bool:
        return fault.fingerprint in self._faults

    def summary(self) -> dict[str, Any]:
        in_plan_order = np.array(self._rewards)[np.argsort(self._episodes)]
        seeds = np.sort(self._episodes) // self.seats if self.seats > 1 else None
        success = None
        if self.measured:
            measured = self.measured + len(in_plan_order) - self.done
            # The games of one seed are one sample, whose variance is at most a single game's.
            samples = measured if seeds is None else len(np.unique(seeds))
            success = {
                "rate": self.successes / measured,
                "ci95": wilson_interval(self.successes * samples / measured, samples),
                "measured": measured,
            }
        return {
            "planned": self.planned,
            "done": self.done,
            "errors": self.errors,
            "scored": len(in_plan_order),
            "total_reward": mean_with_interval(in_plan_order, seeds),
            "success": success,
            **({"games": self._games} if self.seats > 1 else {}),
            "faults": sorted(self._faults.values(), key=lambda group: group["episodes"]),
        }

    def _group(self, record: Record, fault: Fault) -> None:
        group = self._faults.setdefault(
            fault.fingerprint, {"fingerprint": fault.fingerprint, "count": 0, "episodes": []}
        )
        group["count"] += 1
        group["episodes"] = sorted([*group["episodes"], record.episode])[:_EPISODES_NAMED]
        if group["episodes"][0] == record.episode:
            group.update(code=fault.code, source=fault.source, message=fault.message)
            group.update(seed=record.seed, step=fault.step)


@dataclass
class BatchCount:
    """Calls to the agent, and the live rows in them."""

    calls: int = 0
    live_rows: int = 0

    def summary(self, size: int) -> dict[str, Any] | None:
        if not self.calls:
            return None
        return {"size": size, "calls": self.calls, "fill": self.live_rows / (self.calls * size)}


def summarise(tallies: dict[str, Tally], how_it_ran: dict[str, Any]) -> dict[str, Any]:
    """`summary.json`'s content. `how_it_ran` has what records cannot tell."""
    return {
        "format": 1,
        "tasks": {name: tally.summary() for name, tally in tallies.items()},
        "partial": any(t.done + t.errors < t.planned for t in tallies.values()),
        "steps": sum(tally.steps for tally in tallies.values()),
        "seconds": how_it_ran.get("seconds", {"startup": None, "stepping": None}),
        "batches": how_it_ran.get("batches"),
        "warnings": how_it_ran.get("warnings", []),
    }
