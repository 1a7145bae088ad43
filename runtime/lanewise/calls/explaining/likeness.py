"""Recognise how B's values follow from A's: a flipped image, say, or reordered entries.

Both arrays have a row for each step. A description ends a sentence that begins "in B it".
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np

_SHORTEST_SIDE, _MOST_CHANNELS, _MOST_MATCHED, _SAMPLE = 8, 4, 512, 4001
_PRECISION = 2e-6  # of a few operations on float32, as a share of the largest value
_LIKE_ENOUGH = 0.9  # the correlation of an image with itself at another size

_MOVES: dict[str, Callable[[Any], Any]] = {
    "": lambda images: images,
    "flipped top to bottom": lambda images: images[:, ::-1],
    "flipped left to right": lambda images: images[:, :, ::-1],
    "turned by 180 degrees": lambda images: images[:, ::-1, ::-1],
    "turned by 90 degrees anticlockwise": lambda images: np.rot90(images, 1, (1, 2)),
    "turned by 90 degrees clockwise": lambda images: np.rot90(images, -1, (1, 2)),
    "transposed": lambda images: images.swapaxes(1, 2),
    "transposed and turned by 180 degrees": lambda images: images.swapaxes(1, 2)[:, ::-1, ::-1],
}


@dataclass(frozen=True)
class Likeness:
    """How B's values follow from A's."""

    description: str
    fits_other_starts: bool = False  # as a wider range of start states rescales a vector too


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and min(shape[axis] for axis in _sides(shape)) >= _SHORTEST_SIDE


def as_images(rows: Any, shape: tuple[int, ...]) -> Any:
    """Return rows of this shape by height, width and channel. Stacked frames become channels."""
    moved = np.moveaxis(rows, _sides(shape), (1, 2))
    return moved.reshape(*moved.shape[:3], -1)


def resized(images: Any, height: int, width: int) -> Any:
    for axis, length in ((1, height), (2, width)):
        images = images.take((2 * np.arange(length) + 1) * images.shape[axis] // (2 * length), axis)
    return images


def of_images(a: Any, b: Any, is_resized: bool) -> Likeness | None:
    """Try each flip and turn, with each order of the channels, and a change of the values."""
    channels, tolerance = a.shape[3], _tolerance(b, 1.0)
    if b.shape[3] != channels:
        return None
    if is_resized:
        return _of_resized(a, b)
    limits = (0, 255) if b.dtype == np.uint8 else (b.min(), b.max())
    unchanged = tuple(range(channels))
    orders = list(permutations(unchanged)) if channels <= _MOST_CHANNELS else [unchanged]
    moved = {name: own for name, move in _MOVES.items() if (own := move(a)).shape == b.shape}
    # A few pixels rule out most candidates, and all of them confirm the one that is left.
    some = np.unravel_index(np.linspace(0, b[..., 0].size - 1, _SAMPLE).astype(int), b.shape[:3])
    for is_exact, name, order in product((True, False), moved, orders):
        x, y = moved[name][some][:, order].ravel(), b[some].ravel()
        for line in [(1.0, 0.0)] if is_exact else _lines(x, y, limits):
            own = (0.0, None) if is_exact else (tolerance, limits)
            if _fits(x, y, line, *own) and _fits(moved[name][..., order], b, line, *own):
                swapped = f"in swapped channels (A's {', '.join(map(str, order))})"
                parts = [name, swapped if order != unchanged else "", _of_pixels(line, tolerance)]
                return Likeness("is " + " and ".join(filter(None, parts))) if any(parts) else None
    return None


def of_vectors(a: Any, b: Any) -> Likeness | None:
    """Find, for each of B's entries, the one of A's that it equals, or is a multiple of."""
    if (count := a[0].size) != b[0].size or count > _MOST_MATCHED:
        return None
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    if (a.clip(b.min(), b.max()) == b).all() and len(np.unique(a[a == b])) > 2 and (a != b).any():
        return Likeness(f"is clipped, to between {b.min():.4g} and {b.max():.4g}")
    sources, lines = [], {}
    for entry, y in enumerate(b.T):
        tolerance = _tolerance(y, 0.0)
        equal = np.flatnonzero((np.abs(a - y[:, None].astype(float)) <= tolerance).all(0)).tolist()
        if equal:
            sources.append(entry if entry in equal else equal[0])
        elif found := _rescaled(a, y, entry, tolerance):
            sources.append(found[0])
            lines[entry] = _in_words(found[1])
        else:
            return None
    moved = [entry for entry, source in enumerate(sources) if source != entry]
    values = a[:, moved].astype(float)
    is_coincidence = (values == values.round()).all() and len(np.unique(values)) < 4  # as on a grid
    if len(set(sources)) < count or (is_coincidence if moved else not lines):
        return None
    parts = []
    if moved:
        origins = _listed([sources[entry] for entry in moved])
        parts.append(f"its entries reordered ({_listed(moved)} are A's {origins})")
    if len(lines) == count and len(set(lines.values())) == 1:
        parts.append(f"every entry rescaled ({lines[0]})")
    elif lines:
        each = [f"entry {entry} is {words}" for entry, words in lines.items()]
        parts.append(f"rescaled entries ({_listed(each, 3)})")
    return Likeness("has " + " and ".join(parts), not moved)


def of_rewards(a: Any, b: Any) -> Likeness | None:
    lines = _lines(a, b) if len(a) > 2 else []  # any two points are on a line
    line = next((own for own in lines if _fits(a, b, own, _tolerance(b, 0.0))), None)
    return Likeness(f"is {_in_words(line)}") if line else None


def _sides(shape: tuple[int, ...]) -> tuple[int, int]:
    return (-3, -2) if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS else (-2, -1)


def _of_resized(a: Any, b: Any) -> Likeness | None:
    side = min(*a.shape[1:3], *b.shape[1:3])
    a, b = (resized(own, side, side).astype(float) for own in (a, b))
    scores = {name: np.corrcoef(move(a).ravel(), b.ravel())[0, 1] for name, move in _MOVES.items()}
    best = max(scores, key=scores.__getitem__)
    if not scores[best] > _LIKE_ENOUGH:
        return None
    return Likeness(f"is at another scale and {best}" if best else "is at another scale")


def _rescaled(a: Any, y: Any, entry: int, tolerance: float) -> tuple[int, Any] | None:
    """Return the entry of `a` on whose line `y` lies, and that line."""
    centred = a - a.mean(0, dtype=float)
    closeness = np.nan_to_num(np.abs((y - y.mean()) @ centred) / np.linalg.norm(centred, axis=0))
    for source in (entry, int(closeness.argmax())):
        x = a[:, source]
        for line in _lines(x, y) if len(np.unique(x)) > 2 else ():  # any two points are on a line
            if _fits(x, y, line, tolerance + abs(line[0]) * _tolerance(x, 0.0)):
                return source, line
    return None


def _lines(x: Any, y: Any, limits: Any = None) -> list[tuple[float, float]]:
    """Return a shift, a factor, and a line with both, each as the gain and offset that fit best."""
    x, y = x.astype(float), y.astype(float)
    if limits and (is_inside := (limits[0] < y) & (y < limits[1])).any():
        x, y = x[is_inside], y[is_inside]
    gain = (x - x.mean()) @ y / ((x - x.mean()) @ x) if np.ptp(x) else 0.0
    found = [(1.0, np.median(y - x)), (x @ y / (x @ x), 0.0), (gain, y.mean() - gain * x.mean())]
    return [line for line in found if line[0] and np.isfinite(line).all()]


def _fits(x: Any, y: Any, line: tuple[float, float], tolerance: float, limits: Any = None) -> bool:
    expected = line[0] * x.astype(float) + line[1]
    return bool((np.abs((expected.clip(*limits) if limits else expected) - y) <= tolerance).all())


def _tolerance(values: Any, of_integers: float) -> float:
    if values.dtype.kind != "f":
        return of_integers + 1e-9
    return max(_PRECISION, float(np.finfo(values.dtype).eps)) * float(np.abs(values).max())


def _of_pixels(line: tuple[float, float], tolerance: float) -> str:
    if line[0] != 1:
        return f"on another scale of values ({_in_words(line)})"
    if abs(line[1]) < tolerance / 2 or not line[1]:
        return ""
    return f"{'brighter' if line[1] > 0 else 'darker'} by {abs(line[1]):.3g}"


def _in_words(line: tuple[float, float]) -> str:
    gain, offset = line
    shift = f"{'plus' if offset > 0 else 'minus'} {abs(offset):.4g}" if offset else ""
    factor = f"divided by {1 / gain:.4g}" if abs(gain) < 0.05 else f"times {gain:.5g}"
    return " ".join(filter(None, ["A's", factor if gain != 1 else "", shift]))


def _listed(items: list[Any], most: int = 8) -> str:
    return ", ".join(map(str, items[:most])) + (", ..." if items[most:] else "")
