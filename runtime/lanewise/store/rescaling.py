"""Hold a checkpoint's actions against a folder from when their rescaling was left out, or guessed.

Folders without `inputs` are from when nothing was rescaled. Later, a warning said what was guessed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.experiment.identity import Difference, Entry
from lanewise_lanes.integrations.onnx.files import is_squashed_actor

_FIELD = "rescaling of actions"
_ANSWERS = ("rescale", "state")  # the arguments that have taken the place of a guess
_LEFT_ALONE, _RESCALED = "seem to stay within -1 and 1", "so they are rescaled"
_OTHER_BOUNDS = "was trained for actions of"


def changes_in_play(
    before: Entry, after: Entry, warnings: Sequence[str], notes: Sequence[Mapping[str, Any]]
) -> list[Difference]:
    """Return how the checkpoint may now play differently, given the folder's warnings and notes.

    An answer that the user now has to give is no other experiment in itself, so `before` gains it.
    """
    if "checkpoint" not in before["sha256"]:
        return []
    had, has, said = before["agent_arg"] or {}, after["agent_arg"] or {}, " ".join(warnings)
    answers = {name: has[name] for name in _ANSWERS if name in has and name not in had}
    if answers:
        before["agent_arg"] = {**had, **answers}
    was: bool | None = True if _RESCALED in said else None
    if "inputs" not in before or _LEFT_ALONE in said or _OTHER_BOUNDS in said:
        was = False
    found = [Difference("recurrent state", None, answers["state"])] if "state" in answers else []
    if "rescale" in answers and answers["rescale"] != was:
        found.append(Difference(_FIELD, was, answers["rescale"]))
    is_accepted = any(note["changed"].startswith(_FIELD) for note in notes)
    if was is False and "rescale" not in has and not is_accepted:
        # Only a lane that has reset an environment knows its bounds.
        path = os.path.expanduser(after["agent"])
        is_onnx = path.lower().endswith(".onnx") and os.path.isfile(path)
        if is_squashed_actor(path) if is_onnx else _LEFT_ALONE in said:
            found.append(
                Difference(_FIELD, False, "on for a squashed actor, unless its Box is [-1, 1]")
            )
    return found
