"""Seeds that the user lists."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from lanewise.settings.kinds import is_whole
from lanewise_lanes.batch.seeds import SEED_LIMIT
from lanewise_lanes.errors import InputError


class SeedList:
    """Listed seeds, kept as ranges so that a long list takes no room."""

    def __init__(self, given: Any) -> None:
        self._ranges: list[range] = []
        for part in _ranges(given):
            if part.start < 0 or part.stop > SEED_LIMIT:
                bad = part.start if part.start < 0 else part.stop - 1
                what = "negative" if bad < 0 else "too large"
                raise InputError(f"--seeds: {bad} is {what}; seeds go from 0 to {SEED_LIMIT - 1}")
            if self._ranges and self._ranges[-1].stop == part.start:
                part = range(self._ranges.pop().start, part.stop)
            self._ranges.append(part)
        if not self._ranges:
            raise InputError("--seeds is empty; give seeds such as 0-9,20")
        for earlier, later in pairwise(sorted(self._ranges, key=lambda part: part.start)):
            if later.start < earlier.stop:
                raise InputError(f"--seeds has the duplicate {later.start}; list each seed once")
        self._starts = [0, *accumulate(map(len, self._ranges))]

    @classmethod
    def of(cls, given: Any) -> SeedList:
        return given if isinstance(given, SeedList) else cls(given)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, episode: int) -> int:
        index = bisect_right(self._starts, episode) - 1
        return self._ranges[index][episode - self._starts[index]]

    def __str__(self) -> str:
        return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in self._ranges)

    def extends(self, other: SeedList) -> bool:
        """Return whether this list starts with all the seeds of `other`, in the same order."""
        *whole, last = other._ranges
        if self._ranges[: len(whole)] != whole or len(self._ranges) == len(whole):
            return False
        own = self._ranges[len(whole)]
        return own.start == last.start and own.stop >= last.stop


def _ranges(given: Any) -> Iterable[range]:
    if isinstance(given, str):
        return [_parse(part) for part in given.split(",") if part.strip()]
    if isinstance(given, range) and given.step == 1:
        return [given] if given else []
    listed = given.tolist() if hasattr(given, "tolist") else given
    seeds = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(map(is_whole, seeds)):
        raise InputError('seeds must be a list of whole numbers, or text such as "0-9,20"')
    return [range(seed, seed + 1) for seed in map(int, seeds)]


def _parse(text: str) -> range:
    match = re.fullmatch(r"\s*(-?\d{1,20})\s*(?:[-\N{EN DASH}]\s*(\d{1,20})\s*)?", text)
    if match is None:
        raise InputError(f"--seeds: cannot read {text.strip()!r}; give seeds such as 0-9,20")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise InputError(f"--seeds: {first}-{last} runs backwards; write {last}-{first}")
    return range(first, last + 1)
