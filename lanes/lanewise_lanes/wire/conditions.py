"""The settings that may differ from one episode of a task to the next.

They are named as for `--vary`. The job's settings give the task's values, the keys of its `sample`
name those that are drawn, and a grant's `condition` has what was drawn for that episode.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

IMAGE_SETTINGS = ("image_shift", "image_blur", "image_brightness", "image_patch", "image_drop")
AMOUNTS = (
    "observation_noise", "observation_delay", "action_noise", "sticky_actions", "action_delay",
    *IMAGE_SETTINGS,
)  # fmt: skip
SCALES = ("mass_scale", "friction_scale", "gain_scale")
NEUTRAL = {**dict.fromkeys(AMOUNTS, 0), **dict.fromkeys(SCALES, 1)}  # the value that is off
DISTURBANCES = (*NEUTRAL, "instruction", "env_attr")


def is_per_episode(name: str) -> bool:
    """Return whether a lane takes this setting from a grant's `condition`."""
    return name.partition(".")[0] in (*DISTURBANCES, "env_arg")


def alters_builds(name: str) -> bool:
    """Return whether an environment has to be built anew when this setting changes."""
    return name.partition(".")[0] in (*SCALES, "env_attr", "env_arg")


def alterations_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task's values of the settings that alter builds, with None for one that is drawn.

    Its own `env_arg` is left out, since the recipe has that.
    """
    return {
        **{name: settings[name] for name in SCALES if settings.get(name) is not None},
        **{f"env_attr.{key}": value for key, value in (settings.get("env_attr") or {}).items()},
        **dict.fromkeys(filter(alters_builds, settings.get("sample") or ())),
    }
