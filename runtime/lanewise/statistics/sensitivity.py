"""Say how a task's score depends on each sampled setting, and where it is lowest.

One least-squares fit holds all the settings, so that the effect of one does not blur another's. A
range has a slope and a bend, since a score may fall at both of its ends. A list has a difference
for each value after its first. The 5% of error is shared among the settings, and then among each
one's terms, so all the intervals hold together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lanewise.settings.ranges import Band, Choices, Range, Ranges
from lanewise.statistics.distributions import t_quantile
from lanewise.statistics.intervals import ALPHA, mean_of_sample
from lanewise.statistics.metrics import Sample
from lanewise.store.summary import Bend, Effect, Region

_ROWS = 16_384  # that are fitted at once
_SAMPLES_PER_TERM, _FEWEST_OF_A_VALUE, _FEWEST_IN_REGION = 3, 3, 5
_MOST_REFITS = 8
_MARGIN = 2.5  # standard errors, or the smallest region would win by luck
_ROUNDING = 1e-9  # of the scores' spread


@dataclass(frozen=True)
class Stretch:
    """The score of the episodes in which a setting lay from `low` to `high`."""

    low: Any
    high: Any
    episodes: int
    mean: float | None
    ci95: list[float] | None
    all_equal: bool


@dataclass(frozen=True)
class _Setting:
    """One setting, with the point that each sample drew for it, and the band which that is in."""

    axis: Range | Choices
    points: Any
    bands: list[Band]
    band_of: Any

    @property
    def terms(self) -> int:
        if isinstance(self.axis, Range):
            return min(len(self.bands) - 1, 2)
        return len(self.bands) - 1 if self.counts().min() >= _FEWEST_OF_A_VALUE else 0

    def counts(self, rows: Any = slice(None), weights: Any = None) -> Any:
        return np.bincount(self.band_of[rows], weights, len(self.bands))

    def columns(self, rows: slice) -> Any:
        if isinstance(self.axis, Choices):
            return self.band_of[rows, None] == np.arange(1, len(self.bands))
        share = self.axis.shares(self.points[rows])
        return np.column_stack([share, 4 * share * (1 - share)][: self.terms])


def sensitivity(
    sample: Mapping[str, Any], scores: Sample, measure: str
) -> tuple[dict[str, Effect], Region | None]:
    """Return each setting's effect and, if any matters, the region with the lowest score."""
    settings, seed_of = _settings(sample, scores)
    values = np.bincount(seed_of, scores.values) / np.bincount(seed_of)
    all_equal = len(values) > 1 and values.min() == values.max()
    fits = {} if all_equal else _fit(settings, values)
    effects = {
        name: Effect(
            measure=measure, **(_effect(own, fits[name]) if name in fits else _unknown(all_equal))
        )
        for name, own in settings.items()
    }
    that_matter = {name: own for name, own in settings.items() if effects[name].matters}
    return effects, _worst_region(that_matter, values, scores, seed_of) if that_matter else None


def curves_of(sample: Mapping[str, Any], scores: Sample) -> dict[str, list[Stretch]]:
    """Return the score along each setting, whatever the others were."""
    settings, seed_of = _settings(sample, scores)

    def stretch(own: _Setting, number: int) -> Stretch:
        band, part = own.bands[number], _part(scores, (own.band_of == number)[seed_of])
        return Stretch(low=band.low, high=band.high, **_score(part))

    return {
        name: [stretch(own, number) for number in range(len(own.bands))]
        for name, own in settings.items()
    }


def _settings(sample: Mapping[str, Any], scores: Sample) -> tuple[dict[str, _Setting], Any]:
    """Return the settings, and each episode's row in them. A seed's games are one sample."""
    seeds, seed_of = np.unique(scores.seeds, return_inverse=True)
    ranges, settings = Ranges(sample), {}
    for (name, axis), points in zip(ranges.axes.items(), ranges.points(seeds).T, strict=True):
        bands = axis.bands(5 if len(seeds) < 300 else 10)
        band_of = np.searchsorted([band.start for band in bands[1:]], points, side="right")
        settings[name] = _Setting(axis, points, bands, band_of)
    return settings, seed_of


def _unknown(all_equal: bool) -> dict[str, Any]:
    effect = 0.0 if all_equal else None
    return {"effect": effect, "ci95": None, "all_equal": bool(all_equal), "matters": None}


