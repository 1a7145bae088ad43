"""Two changes to gym-pusht: rewards that repeat to the last bit, and the same images sooner."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

MODULE = "gym_pusht.envs.pusht"
_BGRX = (32, (16, 8, 0, 0))  # a surface's bits, and where each colour is in them


def improve(env: Any, module: Any) -> None:
    _put_shapes_in_order(module)
    env._get_img = partial(_image, module.cv2, env._get_img)


@cache
def _put_shapes_in_order(module: Any) -> None:
    """PushT takes the block's shapes from a set, so a reward's last bit follows their addresses."""
    convert = module.pymunk_to_shapely
    module.pymunk_to_shapely = lambda body, shapes: convert(
        body, sorted(shapes, key=lambda each: each.get_vertices())
    )


def _image(
    cv2: Any, original: Any, screen: Any, width: int, height: int, render_action: bool = False
) -> Any:
    """PushT copies its screen byte by byte, which takes two fifths of a step."""
    if render_action or (screen.get_bitsize(), screen.get_shifts()) != _BGRX:
        return original(screen, width, height, render_action)
    pixels = np.frombuffer(screen.get_buffer(), np.uint8).reshape(screen.get_height(), -1, 4)
    return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB), (width, height))
