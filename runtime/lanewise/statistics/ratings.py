"""Ratings, the first mover's advantage, cycles and the equilibrium, from a tournament's games.

Agents are numbered from 0. A seed's games, in all pairs and both seats, are one sample.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from lanewise.statistics.distributions import sign_test_p, t_quantile

ELO = 400 / math.log(10)  # points in one unit of log odds

_RESAMPLES, _CELLS_AT_ONCE = 1000, 1 << 21
_SEEDS_OF_DOUBT = 4  # makes the least width that of the rule of three
_ALPHA = 0.05
_MOST_STEPS = 500
_COLDEST = 1e-6

Scores = Mapping[tuple[int, int], Any]
"""For each pair, the first agent's score by seed and seat: 1, 0.5 or 0, and NaN if it has none."""


@dataclass(frozen=True)
class Ratings:
    """Bradley-Terry ratings on the Elo scale, whose mean is 0."""

    values: Any
    margins: Any  # half of each 95% interval; NaN with one seed
    near_the_top: Any  # whether each is not shown to be below the highest
    is_bounded: bool  # False if some agents took no point from the others


def point_ratings(agents: int, scores: Scores) -> Any:
    return ELO * _fit(_bounded(_points(agents, scores))[0])


def ratings_of(agents: int, scores: Scores) -> Ratings:
    """Fit the ratings, and fit them again with a random weight on each seed (Rubin's bootstrap).

    No seed gets a weight of 0, so a resample never makes a rating infinite.
    """
    points = _points(agents, scores)
    padded, is_bounded = _bounded(points)
    strengths = _fit(padded)
    again = np.concatenate(
        [_fit(each + (padded - points), strengths) for each in _resampled(agents, scores)]
    )
    seeds = np.zeros(agents)
    for pair, own in scores.items():
        seeds[list(pair)] = np.maximum(seeds[list(pair)], _seeds_in(own))
    # Seeds that all agree show no spread, so the model's own variance sets a floor.
    model = np.linalg.inv(_curvature(padded, strengths)) - 1 / agents
    floor = _SEEDS_OF_DOUBT / np.maximum(seeds, _SEEDS_OF_DOUBT) if is_bounded else 1.0
    top = int(strengths.argmax())
    margins = _margins(again.var(0), floor * model.diagonal(), seeds)
    of_gaps = model.diagonal() + model[top, top] - 2 * model[top]
    gaps = _margins((again - again[:, [top]]).var(0), floor * of_gaps, seeds)
    is_below = strengths[top] - strengths > gaps
    for other in np.flatnonzero(points[:, top] == 0).tolist():
        # After a clean sweep the gap's size is unknown, but its sign may be plain.
        if (own := scores.get((min(top, other), max(top, other)))) is not None:
            is_below[other] |= sign_test_p(_seeds_in(own), 0) < _ALPHA
    return Ratings(ELO * strengths, ELO * margins, ~is_below, is_bounded)


def first_movers_score(scores: list[Any]) -> tuple[float, list[float] | None] | None:
    """Return the mean and its interval. Each array has a pair's first mover's scores, as `Scores`.

    Only seeds that were played out from both seats count, since there the players cancel.
    """
    totals, counts = np.zeros((2, max(map(len, scores), default=0)))
    for own in scores:
        means = own.mean(1)
        totals[: len(own)] += np.nan_to_num(means)
        counts[: len(own)] += np.isfinite(means)
    if not (seeds := np.count_nonzero(counts)):
        return None
    mean = totals.sum() / counts.sum()
    if seeds == 1:
        return float(mean), None
    spread = ((totals - mean * counts) ** 2).sum() / counts.sum() ** 2 * seeds / (seeds - 1)
    floor = _SEEDS_OF_DOUBT / seeds / (8 * counts.sum())
    margin = t_quantile(seeds - 1) * math.sqrt(max(spread, floor))
    return float(mean), [max(float(mean - margin), 0.0), min(float(mean + margin), 1.0)]


def cycles_in(agents: int, scores: Scores) -> list[list[int]]:
    """Return a shortest cycle of each tangle: each agent beats the next, and the last the first.

    Every win in it is significant with all pairs allowed for, so luck seldom makes a cycle.
    """
    beats = np.zeros((agents, agents), bool)
    needed = NormalDist().inv_cdf(1 - _ALPHA / max(len(scores), 1))
    for (a, b), own in scores.items():
        leads = np.nansum(own - 0.5, 1)
        if abs(lead := leads.sum()) > needed * math.sqrt(leads @ leads):
            beats[(a, b) if lead > 0 else (b, a)] = True
    reaches = _closure(beats)
    tangles = {tuple(np.flatnonzero(row).tolist()) for row in reaches & reaches.T}
    return [
        min((_way_back(beats, start) for start in tangle), key=len)
        for tangle in sorted(tangles)
        if len(tangle) > 1
    ]


