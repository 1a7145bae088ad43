"""Find where two runs' traces part, and whose doing that is.

The environment answers for a difference only while it was given the same actions, and the agent
only while it saw the same observations. A crossed pair has both to its end, since one side was made
to follow the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from lanewise.calls.explaining import likeness
from lanewise.calls.explaining.likeness import Likeness
from lanewise.calls.explaining.traces import Column, Trace, common_side
from lanewise.text import count

# A difference is real if it comes at once: above what rounding gives, and far above any before it.
_LEAST_REAL, _JUMP = 1e-8, 1000
_LAST_BITS, _LAST_BITS_OF_A_NETWORK = 4, 64  # in units of the last place
_ROUNDED_PIXELS = 0.01  # the share that a renderer may put one level apart
_FEWEST_TELLING, _MOST_DELAY = 3, 4  # steps

_OPENINGS = {
    "start": "The episodes start differently",
    "physics": "The physics differ",
    "observation": "The observations differ",
    "reward": "The rewards differ",
    "agent": "The agents differ",
}


@dataclass(frozen=True)
class Finding:
    """One way in which the runs differ, and where it first shows."""

    cause: str
    episode: int
    step: int
    """0 is the reset. An action has the step of the observation that it answers."""
    key: str
    sentence: str
    size: float | None = None
    """The largest difference of a number there, if the values were kept."""
    is_rounding: bool = False
    """Whether it begins in the last bits."""
    is_certain: bool = True
    """False if only an experiment can rule out another cause."""
    images: tuple[Any, Any] | None = field(default=None, repr=False, compare=False)
    """A's and B's, by height, width and channel, if the key holds an image."""

    @property
    def is_of_ending(self) -> bool:
        return self.cause == "reward" and self.key != "reward"


@dataclass(frozen=True)
class Pair:
    """One episode's traces. With a `script`, which is one of the two, the other followed it."""

    episode: int
    a: Trace
    b: Trace
    script: Trace | None = None

    @property
    def rows(self) -> int:
        return min(self.a.steps, self.b.steps) + 1

    @cached_property
    def rows_on_same_actions(self) -> int:
        if self.script:
            return self.rows
        return min(self.rows, 1 + self._equal_rows(self.a.actions, self.b.actions, False))

    @cached_property
    def rows_on_same_observations(self) -> int:
        return self._equal_rows(self.a.observations, self.b.observations, bool(self.script))

    def _equal_rows(self, a: dict[str, Column], b: dict[str, Column], is_scripted: bool) -> int:
        rows = self.rows if a.keys() == b.keys() else 0
        for key in a.keys() & b.keys():
            differs = a[key].differs_from(b[key])
            if self.script and is_scripted and a[key].layout == b[key].layout:
                differs[: self.script.observations[key].whole_rows] = False
            rows = min([rows, *np.flatnonzero(differs)[:1].tolist()])
        return rows


