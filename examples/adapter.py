"""Fit a policy to an environment that names and scales things differently.

    lanewise run --env Pendulum-v1 --agent examples/adapter.py:policy \\
        --adapter examples/adapter.py:ADAPTER
"""

import numpy as np

from lanewise.adapters import AddText, ClipActions, FrameStack, ScaleActions


def policy(observation):
    """It wants a prompt and the last two angles, and gives a push from -1 to 1."""
    before, now = observation["angle"]
    speed = ((now - before + np.pi) % (2 * np.pi) - np.pi) / 0.05
    if observation["prompt"] != "stand up":
        return [0.0]
    if abs(now) < 0.55:
        return [-5 * now - speed]
    return [(15 * (1 - np.cos(now)) - speed**2 / 2) * (1 if speed >= 0 else -1)]


# Observations go down this list, and actions come back up it.
ADAPTER = [
    lambda observation: {"angle": np.arctan2(observation[1], observation[0])},
    FrameStack(2),
    AddText("prompt", "stand up"),
    ScaleActions(low=-2, high=2),
    ClipActions(-1, 1),
]
