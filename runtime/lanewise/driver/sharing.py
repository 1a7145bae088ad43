"""Find the tasks of a run that would build the same environments, so that lanes can keep them."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lanewise.inference.placement import sameness
from lanewise.plan.task import Task

_BUILT_FROM = ("env_arg", "wrapper", "reset", "fresh_env", "video", "self_check", "max_steps")


def environment_keys(tasks: Sequence[Task]) -> list[str | None]:
    """Return a key for each task that shares its environments with another, and else None."""
    builds = [_how_it_is_built(task) for task in tasks]
    keys = {build: uuid.uuid4().hex for build, count in Counter(builds).items() if count > 1}
    return list(map(keys.get, builds))


def _how_it_is_built(task: Task) -> Any:
    # An option may stay in force after its episode, so each task has to set the same ones.
    option_names = frozenset(frozenset(options) for options in task.settings.options)
    values = [task.env, *(getattr(task.settings, name) for name in _BUILT_FROM)]
    return sameness(values), option_names
