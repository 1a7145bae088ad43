"""One measure's values over a task's episodes, and the test of two such samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.statistics.differences import paired, unpaired
from lanewise.statistics.intervals import mean_with_interval, wilson_interval


@dataclass(frozen=True)
class Sample:
    """Arrays with an entry for each episode that has a value, in plan order."""

    episodes: Any
    seeds: Any
    values: Any
    seats: int = 1
    is_rate: bool = False  # whether the values stand for true and false

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Any) -> Sample:
        return replace(
            self, episodes=self.episodes[rows], seeds=self.seeds[rows], values=self.values[rows]
        )

    def by_seed(self) -> Any:
        """Return a value for each seed, which in a game is the mean over its seats."""
        if self.seats == 1:
            return self.values
        places = np.unique(self.seeds, return_inverse=True)[1]
        return np.bincount(places, self.values) / np.bincount(places)

    def summary(self) -> dict[str, Any]:
        """Return `mean`, `std`, `ci95` and `measured`. The games of a seed are one sample."""
        found = mean_with_interval(self.values, self.seeds if self.seats > 1 else None)
        if self.is_rate and len(self):
            count = len(self.by_seed())
            found["ci95"] = wilson_interval(found["mean"] * count, count)
            found.pop("all_equal", None)
        return {**found, "measured": len(self)}


def partners(a: Sample, b: Sample) -> tuple[Sample, Sample]:
    """Return the episodes of each that have the same seed and seat in the other, in A's order."""
    if a.seats == b.seats == 1 and np.array_equal(a.seeds, b.seeds):
        return a, b
    seats = max(a.seats, b.seats)
    keys = [each.seeds.astype(np.int64) * seats + each.episodes % each.seats for each in (a, b)]
    _, of_a, of_b = np.intersect1d(keys[0], keys[1], return_indices=True)
    order = np.argsort(of_a)
    return a.take(of_a[order]), b.take(of_b[order])


def can_pair(a: Sample, b: Sample) -> bool:
    """Return whether at least half of the smaller sample's episodes have a partner."""
    return a.seats == b.seats and 2 * len(partners(a, b)[0]) >= min(len(a), len(b))


def difference(a: Sample, b: Sample, is_paired: bool) -> dict[str, Any] | None:
    """Test B against A, as `paired` or `unpaired` does. Return None if no values are left."""
    a, b = partners(a, b) if is_paired else (a, b)
    if not (len(a) and len(b)):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        test = paired if is_paired else unpaired
        return test(a.by_seed(), b.by_seed(), a.is_rate and b.is_rate)