class _Series:
    """One key in both traces of a pair, over the rows that can be compared."""

    def __init__(self, pair: Pair, key: str, a: Column, b: Column, rows: int, side: int) -> None:
        self.pair, self.key, self.columns = pair, key, (a, b)
        self.differs = a.differs_from(b)[:rows]
        kept = min(rows, len(a.values), len(b.values))
        self.a, self.b = a.thinned_to(side)[:kept], b.thinned_to(side)[:kept]
        self.is_image = likeness.is_image(a.shape) and likeness.is_image(b.shape)
        self.is_alike = a.shape == b.shape and not (a.is_text or b.is_text)
        self.is_float = self.is_alike and self.a.dtype.kind == self.b.dtype.kind == "f"

    @property
    def first(self) -> int | None:
        return int(self.differs.argmax()) if self.differs.any() else None

    @cached_property
    def gaps(self) -> Any:
        """The absolute differences, with a row for each step whose values were kept."""
        if not (self.is_alike and len(self.a)):
            return np.zeros((0, 1))
        gaps = np.abs(self.a.astype(float) - self.b)
        gaps[(self.a == self.b) | ((self.a != self.a) & (self.b != self.b))] = 0
        return np.nan_to_num(gaps, nan=np.finfo(float).max).reshape(len(gaps), -1)

    @cached_property
    def shares(self) -> Any:
        """Each row's largest gap, as a share of the largest value. Only floats have any."""
        shares = np.zeros(self.pair.rows)
        if self.is_float and len(self.a):
            sizes = np.nan_to_num(np.abs(self.a), posinf=0).reshape(len(self.a), -1).max(1)
            scale = np.maximum.accumulate(sizes.astype(float)).clip(np.median(sizes))
            shares[: len(scale)] = np.nan_to_num(self.gaps.max(1) / scale.clip(1e-30))
        return shares

    def first_real(self, noise: Any, last_bits: int = _LAST_BITS) -> int | None:
        """Return the first step that rounding cannot explain. `noise` is `shares`, for all keys."""
        before = np.concatenate([[0], np.maximum.accumulate(noise)])
        for step in np.flatnonzero(self.differs).tolist():
            if self.is_float and step < len(self.a) and self.shares[step]:
                bits = last_bits * float(np.finfo(self.a.dtype).eps)
                if self.shares[step] > max(bits, _LEAST_REAL, _JUMP * before[step]):
                    return int(step)
            elif not (before[step + 1] or self._is_drawn_alike(step)):
                return int(step)
        return None

    def finding(self, cause: str, step: int, how: str = "", is_rounding: bool = False) -> Finding:
        """Describe the difference at this step. `how` is what was recognised, if anything."""
        size = float(self.gaps[step].max()) or None if step < len(self.gaps) else None
        given = "given the same observations, " if cause == "agent" else ""
        if step and cause in ("physics", "reward"):
            given = "given the same actions, "
        where = f"at step {step} of episode {self.pair.episode}"
        what = f"in B, {self.key} {how}" if how else f"{given}{self._values(step, size)} {where}"
        opening = _OPENINGS[cause] + (" only in the last bits" if is_rounding else "")
        images = None
        if self.is_image and step < len(self.a):
            a, b = self.as_images()
            images = a[step], b[step]
        text = f"{opening}: {what}"
        return Finding(
            cause, self.pair.episode, step, self.key, text, size, is_rounding, True, images
        )

    def as_images(self) -> tuple[Any, Any]:
        a, b = self.columns
        return likeness.as_images(self.a, a.shape), likeness.as_images(self.b, b.shape)

    def _is_drawn_alike(self, step: int) -> bool:
        if not (self.is_image and self.a.dtype == self.b.dtype == np.uint8) or step >= len(
            self.gaps
        ):
            return False
        return bool(self.gaps[step].max() == 1 and self.gaps[step].mean() <= _ROUNDED_PIXELS)

    def _values(self, step: int, size: float | None) -> str:
        if all(column.is_text for column in self.columns) and step < len(self.a):
            return f"{self.key} is {self.a[step]!r:.200} in A and {self.b[step]!r:.200} in B"
        if size is None:
            return f"{self.key} differs"
        gaps = self.gaps[step]
        if self.is_image or any(column.side for column in self.columns):
            return f"{np.mean(gaps > 0):.1%} of {self.key} differs, by up to {size:.3g},"
        at = np.unravel_index(gaps.argmax(), self.a.shape[1:]) if self.a.ndim > 1 else ()
        entry = f"[{', '.join(map(str, at))}]" if len(gaps) > 1 else ""
        return f"{self.key}{entry} is {self.a[step][at]!s} in A and {self.b[step][at]!s} in B"


def findings_in(pairs: Sequence[Pair]) -> list[Finding]:
    """Return the earliest finding of each cause, with real changes before rounding."""
    with np.errstate(all="ignore"):  # the values may be anything
        found = [*_of_environment(pairs), *_of_agent(pairs)]
    order = list(_OPENINGS)
    found.sort(key=lambda f: (f.is_rounding, f.episode, f.step, order.index(f.cause)))
    earliest: dict[str, Finding] = {}
    for each in found:
        earliest.setdefault(each.cause, each)
    if "start" in earliest:  # which is enough to rescale a vector's first values
        return [
            each for each in earliest.values() if each.is_certain or each.cause != "observation"
        ]
    return list(earliest.values())


def growth(pairs: Sequence[Pair]) -> tuple[int, int, float] | None:
    """Return the episode, step and size of the largest gap between observations, if any."""
    found = []
    with np.errstate(all="ignore"):
        for pair in pairs:
            for own in _series_of([pair], "observations", "rows").values():
                if own[0].is_float and len(gaps := own[0].gaps.max(1)) and gaps.any():
                    found.append((pair.episode, int(gaps.argmax()), float(gaps.max())))
    return max(found, key=lambda each: each[2], default=None)


def _series_of(pairs: Sequence[Pair], kind: str, reach: str) -> dict[str, list[_Series]]:
    """Return each pair's series by key. `reach` names the property that says how many rows."""
    both = [(pair, getattr(pair.a, kind), getattr(pair.b, kind)) for pair in pairs]
    series: dict[str, list[_Series]] = {}
    for pair, a, b in both:
        for key in sorted(a.keys() & b.keys()):
            name = key if kind == "observations" and key else f"{kind[:-1]}.{key}".rstrip(".")
            side = common_side([a[key], b[key]])
            own = _Series(pair, name, a[key], b[key], getattr(pair, reach), side)
            series.setdefault(name, []).append(own)
    return series


