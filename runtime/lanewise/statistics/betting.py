"""A confidence sequence for a mean, by betting against each value that it might have.

A bettor stakes a fraction of their wealth on each value lying above the tested mean. If that mean
is true, the game is fair, and their wealth ever grows by 1 / alpha with a chance of alpha at most
(Ville's inequality). So the means against which nobody has grown rich are an interval that holds at
every look. The stake is safe only if it is known how far a value can fall, which is the `room`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

FEWEST_UNBOUNDED = 50  # values, before their spread stands in for bounds
DEVIATIONS = 2.5  # the least room without bounds, in standard deviations of an episode

# Each bettor loses this fraction on the worst value. Bold ones win soonest on a wide gap, and
# careful ones on a narrow one, so the starting wealth is shared among them.
_FRACTIONS = 0.9 * 0.5 ** np.concatenate([np.arange(6) / 2, np.arange(3, 13)])
_SHARES = 0.75 ** np.arange(len(_FRACTIONS))
_SHARES /= _SHARES.sum()
# From x = -1 on, log(1 + f x) is at least the quartic that meets it at -1 and touches it at 0 and
# 1, since its fifth derivative is positive. So four sums of powers bound every bettor's wealth,
# against any mean, and no value is kept.
_TERMS = np.linalg.solve(
    [[-1, 1, -1, 1], [1, 0, 0, 0], [1, 1, 1, 1], [1, 2, 3, 4]],
    [np.log1p(-_FRACTIONS), _FRACTIONS, np.log1p(_FRACTIONS), _FRACTIONS / (1 + _FRACTIONS)],
)
_STEPS, _ROUNDS = np.linspace(0, 1, 33), 5  # of the search for an interval's end
_FARTHEST = 10  # rooms from the mean, beyond which an end is not looked for


def is_ruled_out(sums: Any, tested: Any, room: Any, alpha: float) -> Any:
    """Return whether the mean is shown to be above `tested`, or with a negative `room`, below it.

    `sums[k]` is the sum of the values' `k`th powers, from 0 to 4. No value is less than `tested -
    room`, or with a negative room, more. Each side gets half of `alpha`. Arrays are broadcast.
    """
    with np.errstate(all="ignore"):  # what overflows rules nothing out
        powers = [
            sum(math.comb(k, j) * sums[j] * (-tested) ** (k - j) for j in range(k + 1)) / room**k
            for k in range(1, 5)
        ]
        growth = np.stack(powers, axis=-1) @ _TERMS
        return np.exp(growth) @ _SHARES >= 2 / alpha


class MeanSequence:
    """Takes values one by one, and gives an interval for their mean that holds at every look."""

    def __init__(self) -> None:
        self._first = 0.0  # the rest is measured from it, so that a large mean costs no digits
        self._sums = [0.0] * 5
        self._lowest = self._highest = 0.0

    def add(self, value: float) -> None:
        if not self._sums[0]:
            self._first = value
        value, power = value - self._first, 1.0
        self._lowest, self._highest = min(self._lowest, value), max(self._highest, value)
        for k in range(5):
            self._sums[k] += power
            power *= value

    @property
    def deviation(self) -> float:
        count, total, squares = self._sums[:3]
        return math.sqrt(max(squares - total * total / count, 0) / count) if count else 0.0

    def within(self, bounds: tuple[float, float], alpha: float) -> list[float]:
        """Return the interval for values that can only lie within these bounds."""
        edges = [bound - self._first for bound in bounds]
        ends = [self._end(edge, edge, 0.0, alpha) for edge in edges]
        return [bound if end is None else end for end, bound in zip(ends, bounds, strict=True)]

    def unbounded(self, deviation: float, alpha: float) -> list[float] | None:
        """Return the interval, if there is one yet, for episodes with this standard deviation.

        It assumes that no value lies beyond both those seen and `DEVIATIONS` from the mean.
        """
        if self._sums[0] < FEWEST_UNBOUNDED or not deviation:
            return None
        least = DEVIATIONS * deviation
        reach = _FARTHEST * max(least, self._highest - self._lowest)
        low = self._end(-reach, self._lowest, least, alpha)
        high = self._end(reach, self._highest, least, alpha)
        return None if low is None or high is None else [low, high]

    def _end(self, farthest: float, edge: float, least_room: float, alpha: float) -> float | None:
        """Return the nearest mean that is ruled out, on the way to `farthest`, if there is one."""
        inside, outside = self._sums[1] / self._sums[0], farthest
        sign, end = math.copysign(1, inside - farthest), None
        for _ in range(_ROUNDS):
            with np.errstate(all="ignore"):
                tested = inside + (outside - inside) * _STEPS
                room = sign * np.maximum(sign * (tested - edge), least_room)
            is_out = is_ruled_out(self._sums, tested[1:], room[1:], alpha) & (room[1:] != 0)
            if not is_out.any():
                break
            inside, outside = tested[is_out.argmax() :][:2].tolist()
            end = self._first + outside
        return end
