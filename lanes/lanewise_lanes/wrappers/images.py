"""Find the images in an observation, and disturb them as docs/suites.md specifies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise_lanes.value_classes import value_class
from lanewise_lanes.wire.messages import Space

_SMALLEST_SIDE = 4


@value_class
class Format:
    """How an array holds an image, or a stack of them."""

    rows: int  # the axis; the columns have the next
    white: float

    @classmethod
    def of(cls, space: Space) -> Format | None:
        """Return the format of a space's values, or None if they are not images."""
        if space["kind"] != "Box":
            return None
        shape, is_float = space["shape"], space["dtype"].startswith("float")
        if len(shape) < (3 if is_float else 2) or not (is_float or space["dtype"] == "uint8"):
            return None
        rows = len(shape) - (3 if len(shape) > 2 and shape[-1] in (1, 3, 4) else 2)
        if min(shape[rows : rows + 2]) < _SMALLEST_SIDE or np.any(space["low"]):
            return None
        whites = (1.0, 255.0) if is_float else (255.0,)
        return next((cls(rows, each) for each in whites if np.all(space["high"] == each)), None)


def shifted(image: Any, form: Format, pixels: int, turn: float) -> Any:
    """Return the image moved in the direction `turn`, from 0 to 1, with its edges repeated."""
    angle = 2 * math.pi * turn
    for axis, share in enumerate((math.sin(angle), math.cos(angle)), form.rows):
        sources = np.arange(image.shape[axis]) - round(pixels * share)
        image = image.take(sources, axis, mode="clip")
    return image


def blurred(image: Any, form: Format, deviation: float) -> Any:
    """Return the image under a Gaussian filter that reaches three deviations, in float64."""
    if not (reach := int(3 * deviation + 0.5)):
        return image
    # NumPy's own exp and sum round differently from one processor to another.
    weights = [math.exp(-0.5 * (offset / deviation) ** 2) for offset in range(-reach, reach + 1)]
    total = math.fsum(weights)
    for axis in (form.rows, form.rows + 1):
        size = image.shape[axis]
        padded = np.moveaxis(image, axis, 0).take(np.arange(-reach, size + reach), 0, mode="clip")
        padded = padded.astype(np.float64, copy=False)
        summed, term = np.zeros_like(padded[:size]), np.empty_like(padded[:size])
        for start, weight in enumerate(weights):
            summed += np.multiply(padded[start : start + size], weight / total, out=term)
        image = np.moveaxis(summed, 0, axis)
    return image


def brightened(image: Any, form: Format, share: float) -> Any:
    return np.clip(image.astype(np.float64) + share * form.white, 0, form.white)


def covered(image: Any, form: Format, share: float, place: tuple[float, float]) -> Any:
    """Return the image with a black patch, whose corner is at `place` of the room that it has."""
    patch = [slice(None)] * form.rows
    for size, along in zip(image.shape[form.rows :], place):
        side = round(size * math.sqrt(share))
        start = int(along * (size - side + 1))
        patch.append(slice(start, start + side))
    image = image.copy()
    image[tuple(patch)] = 0
    return image


def rounded(image: Any, dtype: str) -> Any:
    is_cut = dtype == "uint8" and image.dtype.kind == "f"
    return np.ascontiguousarray(np.rint(image) if is_cut else image, dtype)
