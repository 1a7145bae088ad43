"""Which pairs of a tournament play, and how many seeds: all alike, or in rounds for the best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.statistics.ratings import Scores, point_ratings

Round = dict[tuple[int, int], int]
"""For each pair that plays, the seeds that it is to have played by the round's end."""

_MOST_WHO_ALL_MEET = 9


def full_round(agents: int, seeds: int) -> Round:
    """Return every pair, neighbours first, so that an agent that cannot play is found early."""
    return {(a, a + gap): seeds for gap in range(1, agents) for a in range(agents - gap)}


def picking_rounds(agents: int, seeds: int, most_seeds: int, scores: Scores) -> Iterator[Round]:
    """Yield rounds that share a quarter of a full round's games; each drops the worse half.

    The caller puts each round's games in `scores` before it asks for the next. A few agents get
    the games of a knockout instead, which are more.
    """
    budget = max(agents * (agents - 1) * seeds // 8, (agents - 1) * seeds)
    left = list(range(agents))
    for rounds_left in range((agents - 1).bit_length(), 0, -1):
        pairs = _meetings(left)
        more = max(budget // rounds_left // len(pairs), 1)
        budget -= more * len(pairs)
        yield {pair: min(len(scores.get(pair, ())) + more, most_seeds) for pair in pairs}
        if rounds_left > 1:
            left = _by_rating(left, point_ratings(agents, scores))[: -(-len(left) // 2)]


def _by_rating(agents: Sequence[int], ratings: Any) -> list[int]:
    return sorted(agents, key=lambda each: -round(ratings[each], 6))


def _meetings(order: Sequence[int]) -> list[tuple[int, int]]:
    """Return all pairs of a few agents. Of many, each meets eight, since a run has its own cost."""
    count = len(order)
    gaps = (
        range(1, count) if count <= _MOST_WHO_ALL_MEET else (1, 2, 2 + count // 8, 1 + count // 3)
    )
    met = ((order[at], order[(at + gap) % count]) for gap in gaps for at in range(count))
    return list(dict.fromkeys((min(pair), max(pair)) for pair in met))
