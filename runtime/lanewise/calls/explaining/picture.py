"""Draw two images side by side with their difference."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.calls.explaining.likeness import resized
from lanewise_lanes.process.pictures import png

_SIDE, _GAP = 320, 8


def side_by_side(a: Any, b: Any) -> bytes:
    """Return a PNG of A, B and their difference, which is stretched so that a small one shows."""
    with np.errstate(all="ignore"):
        a, b = map(_in_colour, (a, b))
        gap = np.abs(a - resized(b, *a.shape[1:3]))
        panels = [_in_a_square(own) for own in (a, b, gap / max(gap.max(), 1e-30))]
    white = np.ones((_SIDE, _GAP, 3))
    whole = np.concatenate([panels[0], white, panels[1], white, panels[2]], 1)
    return png((255 * whole).round().astype(np.uint8), whole.shape[1])


def _in_colour(image: Any) -> Any:
    """Return one image in a stack, with three channels from 0 to 1."""
    values = np.nan_to_num(image[None].astype(float), posinf=0, neginf=0)
    low, high = min(values.min(), 0), max(values.max(), 1)
    if image.dtype == np.uint8 or (low == 0 and 2 < high <= 255):
        high = 255
    values = np.nan_to_num((values - low) / (high - low))
    return values[..., :3] if values.shape[3] >= 3 else values[..., :1].repeat(3, 3)


def _in_a_square(images: Any) -> Any:
    height, width = (max(each * _SIDE // max(images.shape[1:3]), 1) for each in images.shape[1:3])
    square = np.ones((_SIDE, _SIDE, 3))
    square[:height, :width] = resized(images, height, width)[0]
    return square
