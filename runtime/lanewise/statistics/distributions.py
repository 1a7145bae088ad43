"""The few distributions that our tests and intervals need. The tests check them against SciPy."""

from __future__ import annotations

import math
from functools import cache

_TINY = 1e-300


def t_test_p(t: float, freedom: float) -> float:
    """Return the two-sided p-value of Student's t."""
    return _beta_share(freedom / 2, 0.5, freedom / (freedom + t * t), t * t / (freedom + t * t))


@cache
def t_quantile(freedom: float, p: float = 0.05) -> float:
    """Return the point of Student's t that has this two-sided p-value."""
    low, high = 0.0, 0.65 / p  # the point is below this at one degree of freedom, and with more
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if t_test_p(middle, freedom) > p else (low, middle)
    return low


def sign_test_p(better: int, worse: int) -> float:
    """Return the two-sided p-value of a sign test."""
    fewer, more = sorted([better, worse])
    return 1.0 if fewer == more else min(1.0, 2 * _beta_share(more, fewer + 1, 0.5, 0.5))


def fisher_p(successes_a: int, count_a: int, successes_b: int, count_b: int) -> float:
    """Return Fisher's exact two-sided p-value: the chance of all tables no likelier than this."""
    successes = successes_a + successes_b

    def log_chance(of_a: int) -> float:
        ways = _log_choose(count_a, of_a) + _log_choose(count_b, successes - of_a)
        return ways - _log_choose(count_a + count_b, successes)

    seen = log_chance(successes_a) + 1e-7  # so that rounding drops no table that is as likely
    tables = map(log_chance, range(max(0, successes - count_b), min(count_a, successes) + 1))
    return min(1.0, math.fsum(math.exp(each) for each in tables if each <= seen))


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _beta_share(a: float, b: float, x: float, rest: float) -> float:
    """Return the regularised incomplete beta function. `rest` is 1 - x, without rounding."""
    if not (x > 0 and rest > 0):
        return 1.0 if x > 0 else 0.0
    if x > (a + 1) / (a + b + 2):  # where the fraction below converges slowly
        return 1 - _beta_share(b, a, rest, x)
    # Its continued fraction, evaluated from the top down.
    value, above, below, n = 1.0, 1.0, 0.0, 0
    while abs(above * below - 1) > 1e-15:
        n += 1
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        term = top * x / ((a + n - 1) * (a + n))
        above, below = (1 + term / above) or _TINY, 1 / ((1 + term * below) or _TINY)
        value *= above * below
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * value)
