"""Derive seeds and random numbers from seeds."""

from __future__ import annotations

from typing import Any

import numpy as np

SEED_LIMIT = 2**31
_GOLDEN = 0x9E3779B97F4A7C15


def derived_seed(seed: int, episode: int) -> int:
    """Return an episode's seed. Unlike `seed + episode`, neighbouring seeds share no episodes."""
    return (seed ^ (episode * _GOLDEN)) % SEED_LIMIT


def uniforms(*keys: Any) -> Any:
    """Return a number in [0, 1) for each row of integer `keys`, which depends on that row alone.

    It is SplitMix64's output function, applied after each key is added.
    """
    state = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        state += np.asarray(key).astype(np.uint64) + np.uint64(_GOLDEN)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) * 2.0**-53