def _fit(settings: Mapping[str, _Setting], values: Any) -> dict[str, Any]:
    """Return a row for each term of a setting: its estimate, and the ends of its interval."""
    terms = {name: count for name, own in settings.items() if (count := own.terms)}
    width = 1 + sum(terms.values())
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.ptp(values) if len(values) else 0.0
    if len(values) < _SAMPLES_PER_TERM * width or not np.isfinite(unit):
        return {}
    scores = (values - values[0]) / unit

    def blocks() -> Iterator[tuple[Any, Any]]:
        for start in range(0, len(scores), _ROWS):
            rows = slice(start, start + _ROWS)
            columns = [settings[name].columns(rows) for name in terms]
            yield np.column_stack([np.ones(len(scores[rows])), *columns]), scores[rows]

    products = sum(x.T @ np.column_stack([x, y]) for x, y in blocks())
    assert isinstance(products, np.ndarray)
    if np.linalg.matrix_rank(products[:, :-1]) < width:
        return {}
    inverse = np.linalg.inv(products[:, :-1])
    estimates, freedom = inverse @ products[:, -1], len(scores) - width
    # Scores spread more under some conditions than others, which MacKinnon and White's HC3 allows
    # for. It is too low where a few samples happen to agree, so the usual variance is its floor.
    robust, squares = np.zeros(width), 0.0
    for x, y in blocks():
        weights, errors = x @ inverse, y - x @ estimates
        leverage = np.minimum((weights * x).sum(1), 0.99)
        robust += np.square(errors / (1 - leverage)) @ np.square(weights)
        squares += errors @ errors
    error = np.sqrt(np.maximum(robust, np.diag(inverse) * squares / freedom)) + _ROUNDING
    fits, start = {}, 1
    for name, count in terms.items():
        own, start = slice(start, start + count), start + count
        reach = t_quantile(freedom, ALPHA / len(settings) / count) * error[own]
        fits[name] = unit * (estimates[own, None] + reach[:, None] * [0, -1, 1])
    return fits


def _effect(setting: _Setting, terms: Any) -> dict[str, Any]:
    clearness = np.abs(terms[:, 0]) / (terms[:, 2] - terms[:, 0])  # above 1, it leaves out 0
    found: dict[str, Any] = {"matters": bool(clearness.max() > 1)}
    shown = 0
    if isinstance(setting.axis, Choices):
        shown = int(clearness.argmax())
        found["between"] = [setting.axis.values[0], setting.axis.values[shown + 1]]
    else:
        found["between"] = setting.axis.values
        if len(terms) > 1:
            found["bend"] = Bend(effect=terms.item(1, 0), ci95=terms[1, 1:].tolist())
    return {**found, "effect": terms.item(shown, 0), "ci95": terms[shown, 1:].tolist()}


def _worst_region(
    settings: Mapping[str, _Setting], values: Any, scores: Sample, seed_of: Any
) -> Region | None:
    """Choose the region on every other seed, and score it on the rest, which cannot flatter it."""
    is_chosen_on = np.arange(len(values)) % 2 == 0
    scaled = (values - values[0]) / np.ptp(values)
    shortfalls = -scaled / scaled.std()
    kept = {name: np.ones(len(own.bands), bool) for name, own in settings.items()}

    def inside(but_for: str = "") -> Any:
        parts = [kept[name][own.band_of] for name, own in settings.items() if name != but_for]
        return np.logical_and.reduce([np.ones(len(values), bool), *parts])

    def refitted(name: str) -> tuple[float, str, Any]:
        rows = inside(name) & is_chosen_on
        gap, bands = _lowest_bands(settings[name], rows, shortfalls[rows])
        return gap, name, bands

    for _ in range(_MOST_REFITS):  # each time, of the setting that gains most, given the others
        _, name, bands = max(map(refitted, settings), key=lambda found: found[0])
        if (bands == kept[name]).all():
            break
        kept[name] = bands
    where = {
        name: _values_in(own, kept[name]) for name, own in settings.items() if not kept[name].all()
    }
    part = _part(scores, (inside() & ~is_chosen_on)[seed_of])
    if not (where and len(part)):
        return None
    elsewhere = _part(scores, (~inside() & ~is_chosen_on)[seed_of])
    rest = _score(elsewhere)["mean"]
    return Region(where=where, share=float(inside().mean()), elsewhere=rest, **_score(part))


def _lowest_bands(setting: _Setting, rows: Any, shortfalls: Any) -> tuple[float, Any]:
    """Return the mean shortfall that is surely reached in some bands, and the bands with most."""
    counts, sums = setting.counts(rows), setting.counts(rows, shortfalls)
    places = np.arange(len(counts))
    if isinstance(setting.axis, Choices):
        ranks = np.argsort(np.argsort(-sums / np.maximum(counts, 1), kind="stable"))
        options = ranks <= places[::-1, None]
    else:
        options = np.array(
            [(a <= places) & (places <= b) for a in places for b in places[a:][::-1]]
        )
    sizes = options @ counts  # the first option has every band
    gaps = options @ sums / np.maximum(sizes, 1) - _MARGIN / np.sqrt(np.maximum(sizes, 1))
    gaps[sizes < _FEWEST_IN_REGION] = -np.inf
    return gaps.max(), options[gaps.argmax()]


def _values_in(setting: _Setting, is_kept: Any) -> dict[str, Any]:
    bands = [band for band, is_in in zip(setting.bands, is_kept, strict=True) if is_in]
    if isinstance(setting.axis, Choices):
        return {"values": [band.low for band in bands]}
    return {"low": bands[0].low, "high": bands[-1].high}


def _part(scores: Sample, rows: Any) -> Sample:
    columns = {name: getattr(scores, name)[rows] for name in ("episodes", "seeds", "values")}
    return replace(scores, **columns)


def _score(part: Sample) -> dict[str, Any]:
    own = mean_of_sample(part)
    return {"episodes": len(part), "mean": own.mean, "ci95": own.ci95, "all_equal": own.all_equal}