def _of_agent(pairs: Sequence[Pair]) -> Iterator[Finding]:
    for series in _series_of(pairs, "actions", "rows_on_same_observations").values():
        for own in series:
            if (first := own.first) is not None:
                # A network's rounding does not add up, so each step is judged by itself.
                step = own.first_real(np.zeros(own.pair.rows), _LAST_BITS_OF_A_NETWORK)
                found = own.finding("agent", first if step is None else step, "", step is None)
                seen = [*own.pair.a.observations.values(), *own.pair.b.observations.values()]
                is_checked = all(found.step < len(column.checksums) for column in seen)
                yield replace(found, is_certain=is_checked)


def _of_environment(pairs: Sequence[Pair]) -> Iterator[Finding]:
    """Set aside what only looks different. Any other difference may be one of the state."""
    if pairs[0].a.digest != pairs[0].b.digest:  # else one has only had room for more keys
        yield from _lone_keys(pairs[0])
    by_key, others = _series_of(pairs, "observations", "rows_on_same_actions"), []
    parted = {pair.episode: pair.rows for pair in pairs}  # the step from which the states differ
    for series in by_key.values():
        found = list(_recognised(series))
        yield from found
        for each in found[1:]:
            parted = dict.fromkeys(parted, each.step)
        others += [] if found else series
    rewards = [_rewards_of(pair) for pair in pairs]
    noise = {own.pair.episode: own.shares for own in rewards}
    for own in others:
        noise[own.pair.episode] = np.maximum(noise[own.pair.episode], own.shares)
    for own in rewards:  # a reward that really differs hides no change of the state
        if own.first_real(noise[own.pair.episode]) is not None:
            shares = [each.shares for each in others if each.pair is own.pair]
            noise[own.pair.episode] = np.max([own.shares * 0, *shares], axis=0)
    differing = [(first, own) for own in others if (first := own.first) is not None]
    is_view = bool(differing) and _is_only_the_view(differing, others, rewards)
    for first, own in differing:
        real = own.first_real(noise[own.pair.episode])
        step = first if real is None else real
        cause = "observation" if is_view else "physics" if step else "start"
        is_certain = is_view or max(len(each.differs) for each in rewards) > step + _FEWEST_TELLING
        yield replace(own.finding(cause, step, "", real is None), is_certain=is_certain)
        if not is_view:
            parted[own.pair.episode] = min(parted[own.pair.episode], first)
    yield from _of_rewards([_rewards_of(pair, parted[pair.episode]) for pair in pairs], differing)
    for pair in pairs:
        if min(parted[pair.episode], pair.rows_on_same_actions) >= pair.rows:
            yield from _of_ending(pair)


def _lone_keys(pair: Pair) -> Iterator[Finding]:
    for key in sorted(pair.a.observations.keys() ^ pair.b.observations.keys())[:1]:
        a, b = (", ".join(sorted(own.observations)) or "no keys" for own in (pair.a, pair.b))
        text = f"{_OPENINGS['observation']}: A's have {a:.200}, and B's have {b:.200}"
        yield Finding("observation", pair.episode, 0, key or "observation", text)


def _recognised(series: list[_Series]) -> Iterator[Finding]:
    """Yield how B shows this key, if that is recognised, and then any step at which that fails."""
    if (first := next((own for own in series if own.first is not None), None)) is None:
        return
    step = first.first or 0
    a, b = first.columns
    series = [
        own
        for own in series
        if (own.columns[0].layout, own.columns[1].layout) == (a.layout, b.layout)
    ]
    rows = max(len(own.a) for own in series)
    how = _likeness(series, rows) or _delay(series)
    if a.layout != b.layout:
        words = [how.description] if (how := how or _likeness(series, 1)) else []
        words.append(f"is {_layout(b)}, where A's is {_layout(a)}")
        yield first.finding("observation", step, " and ".join(words))
    elif how:
        is_certain = rows > 1 or not how.fits_other_starts
        yield replace(first.finding("observation", step, how.description), is_certain=is_certain)
    elif (how := _likeness(series, 1)) and not how.fits_other_starts:
        yield first.finding("observation", step, how.description)
        step = next(each for each in range(1, rows + 1) if not _likeness(series, each + 1))
        own = next((e for e in series if len(e.a) > step and not _likeness([e], step + 1)), first)
        text = (
            f"{own.key} also differs in another way, at step {step} of episode {own.pair.episode}"
        )
        text = f"{_OPENINGS['physics']}: given the same actions, {text}"
        yield Finding("physics", own.pair.episode, step, own.key, text)


