"""Compare the spaces that a checkpoint was trained for with those of the environment."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np


def fits(own: Any, given: Any) -> bool:
    """Return whether the two spaces have the same kind and shape."""
    from gymnasium import spaces

    if isinstance(own, spaces.Dict):
        return (
            isinstance(given, spaces.Dict)
            and own.keys() == given.keys()
            and all(fits(own[key], given[key]) for key in own.spaces)
        )
    if isinstance(own, spaces.Box) and isinstance(given, spaces.Box) and len(given.shape) == 3:
        # Training puts an image's channels first, and `predict` does the same.
        height, width, channels = given.shape
        return own.shape in (given.shape, (channels, height, width))
    return outline(own) == outline(given)


def outline(space: Any) -> str:
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return f"Box{space.shape}"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {outline(part)}' for key, part in space.items())})"
    return f"Discrete({space.n})" if isinstance(space, spaces.Discrete) else str(space)


def parts(space: Any) -> dict[str | None, Any]:
    """Return a Dict's spaces by key, or any other space under the key None."""
    from gymnasium import spaces

    return dict(space.items()) if isinstance(space, spaces.Dict) else {None: space}


def other_pixels(
    own: Any, given: Any, normalised: Collection[str | None]
) -> tuple[Any, Any] | None:
    """Return a pair of spaces of which one holds bytes, and the other a different range."""
    from gymnasium import spaces

    for key, one in parts(own).items():
        other = parts(given)[key]
        if isinstance(one, spaces.Box) and key not in normalised:
            has_bytes = [each.dtype == np.uint8 for each in (one, other)]
            tops = one.high.max(), other.high.max()
            if any(has_bytes) and not all(has_bytes) and tops[0] != tops[1] and 255 in tops:
                return one, other
    return None


def have_other_bounds(own: Any, given: Any) -> bool:
    from gymnasium import spaces

    return isinstance(own, spaces.Box) and not (
        np.allclose(own.low, given.low) and np.allclose(own.high, given.high)
    )


def is_bounded(space: Any) -> bool:
    from gymnasium import spaces

    return isinstance(space, spaces.Box) and space.is_bounded()