def expected_scores(agents: int, scores: Scores, ratings: Any) -> Any:
    """Return each agent's score against each. Ratings stand in for games that a pair lacks."""
    points = _points(agents, scores)
    games = points + points.T
    return (points + (games.max() - games) * _chances(ratings / ELO)) / games.max()


def equilibrium(expected: Any) -> Any:
    """Return the mix of agents against which none expects more than half the points.

    It follows the logit equilibrium as its temperature falls, so equal agents get equal shares.
    """
    payoffs, logits, heat = expected - 0.5, np.zeros(len(expected)), 1.0

    def off_by(logits: Any) -> Any:
        return heat * logits - payoffs @ _softmax(logits)

    while (heat := heat * 0.8) > _COLDEST:
        for _ in range(_MOST_STEPS):
            if (size := np.linalg.norm(error := off_by(logits))) < heat * 1e-4:
                break
            mix = _softmax(logits)
            slope = heat * np.eye(len(mix)) - payoffs * mix + np.outer(payoffs @ mix, mix)
            step = np.linalg.solve(slope, error)
            while np.linalg.norm(off_by(logits - step)) > size:
                step /= 2
            logits = logits - step
    return _softmax(logits)


def _softmax(logits: Any) -> Any:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def _seeds_in(scores: Any) -> int:
    return int(np.isfinite(scores).any(1).sum())


def _points(agents: int, scores: Scores) -> Any:
    """Return the points that each agent took from each."""
    points = np.zeros((agents, agents))
    for (a, b), own in scores.items():
        points[a, b], points[b, a] = np.nansum(own), np.nansum(1 - own)
    return points


def _resampled(agents: int, scores: Scores) -> Iterator[Any]:
    """Yield stacks of `_points`, each with other weights on the seeds."""
    rng, seeds = np.random.default_rng(0), max(map(len, scores.values()))
    taken = {pair: np.nansum([own, 1 - own], 2) for pair, own in scores.items()}
    at_once = max(_CELLS_AT_ONCE // max(agents**2, seeds), 1)
    for done in range(0, _RESAMPLES, at_once):
        weights = rng.exponential(size=(seeds, min(at_once, _RESAMPLES - done)))
        points = np.zeros((weights.shape[1], agents, agents))
        for (a, b), own in taken.items():
            points[:, a, b], points[:, b, a] = own @ weights[: own.shape[1]]
        yield points


def _bounded(points: Any) -> tuple[Any, bool]:
    """Return points whose ratings are finite, and whether they were so already.

    An agent that won every game gets one draw more, shared among its opponents.
    """
    reaches = _closure(points > 0)
    are_apart = ~(reaches & reaches.T)
    return points + are_apart / (2 * (len(points) - 1)), not are_apart.any()


def _closure(leads_to: Any) -> Any:
    reaches = leads_to | np.eye(len(leads_to), dtype=bool)
    for _ in range(len(reaches).bit_length()):
        reaches = reaches.astype(np.float32) @ reaches.astype(np.float32) > 0
    return reaches


def _way_back(beats: Any, start: int) -> list[int]:
    """Return a shortest cycle through an agent that is on one."""
    paths, seen = [[start]], {start}
    for path in paths:
        if beats[path[-1], start]:
            break
        new = [each for each in np.flatnonzero(beats[path[-1]]).tolist() if each not in seen]
        seen.update(new)
        paths += [[*path, each] for each in new]
    return path


def _chances(strengths: Any) -> Any:
    powers = np.exp(strengths)
    return powers[..., :, None] / (powers[..., :, None] + powers[..., None, :])


def _curvature(points: Any, strengths: Any) -> Any:
    """Return the likelihood's curvature, with a term that holds the mean where it is."""
    chances, agents = _chances(strengths), points.shape[-1]
    weights = (points + points.swapaxes(-1, -2)) * chances * chances.swapaxes(-1, -2)
    return np.eye(agents) * weights.sum(-1)[..., None] - weights + 1 / agents


def _fit(points: Any, start: Any = 0.0) -> Any:
    """Return the most likely log strengths, for one table of points or a stack of them."""
    strengths, games = start + np.zeros(points.shape[:-1]), points + points.swapaxes(-1, -2)
    for _ in range(_MOST_STEPS):
        slope = (points - games * _chances(strengths)).sum(-1)
        step = np.linalg.solve(_curvature(points, strengths), slope[..., None])[..., 0]
        longest = np.abs(step).max(-1, keepdims=True)
        strengths = strengths + step / np.maximum(longest, 1)  # a full step could overshoot
        if longest.max() < 1e-5:
            break
    return strengths


def _margins(resampled: Any, floor: Any, seeds: Any) -> Any:
    """Return half of each 95% interval, from its variance among the resamples."""
    quantiles = {n: t_quantile(n - 1) if n > 1 else math.nan for n in set(seeds.tolist())}
    unbiased = resampled * (seeds + 1) / np.maximum(seeds - 1, 1)
    return np.array([quantiles[n] for n in seeds.tolist()]) * np.sqrt(np.maximum(unbiased, floor))