def _likeness(series: list[_Series], rows: int) -> Likeness | None:
    """Return what fits the first rows of all the episodes that were kept as fully as the first."""
    first, (a, b) = series[0], series[0].columns
    if a.is_text or b.is_text or not len(first.a):
        return None
    if first.is_image:
        shapes = first.a.shape[1:], first.b.shape[1:]
        parts = [
            e.as_images() for e in series if len(e.a) and (e.a.shape[1:], e.b.shape[1:]) == shapes
        ]
        x, y = (np.concatenate([part[side][:rows] for part in parts]) for side in (0, 1))
        return likeness.of_images(x, y, sorted(a.shape) != sorted(b.shape))
    whole = [own for own in series if not any(column.side for column in own.columns)]
    if not (whole and len(x := np.concatenate([own.a[:rows] for own in whole]))):
        return None
    return likeness.of_vectors(x, np.concatenate([own.b[:rows] for own in whole]))


def _delay(series: list[_Series]) -> Likeness | None:
    """Look for each observation of a shared state some steps later in the other run."""
    for lag, (early, words) in product(range(1, _MOST_DELAY + 1), enumerate(["late", "early"])):
        first, again = [], []
        for own in series:
            again.append(own.columns[1 - early].checksums[lag:][: len(own.differs)])
            first.append(own.columns[early].checksums[: len(again[-1])])
        x, y = np.concatenate(first), np.concatenate(again)
        if (x == y).all() and len(np.unique(x)) >= _FEWEST_TELLING:
            return Likeness(f"comes {count(lag, 'step')} {words}")
    return None


def _is_only_the_view(
    differing: list[tuple[int, _Series]], others: list[_Series], rewards: list[_Series]
) -> bool:
    """Return whether something shows the state to be the same, where these observations differ."""
    if all(own.columns[0].is_text for _, own in differing):
        return True
    first = min(step for step, _ in differing)

    def stays_equal(witness: list[_Series]) -> bool:
        later = [own.columns[0].checksums[max(first, 1) : len(own.differs)] for own in witness]
        varies = any(len(np.unique(own)) >= _FEWEST_TELLING for own in later)
        return varies and all(own.first is None for own in witness)

    if stays_equal(rewards):
        return True
    if all(own.is_image for _, own in differing):  # a vector of the state may have stayed equal
        vectors = [own for own in others if own.is_float and not own.is_image]
        starts = {own.columns[0].checksums[0] for own in vectors if len(own.differs)}
        is_other_scene = not first and any(own.first is not None for own in rewards)
        if not is_other_scene and (
            stays_equal(vectors) or len(starts) > len({e.key for e in vectors})
        ):
            return True
    long = [own for _, own in differing if len(own.a) > 2 * _FEWEST_TELLING]
    return bool(long) and all(map(_is_white_noise, long))


def _is_white_noise(series: _Series) -> bool:
    """Return whether the gap is drawn anew at each step, where one of the state would carry on."""
    if not series.is_alike or not series.differs[0]:
        return False
    gaps = (series.b.astype(float) - series.a).reshape(len(series.a), -1)[:-1]
    sizes = np.abs(gaps).max(1)
    is_small = np.median(sizes) < np.abs(series.a).max()
    is_steady = sizes[0] > np.median(sizes) / 5
    return bool(is_small and is_steady and (gaps[1:] * gaps[:-1]).sum() < (gaps * gaps).sum() / 2)


def _rewards_of(pair: Pair, rows: int | None = None) -> _Series:
    a, b = (
        Column(values.dtype.str, (), 0, values.view(np.uint64), values)
        for values in (own.rewards.astype(float) + 0.0 for own in (pair.a, pair.b))
    )
    rows = min(pair.rows_on_same_actions, pair.rows if rows is None else rows)
    return _Series(pair, "reward", a, b, rows, 0)


def _of_rewards(series: list[_Series], differing: list[tuple[int, _Series]]) -> Iterator[Finding]:
    a, b = (np.concatenate([getattr(own, side)[1:] for own in series]) for side in "ab")
    for own in series:
        if (first := own.first) is None:
            continue
        if (step := own.first_real(own.shares)) is not None:
            how = likeness.of_rewards(a, b)
            yield own.finding("reward", step, how.description if how else "")
        elif not differing:  # else a reward of more bits has only shown the state's rounding first
            yield own.finding("reward", first, is_rounding=True)


def _of_ending(pair: Pair) -> Iterator[Finding]:
    step = pair.rows - 1
    a, b = (own.end if own.steps == step else None for own in (pair.a, pair.b))
    if a != b:
        text = (
            f"The rules for ending differ: in the same state, at step {step}, episode "
            f"{pair.episode} is {a or 'going on'} in A and {b or 'going on'} in B"
        )
        yield Finding("reward", pair.episode, step, str(a or b), text)


def _layout(column: Column) -> str:
    return "text" if column.is_text else f"{column.values.dtype} of shape {column.shape}"
