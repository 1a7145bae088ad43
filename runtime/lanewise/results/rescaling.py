"""Hold a checkpoint's actions against a folder from when their rescaling was guessed, or left out.

Such a folder's entries have no `own_bounds`. The first releases never rescaled, and the next one
said in a warning what it had guessed.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from lanewise.experiment.identity import Difference, Entry
from lanewise_lanes.agents.onnx_files import is_squashed_actor

_ANSWERS = ("rescale", "state")  # the arguments that have taken the place of a guess


def changes_in_play(before: Entry, after: Entry, warnings: Sequence[str]) -> list[Difference]:
    """Return how the checkpoint may now play differently, given the folder's `warnings`.

    An answer that the user now has to give is no change in itself, so `before` gains it.
    """
    if "own_bounds" in before or "checkpoint" not in before["sha256"]:
        return []
    had, has = before["agent_arg"] or {}, after["agent_arg"] or {}
    answers = {name: has[name] for name in _ANSWERS if name in has and name not in had}
    if answers:
        before["agent_arg"] = {**had, **answers}
    said, path = " ".join(warnings), os.path.expanduser(after["agent"])
    was = now = bool(had.get("rescale", "so they are rescaled" in said))
    if "rescale" in has or not after.get("own_bounds"):
        now = has.get("rescale", False)
    elif path.lower().endswith(".onnx") and os.path.isfile(path):
        now = is_squashed_actor(path)
    elif "seem to stay within -1 and 1" in said:
        return [Difference("rescaling of actions", False, "as the graph shows")]
    found = [Difference("rescaling of actions", was, now)] if was != now else []
    if "state" in answers:
        found.append(Difference("recurrent state", "guessed", answers["state"]))
    return found
