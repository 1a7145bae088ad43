"""From the records of a tournament's runs to its standings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from lanewise.statistics import ratings
from lanewise.statistics.totals import ABANDONED
from lanewise.store.record import Record
from lanewise.store.tournaments import FirstSeat, Pair, Rating, Share, Tournament

_POINTS = {"win": 1.0, "draw": 0.5, "loss": 0.0}
_AFTER_FORFEIT: dict[str | None, float] = {"agent": 0.0, "opponent": 1.0}
_LEAST_SHARE = 0.0005


class Pairing:
    """The games of one run's first seeds. `a` is its agent, and `b` its opponent."""

    def __init__(self, a: str, b: str, folder: str, seeds: int) -> None:
        self.a, self.b, self.folder = a, b, folder
        # All by seed and seat.
        self.first_movers_scores, self._scores = np.full((2, seeds, 2), np.nan)
        self._is_error, self._is_abandoned = np.zeros((2, seeds, 2), bool)
        self._digests: set[str | None] = set()

    def add(self, record: Record) -> None:
        if (game := divmod(record.episode, 2))[0] >= len(self._scores):
            return
        if record.fault:
            self._scores[game] = _AFTER_FORFEIT.get(record.forfeit, math.nan)
            self._is_error[game] = True
            self._is_abandoned[game] = record.fault.code == ABANDONED
        elif record.game:
            self._scores[game] = score = _POINTS[record.game["result"]]
            self.first_movers_scores[game] = score if record.game["moved_first"] else 1 - score
            if len(self._digests) <= 2:
                self._digests.add(record.digest)

    @property
    def scores(self) -> Any:
        """Those of `a`. A side that forfeited every game until the run gave up loses the rest."""
        played = self._scores[~self._is_abandoned]
        if played.size and self._is_error.all() and (played == played[0]).all():
            return np.full_like(self._scores, played[0])
        return self._scores

    def as_pair(self) -> Pair:
        scores = self.scores
        errors = scores[self._is_error]
        counts = scores == 1, scores == 0.5, scores == 0, errors == 0, errors == 1, np.isnan(errors)
        wins, draws, losses, of_a, of_b, unscored = (int(each.sum()) for each in counts)
        repeats = len(self._digests) <= 2 < wins + draws + losses - of_a - of_b
        return Pair(self.a, self.b, wins, draws, losses, of_a, of_b, unscored, repeats, self.folder)


def scores_of(names: Sequence[str], pairings: Sequence[Pairing]) -> ratings.Scores:
    """Return the scores among these agents, each pair's under its lower number first."""
    numbers, scores = {name: number for number, name in enumerate(names)}, {}
    for each in pairings:
        if each.a in numbers and each.b in numbers:
            a, b = numbers[each.a], numbers[each.b]
            scores[min(a, b), max(a, b)] = each.scores if a < b else 1 - each.scores
    return scores


def with_results(blank: Tournament, pairings: Sequence[Pairing]) -> Tournament:
    """Return the standings after these games. An agent without a scored game has no rating."""
    pairs = [each.as_pair() for each in pairings]
    found = replace(blank, pairs=[pair for pair in pairs if pair.games or pair.unscored])
    if not (names := sorted({name for pair in pairs if pair.games for name in (pair.a, pair.b)})):
        return found
    scores = scores_of(names, pairings)
    fit = ratings.ratings_of(len(names), scores)
    order = np.argsort(-fit.values.round(6), kind="stable").tolist()
    found.ratings = {names[n]: _rating(fit.values.item(n), fit.margins.item(n)) for n in order}
    found.unbounded = not fit.is_bounded
    if first := ratings.first_movers_score([each.first_movers_scores for each in pairings]):
        found.first_seat = FirstSeat(*first)
    found.cycles = [[names[n] for n in own] for own in ratings.cycles_in(len(names), scores)]
    if found.cycles:
        found.equilibrium = _mix(names, ratings.expected_scores(len(names), scores, fit.values))
        found.near_the_top = [name for name, own in found.equilibrium.items() if own.share]
        found.cycles.sort(key=lambda cycle: -sum(found.equilibrium[n].share for n in cycle))
    else:
        found.near_the_top = [names[n] for n in order if fit.near_the_top[n]]
    if not (found.partial or (found.cycles and found.near_the_top[1:])):
        found.best = found.near_the_top[0]
    return found


def _rating(value: float, margin: float) -> Rating:
    return Rating(value, None if math.isnan(margin) else [value - margin, value + margin])


def _mix(names: Sequence[str], expected: Any) -> dict[str, Share]:
    mix = ratings.equilibrium(expected)
    mix[mix < _LEAST_SHARE] = 0
    mix /= mix.sum()
    shares = zip(names, map(Share, mix.tolist(), (expected @ mix).tolist()), strict=True)
    return dict(sorted(shares, key=lambda own: (-round(own[1].share, 4), -round(own[1].score, 4))))
