"""What a summary needs from a task's records, at 17 bytes each."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np

from lanewise.plan.gates import check_gates
from lanewise.results.record import Fault, Record
from lanewise.results.statistics import mean_with_interval, wilson_interval

ABANDONED = "abandoned"
_EPISODES_NAMED = 10
_RESULTS = {"win": "wins", "draw": "draws", "loss": "losses"}


def episodes_wanted(entry: dict[str, Any]) -> int:
    """Those before the early stop, if there was one."""
    return int(entry["stop"]["at"] if entry.get("stop") else entry["episodes"])


class Tally:
    def __init__(self, entry: dict[str, Any], score_errors: bool) -> None:
        self.entry = entry  # the task's, in run.json
        self.done = self.errors = self.steps = 0
        self.successes = self.measured = 0
        self._score_errors = score_errors
        self._episodes, self._rewards = array("q"), array("d")
        self._successes = array("b")  # -1 where it is not known
        self._reward_sum = 0.0
        self._digests: set[str | None] = set()
        self._games = {order: dict.fromkeys(_RESULTS.values(), 0) for order in ("first", "second")}
        self._faults: dict[str, dict[str, Any]] = {}

    @property
    def seats(self) -> int:
        return int(self.entry.get("seats", 1))

    @property
    def wanted(self) -> int:
        return episodes_wanted(self.entry)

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
            self._successes.append(
                0 if record.fault else -1 if record.success is None else record.success
            )
            self._reward_sum += reward

    @property
    def running_mean(self) -> float | None:
        """For a progress bar only: it is summed in order of arrival."""
        return self._reward_sum / len(self._rewards) if self._rewards else None

    @property
    def has_one_digest(self) -> bool:
        return self.done > 1 and len(self._digests) == 1

    def in_plan_order(self) -> tuple[Any, Any, Any]:
        """For each episode that is scored: its seed's number, its reward, and success or NaN."""
        order = np.argsort(self._episodes)
        successes = np.array(self._successes, float)[order]
        successes[successes < 0] = np.nan
        seeds = np.array(self._episodes)[order] // self.seats
        return seeds, np.array(self._rewards)[order], successes

    def summary(self) -> dict[str, Any]:
        seeds, in_plan_order, _ = self.in_plan_order()
        seeds = seeds if self.seats > 1 else None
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
        summary = {
            "planned": self.entry["episodes"],
            "done": self.done,
            "errors": self.errors,
            "scored": len(in_plan_order),
            "total_reward": mean_with_interval(in_plan_order, seeds),
            "success": success,
            **({"games": self._games} if self.seats > 1 else {}),
            "faults": sorted(self._faults.values(), key=lambda group: group["episodes"]),
        }
        if stop := self.entry.get("stop"):
            summary.update(stopped_at=stop["at"], stopped_by=stop["reason"])
            summary["success"] = success and {**success, "ci95": stop["ci95"]}
        if reference := self.entry.get("reference"):
            summary["reference"] = reference
        if rules := self.entry.get("require"):
            summary["gates"] = check_gates(rules, summary)
        return summary

    def _group(self, record: Record, fault: Fault) -> None:
        group = self._faults.setdefault(
            fault.fingerprint, {"fingerprint": fault.fingerprint, "count": 0, "episodes": []}
        )
        group["count"] += 1
        group["episodes"] = sorted([*group["episodes"], record.episode])[:_EPISODES_NAMED]
        if group["episodes"][0] == record.episode:
            group.update(code=fault.code, source=fault.source, message=fault.message)
            group.update(seed=record.seed, step=fault.step)
