"""The standard Atari preprocessing, which `--wrapper atari` applies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise_lanes.errors import InputError

LIMITS_STEPS = "AtariEnv"  # the class ends a game that goes on for too long
SOUND_MODULE = "ale_py.env"  # a used game plays as a new one does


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


def _env_arguments(spec: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Leave the skipping of frames to the wrapper, unless the user has asked the game for it."""
    is_atari = "ale_py" in str(getattr(spec, "entry_point", ""))
    return {"frameskip": given.get("frameskip", 1)} if is_atari else {}


preprocess.env_arguments = _env_arguments  # type: ignore[attr-defined]
