"""The standard Atari preprocessing, which `--wrapper atari` applies."""

from __future__ import annotations

from typing import Any

from lanewise_lanes.errors import InputError

NAME = "atari"


def preprocess(env: Any) -> Any:
    """Wrap an Atari game with up to 30 no-ops, 4 frames an action, and 4 grey 84x84 frames.

    Episodes are whole games, and rewards are raw scores.
    """
    from gymnasium import wrappers

    if not hasattr(env.unwrapped, "ale"):
        raise InputError("--wrapper atari needs an Atari game, such as ALE/Pong-v5")
    skips_itself = env.unwrapped._frameskip != 1
    processed = wrappers.AtariPreprocessing(env, frame_skip=1 if skips_itself else 4)
    return wrappers.FrameStackObservation(processed, 4)
